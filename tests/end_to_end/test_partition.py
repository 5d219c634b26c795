"""The network between two namespaces of our own is cut, and heals."""

import os
import subprocess
import sys

import pytest
from support.processes import run

pytest.importorskip("gradserve")

WORKER = """
import sys, gradserve as gs
session = gs.connect(sys.argv[1]).open("demo", {"w": [0, 0]}, gs.SGD(lr=1), mode=gs.Sync(2))
print("joined")
for line in sys.stdin:
    w = session.step({"w": [float(g) for g in line.split()]})["w"]
    print(*w, session.dropped)
"""


@pytest.fixture
def spawn():
    processes = []

    def start(*command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        processes.append(subprocess.Popen(command, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def hosts(spawn):
    """Command prefixes for 10.0.0.1 and 10.0.0.2, which only a cable named wire joins."""
    if os.geteuid() != 0 or run("unshare", "--net", "true").returncode != 0:
        pytest.skip("needs the right to make network namespaces")
    holders = [spawn("unshare", "--net", "sh", "-c", "echo; exec cat") for _ in range(2)]
    for holder in holders:
        holder.stdout.readline()
    prefixes = [("nsenter", f"--net=/proc/{holder.pid}/ns/net") for holder in holders]
    cable = f"ip link add wire type veth peer name wire netns {holders[1].pid}"
    run(*prefixes[0], *cable.split()).check_returncode()
    for number, prefix in enumerate(prefixes, 1):
        script = f"ip addr add 10.0.0.{number}/24 dev wire; ip link set wire up; ip link set lo up"
        run(*prefix, "sh", "-ec", script).check_returncode()
    return prefixes


def test_the_rest_go_on_and_the_cut_off_worker_comes_back(hosts, spawn, start_server, monkeypatch):
    server = start_server("--lease=2", prefix=hosts[0], address="10.0.0.1:0")
    monkeypatch.setenv("GRADSERVE_CREDENTIALS", str(server.data / "credentials"))
    near, far = (spawn(*host, sys.executable, "-uc", WORKER, server.address) for host in hosts)
    assert near.stdout.readline() == far.stdout.readline() == "joined\n"

    def both_push():
        near.stdin.write("-2 0\n")
        far.stdin.write("0 -2\n")

    both_push()
    assert near.stdout.readline() == far.stdout.readline() == "1.0 1.0 False\n"
    run(*hosts[1], "ip", "link", "set", "wire", "down").check_returncode()
    both_push()
    assert near.stdout.readline() == "3.0 1.0 False\n"
    run(*hosts[1], "ip", "link", "set", "wire", "up").check_returncode()
    assert far.stdout.readline() == "3.0 1.0 True\n"
    both_push()
    assert near.stdout.readline() == far.stdout.readline() == "4.0 2.0 False\n"
