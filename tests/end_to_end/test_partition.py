"""The network between namespaces of our own is cut, and heals."""

import json
import subprocess
import sys

import pytest
from support.network import can_make_hosts, network
from support.processes import BIN, addresses, run, wait_until

pytest.importorskip("gradserve")
pytestmark = pytest.mark.skipif(not can_make_hosts(), reason="needs the right to make namespaces")

WORKER = """
import sys, gradserve as gs
session = gs.connect(sys.argv[1]).open("demo", {"w": [0, 0]}, gs.SGD(lr=1), mode=gs.Sync(2))
print("joined")
for line in sys.stdin:
    w = session.step({"w": [float(g) for g in line.split()]})["w"]
    print(*w, session.dropped)
"""

# For each line, it adds whole numbers to every parameter and row that many times.
COUNTER = """
import sys, numpy as np, gradserve as gs
mode = gs.Sync(2) if sys.argv[2] == "sync" else gs.Async()
unit, keys = int(sys.argv[3]), np.arange(64)
pattern = np.arange(300_000, dtype="f4") % 7
session = gs.connect(sys.argv[1]).open(
    "demo", {"w": 0 * pattern}, gs.SGD(lr=1), tables={"t": gs.Table(1)}, mode=mode
)
print("joined")
for line in sys.stdin:
    for _ in range(int(line)):
        session.step({"w": -unit * pattern, "t": gs.Rows(keys, np.full((64, 1), -unit))})
        assert not session.dropped
    rows, w = session.lookup("t", keys), session.pull()["w"]
    print(w[1] if (w == w[1] * pattern).all() and (rows == w[1]).all() else "uneven")
"""


@pytest.fixture
def spawn():
    processes = []

    def start(host, *arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        command = [*host.prefix, sys.executable, "-uc", *arguments]
        processes.append(subprocess.Popen(command, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def hosts():
    with network(5) as hosts:
        yield hosts


def test_the_rest_go_on_and_the_cut_off_worker_comes_back(hosts, spawn, start_server, monkeypatch):
    server = start_server("--lease=2", prefix=hosts[0].prefix, address="10.0.0.1:0")
    monkeypatch.setenv("GRADSERVE_CREDENTIALS", str(server.data / "credentials"))
    near, far = (spawn(host, WORKER, server.address) for host in hosts[:2])
    assert near.stdout.readline() == far.stdout.readline() == "joined\n"

    def both_push():
        near.stdin.write("-2 0\n")
        far.stdin.write("0 -2\n")

    both_push()
    assert near.stdout.readline() == far.stdout.readline() == "1.0 1.0 False\n"
    hosts[1].unplug()
    both_push()
    assert near.stdout.readline() == "3.0 1.0 False\n"
    hosts[1].plug_in()
    assert far.stdout.readline() == "3.0 1.0 True\n"
    both_push()
    assert near.stdout.readline() == far.stdout.readline() == "4.0 2.0 False\n"


# In Async the cut lasts until the shard drops both workers. Sync would then drop a gradient.
@pytest.mark.parametrize(("mode", "lease", "total"), [("async", 1, 900 * 6), ("sync", 60, 900 * 3)])
def test_the_sum_is_exact_after_one_shard_is_killed_and_another_cut_off(
    hosts, spawn, start_server, monkeypatch, tmp_path, mode, lease, total
):
    shared = f"--credentials-dir={tmp_path}/shared"
    run(BIN / "gradserve-server", shared, "--make-credentials").check_returncode()
    monkeypatch.setenv("GRADSERVE_CREDENTIALS", f"{tmp_path}/shared/credentials")
    shards = [
        start_server(shared, f"--lease={lease}", prefix=host.prefix, address=f"{host.ip}:7470")
        for host in hosts[:3]
    ]
    listed = ",".join(addresses(shards))
    workers = [
        spawn(hosts[3], COUNTER, listed, mode, "2"),
        spawn(hosts[4], COUNTER, listed, mode, "4"),
    ]
    assert [worker.stdout.readline() for worker in workers] == ["joined\n"] * 2

    def info(shard):
        command = (BIN / "gradserve", "show", "demo", "--json", "--server", shard.address)
        return json.loads(run(*shard.prefix, *command).stdout)

    def start(steps):
        for worker in workers:
            print(steps, file=worker.stdin)

    def finish():
        return [worker.stdout.readline() for worker in workers]

    start(800)
    wait_until(lambda: int(info(shards[1])["step"]) > 0)
    shards[1].crash_and_restart()
    finish()

    before = int(info(shards[0])["step"])
    hosts[2].unplug()
    start(100)
    wait_until(lambda: int(info(shards[0])["step"]) > before)
    if mode == "async":
        wait_until(lambda: info(shards[2])["connected_workers"] == "0")
    assert int(info(shards[2])["step"]) == before
    hosts[2].plug_in()
    finish()

    start(0)
    assert finish() == [f"{total}.0\n"] * 2
