"""gradserve train beside Vowpal Wabbit's five cached passes, on a made-up LIBSVM file of 150 MB.

Our time is the whole command's, testing included. The peer's leaves out its start and its test.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import BIN, PEER_PYTHON, compare

FEATURES, DRAWS = 50_000, 80


def write_files(directory):
    """Features as frequent as words, with values like TF-IDF's and labels from a noisy plane."""
    random = np.random.default_rng(0)
    frequency = np.cumsum(1 / np.arange(3, FEATURES + 3))
    truth = random.standard_normal(FEATURES) * 3
    for name, rows in (("train", 200_000), ("test", 20_000)):
        with open(directory / name, "w") as libsvm, open(directory / f"{name}.vw", "w") as vw:
            for drawn in np.searchsorted(frequency, random.random((rows, DRAWS)) * frequency[-1]):
                keys = np.unique(drawn)
                values = random.uniform(0.02, 0.25, len(keys)).round(4)
                label = 1 if values @ truth[keys] + random.logistic() > 0 else -1
                text = " ".join(map("{}:{}".format, (keys + 1).tolist(), values.tolist()))
                print(label, text, file=libsvm)
                print(label, "|", text, file=vw)


def run_vowpal_wabbit(directory, *flags):
    """Prints the seconds that it trained for, and its log loss."""
    from vowpalwabbit import Workspace

    common = ["--quiet", "--loss_function=logistic"]
    files = [f"--data={directory}/train.vw", f"--final_regressor={directory}/vw"]
    start = time.perf_counter()
    Workspace(
        arg_list=[*common, *files, "--passes=5", "--cache", "--kill_cache", "--holdout_off", *flags]
    ).finish()
    seconds = time.perf_counter() - start
    tester = Workspace(
        arg_list=[
            *common,
            "--testonly",
            f"--initial_regressor={directory}/vw",
            f"--data={directory}/test.vw",
        ]
    )
    print(json.dumps([seconds, tester.get_sum_loss() / tester.get_weighted_examples()]))


def main(directory):
    if not (directory / "test.vw").exists():
        write_files(directory)
    losses = {}

    def theirs(name, *flags):
        command = [PEER_PYTHON, __file__, "vw", directory, *flags]
        seconds, losses[name] = json.loads(subprocess.check_output(command))
        return seconds

    def ours(name, *flags):
        command = [BIN / "gradserve", "train", directory / "train", "--test", directory / "test"]
        start = time.perf_counter()
        report = subprocess.check_output([*command, "--json", *flags], stderr=subprocess.DEVNULL)
        losses[name] = json.loads(report)["test_loss"]
        return time.perf_counter() - start

    runs = [(theirs, "Vowpal Wabbit"), (ours, "gradserve train")]
    runs += [(ours, f"  {flags}", *flags.split()) for flags in ("--workers 2", "--passes 1")]
    timings = compare([lambda run=run: run[0](*run[1:]) for run in runs], rounds=5)
    size = f"{(directory / 'train').stat().st_size / 1e6:.0f} MB"
    print(f"{size:20} {'s':>6} {'/ first':>9} {'test loss':>10}")
    for (_, name, *_), (seconds, ratio) in zip(runs, timings, strict=True):
        print(f"{name:20} {seconds:6.2f} {ratio:8.2f}x {losses[name]:10.4f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["vw"]:
        run_vowpal_wabbit(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(sys.argv[1] if sys.argv[1:] else scratch))
