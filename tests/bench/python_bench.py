"""One Adam step from NumPy and from PyTorch, in turn with the same step from C++."""

import contextlib
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

import gradserve as gs

STEP_TIMER = Path(__file__).parents[2] / "build/release/bin/step_timer"
SIZES = ["1024", "65536", "1048576", "26214400", "1024x160", "65536x160"]
ROUNDS, SLICE = 11, 0.15


def median_time(step):
    step()
    samples, end = [], time.perf_counter() + SLICE
    while len(samples) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def measure(size, stack):
    each, tensors = map(int, f"{size}x1".split("x")[:2])
    address = stack.enter_context(gs.LocalServer()).address
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    timer = stack.enter_context(subprocess.Popen([STEP_TIMER, address, size], **pipes))

    def cpp():
        print(SLICE, file=timer.stdin, flush=True)
        return float(timer.stdout.readline())

    random = np.random.default_rng(0)
    gradients = {f"layers.{i}.weight": random.standard_normal(each, "f4") for i in range(tensors)}
    session = stack.enter_context(gs.connect(address).open("numpy", gradients, gs.Adam()))
    parameters = [torch.nn.Parameter(torch.zeros(each)) for _ in gradients]
    for parameter, gradient in zip(parameters, gradients.values(), strict=True):
        parameter.grad = torch.tensor(gradient)
    optimizer = gs.torch.RemoteOptimizer(torch.optim.Adam(parameters), address, "torch")
    stack.callback(optimizer.close)

    rounds = [
        (cpp(), median_time(lambda: session.step(gradients)), median_time(optimizer.step))
        for _ in range(ROUNDS)
    ]
    base = statistics.median(times[0] for times in rounds)
    row = f"{size:>14} {base * 1e6:12.1f}"
    for column in (1, 2):
        ratio = statistics.median(times[column] / times[0] for times in rounds)
        row += f" {(ratio - 1) * base * 1e6:+14.1f} {ratio:6.2f}x"
    print(row, flush=True)


def main():
    print(f"{'parameters':>14} {'C++ (us)':>12} {'NumPy (us)':>14} {'':7} {'PyTorch (us)':>14}")
    for size in sys.argv[1:] or SIZES:
        with contextlib.ExitStack() as stack:
            measure(size, stack)


if __name__ == "__main__":
    main()
