import contextlib
import os
import random
import re
import signal
import sys

import pytest
from support.processes import ROOT, python, run, wait_until

import gradserve as gs

EXAMPLES = ROOT / "client/examples"


@pytest.mark.slow
def test_the_cnn_carries_on_after_it_is_killed(server):
    command = (EXAMPLES / "fashion_cnn.py", "--server", server.address, "--steps", "600")
    with python(*command) as first:
        assert first.stdout.readline().startswith("step  100")
    second = run(sys.executable, *command)
    assert re.search(r"joined session 'fashion-cnn' at step 1\d\d", second.stderr), second.stderr
    assert float(re.search(r"test accuracy ([\d.]+)%", second.stdout)[1]) > 86


def torchrun(workers, script, *arguments):
    launcher = (sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={workers}")
    loopback = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    result = run(*launcher, *loopback, EXAMPLES / script, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_torchrun_starts_workers_that_end_on_the_same_model(server):
    output = torchrun(2, "data_parallel.py", "--server", server.address, "--steps=50")
    first, second = re.findall(r"test accuracy ([\d.]+)%", output)
    assert first == second and float(first) > 70


@pytest.mark.slow
def test_data_parallel_training_outlasts_a_killed_and_a_frozen_worker(start_server):
    server = start_server("--lease=3")
    client = gs.connect(server.address)
    command = (EXAMPLES / "data_parallel.py", "--server", server.address, "--workers=4")
    with contextlib.ExitStack() as stack:
        alone = os.environ | {"OMP_NUM_THREADS": "1"}
        workers = [stack.enter_context(python(*command, env=alone)) for _ in range(4)]
        assert workers[0].stdout.readline().startswith("step   50")
        workers[2].send_signal(signal.SIGSTOP)
        wait_until(lambda: client.info("data-parallel").awaited)
        workers[3].kill()
        for worker in workers[:2]:
            assert float(re.search(r"test accuracy ([\d.]+)%", worker.stdout.read())[1]) > 86
    assert client.info("data-parallel").step == 600


@pytest.mark.slow
def test_the_transformer_learns_more_than_the_frequencies_of_bytes(server, tmp_path):
    words = random.Random(0).choices(["gradient ", "server ", "worker ", "round "], k=2000)
    (tmp_path / "text").write_text("".join(words))
    arguments = (tmp_path / "text", "--server", server.address, "--rounds=8", "--every=10")
    output = torchrun(2, "char_transformer.py", *arguments)
    first, second = re.findall(r"held-out loss ([\d.]+)", output)
    assert first == second and float(first) < 1.5  # Frequencies alone give 2.4.


def test_the_stock_worker_needs_only_the_proto_files(server):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "proto")}
    script = EXAMPLES / "stock_worker.py"
    result = run(sys.executable, script, "--server", server.address, env=environment)
    assert result.stdout.endswith("y = 3.000 x -1.000\n"), result.stderr


def test_the_landscape_shows_what_the_docs_say(tmp_path):
    result = run(sys.executable, EXAMPLES / "landscape.py", tmp_path / "l.png", "--also", "adam")
    assert result.returncode == 0, result.stderr
    found = re.findall(r"(.+): final loss (\S+), largest theta1 (\S+)", result.stdout)
    loss = {label: float(value) for label, value, _ in found}
    overshoot = {label: float(value) for label, _, value in found}
    assert overshoot["AdaGrad"] <= 0 < overshoot["Gradient descent"]
    assert loss["AdaGrad"] > 10 * max(loss["Gradient descent"], loss["RMSProp"])
    assert "Adam" in loss
    assert (tmp_path / "l.png").read_bytes().startswith(b"\x89PNG")


def recommend(file):
    result = run(sys.executable, EXAMPLES / "recommender.py", file)
    assert result.returncode == 0, result.stderr
    assert "might like" in result.stdout
    return float(re.search(r"test RMSE ([\d.]+)", result.stdout)[1])


@pytest.mark.slow
def test_the_recommender_learns_tastes_that_biases_cannot(tmp_path):
    draws = random.Random(0)
    pairs = [(draws.randrange(100), draws.randrange(100)) for _ in range(6000)]
    rows = [f"{user << 40},{item},{4 if user % 2 == item % 2 else 2}\n" for user, item in pairs]
    (tmp_path / "ratings.csv").write_text("user,item,rating\n" + "".join(rows))
    assert recommend(tmp_path / "ratings.csv") < 0.3


@pytest.mark.slow
@pytest.mark.skipif("GRADSERVE_DATASETS" not in os.environ, reason="needs public data")
def test_the_recommender_beats_biases_on_movielens():
    assert recommend(os.environ["GRADSERVE_DATASETS"] + "/ratings/ratings.csv") <= 0.845
