"""The server is killed at random moments, and training carries on as if nothing had happened."""

import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.processes import BIN, ROOT, python, run, wait_until

gs = pytest.importorskip("gradserve")

KILLS = int(os.environ.get("GRADSERVE_KILLS", 15))


def kill_repeatedly(server, progress, workers):
    """Waits a random number of steps before each kill, so that every kill meets work."""
    moments = random.Random(1)
    for _ in range(KILLS):
        due = progress() + moments.choice([0, 1, 5, 40, 300])
        wait_until(lambda due=due: progress() >= due or any(w.done() for w in workers))
        server.crash_and_restart()


@pytest.mark.parametrize("durability", ["log", "fsync"])
def test_four_workers_give_the_exact_sum(server, client, durability):
    size = 30_000  # Enough for the log to call for many checkpoints.
    client.open("sum", {"w": np.zeros(size)}, gs.SGD(lr=1), durability=durability).close()
    pushes, stop = [0] * 4, threading.Event()

    def work(index):
        with client.open("sum") as session:
            while not stop.is_set():
                w = session.step({"w": np.full(size, -(index + 1))})["w"]
                assert w.min() == w.max()
                pushes[index] += 1

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work, index) for index in range(4)]
        try:
            kill_repeatedly(server, lambda: sum(pushes), workers)
        finally:
            stop.set()
    for worker in workers:
        worker.result()
    server.crash_and_restart()
    reader = client.open("sum", role="reader")
    assert set(reader.pull()["w"]) == {np.dot(pushes, [1, 2, 3, 4])}
    assert reader.global_step == sum(pushes)


def test_adam_ends_on_the_bits_of_an_uninterrupted_run(server, client):
    def train(session, more):
        noise, w = np.random.default_rng(0), session.pull()["w"]
        while more(session.global_step):
            w = session.step({"w": w + noise.standard_normal(w.shape, np.float32)})["w"]
        return [w.tobytes(), *(np.asarray(v).tobytes() for v in session.state()["w"].values())]

    def open_session(name):
        schedule = gs.Schedule(warmup_steps=50, inverse_time=0.01)
        return client.open(name, {"w": np.ones(20_000)}, gs.Adam(), clip_norm=9, schedule=schedule)

    session, steps, stop = open_session("killed"), [], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(train, session, lambda step: steps.append(step) or not stop.is_set())
        try:
            kill_repeatedly(server, lambda: len(steps), [worker])
        finally:
            stop.set()
    assert worker.result() == train(open_session("calm"), lambda step: step < steps[-1])


def test_the_stock_worker_is_exact_across_a_kill(server, client):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "proto")}
    command = (ROOT / "client/examples/stock_worker.py", "--server", server.address, "--steps=2000")

    def outcome():
        with client.open("line", role="reader") as line:
            found = line.pull()["line"].tobytes(), line.state()["line"]["sum"].tobytes()
            found += (line.global_step,)
        client.remove("line")
        return found

    with python(*command, env=environment) as worker:
        assert worker.stdout.readline() == "step 100\n"
        server.crash_and_restart()
        assert worker.wait(120) == 0
    interrupted = outcome()
    run(sys.executable, *command, env=environment).check_returncode()
    assert interrupted == outcome()


def test_every_kind_of_change_survives(server, client):
    session = client.open("kept", {"w": [1, 2]}, gs.SGD(lr=1))
    session.set(lr=0.5)
    session.add({"b": [3]})
    session.load({"w": [5, 6]})
    client.open("gone", {"w": [1]}, gs.SGD())
    client.remove("gone")
    server.crash_and_restart()
    assert [info.name for info in client.sessions()] == ["kept"]
    params = session.step({"w": [2, 2]})
    assert (list(params["w"]), list(params["b"])) == ([4, 5], [3])


def test_an_unlogged_session_says_that_it_has_gone_back(server, client):
    session = client.open("demo", {"w": [0]}, gs.SGD(lr=1), durability="checkpoint")
    session.step({"w": [-1]})
    server.stop()
    server.start()
    assert session.step({"w": [-1]})["w"] == 2
    server.crash_and_restart()
    with pytest.raises(gs.WentBackError, match="gone back to step 1"):
        session.step({"w": [-1]})
    assert session.pull()["w"] == 1
    assert session.step({"w": [-1]})["w"] == 2


def test_a_session_that_went_while_a_worker_was_away_is_noticed(server, client):
    removed, replaced = (client.open(name, {"w": [0]}, gs.SGD()) for name in "ab")
    server.crash_and_restart()
    client.remove("a")
    client.open("b", {"w": [7]}, gs.SGD(), if_exists="replace")
    with pytest.raises(gs.NotFoundError):
        removed.step({"w": [1]})
    with pytest.raises(gs.SessionLostError, match="replaced"):
        replaced.step({"w": [1]})


def test_a_server_that_stays_away_ends_in_an_error(server):
    session = gs.connect(server.address, reconnect_timeout=0.2).open("a", {"w": [0]}, gs.SGD())
    server.kill()
    with pytest.raises(gs.UnavailableError, match=server.address):
        session.step({"w": [1]})


def test_a_second_server_cannot_open_the_data_directory(server):
    second = run(BIN / "gradserve-server", "--listen=127.0.0.1:0", f"--data-dir={server.data}")
    assert second.returncode == 1
    assert "another server is using" in second.stderr
