"""Signals, forks and imports, each in a Python of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import is_running, python, run, wait_until

import gradserve as gs

OPEN = """
import os, sys, numpy as np, gradserve as gs
big = {"w": np.ones(8 << 20, np.float32)}
client = gs.connect(sys.argv[1])
session = client.open("demo", big, gs.SGD(1))
"""


@pytest.mark.parametrize(
    "wait",
    [
        "session.step(big)",
        "session.pull()",
        "submitted = session.submit(big); submitted.result()",
        "session.submit(big); session.close()",
        "client.open('other', big, gs.SGD(1))",
        "client.sessions()",
        "gs.connect(sys.argv[1], timeout=1000)",
    ],
)
def test_ctrl_c_ends_a_program_that_waits_on_a_frozen_server(server, wait):
    before, _, wait = wait.rpartition("; ")
    script = f"{OPEN}print('opened'); input()\n{before}\nprint('waiting'); {wait}"
    with python("-c", script, server.address, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == "opened\n"
        server.freeze()
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "waiting\n"
        blocked_in = Path(f"/proc/{process.pid}/wchan")
        wait_until(lambda: any(call in blocked_in.read_text() for call in ("poll", "futex")))
        process.send_signal(signal.SIGINT)
        # Without the interrupt it would wait for minutes.
        assert process.wait(15) == -signal.SIGINT
        assert process.stderr.read().endswith("KeyboardInterrupt\n")


def test_ctrl_c_while_a_step_is_being_submitted_ends_the_program_cleanly(server):
    interrupt = """
import threading
def start(thread, start=threading.Thread.start):
    start(thread)
    raise KeyboardInterrupt
threading.Thread.start = start
session.submit(big)
"""
    result = run(sys.executable, "-c", OPEN + interrupt, server.address)
    assert result.stderr.endswith("KeyboardInterrupt\n")
    assert gs.connect(server.address).info("demo").version == 0


def test_a_submitted_step_is_finished_at_exit(server, client):
    run(sys.executable, "-c", f"{OPEN}session.submit(big)", server.address).check_returncode()
    assert client.info("demo").version == 1


@pytest.mark.parametrize("call", ["s.step({'w': 100})", "s.submit({'w': 100}).result()"])
def test_a_forked_child_gets_an_error_and_its_exit_does_no_harm(call):
    script = """
import os, sys, gradserve as gs
with gs.LocalServer() as server, gs.connect(server.address).open("s", {"w": 0}, gs.SGD(1)) as s:
    s.submit({"w": 0})
    if os.fork() == 0:
        try:
            eval(sys.argv[1])
        except gs.Error as error:
            sys.exit(print(error))
    assert os.wait()[1] == 0
    print(s.step({"w": 1})["w"])
"""
    lines = run(sys.executable, "-c", script, call).stdout.splitlines()
    assert "was forked after gradserve had connected" in lines[0]
    assert lines[1] == "-1.0"


def test_a_forked_child_does_not_keep_its_dead_parent_connected(server, client):
    script = f"{OPEN}\nif os.fork() == 0: print(os.getpid())\ninput()"
    with python("-c", script, server.address, stderr=subprocess.DEVNULL) as process:
        child = int(process.stdout.readline())
        process.kill()
        wait_until(lambda: client.info("demo").workers == 0, timeout=8)  # Before any keepalive.
        assert is_running(child)


def test_a_forked_child_keeps_other_connections_to_a_servers_port(server):
    script = f"""{OPEN}
import socket
host, port = sys.argv[1].split(":")
other = socket.create_connection((host, int(port)))
if os.fork() == 0:
    print(other.getpeername()[1])
else:
    os.wait()
"""
    result = run(sys.executable, "-c", script, server.address)
    assert f"127.0.0.1:{result.stdout}" == f"{server.address}\n", result.stderr


def test_a_local_server_outlives_its_thread_but_not_its_process():
    script = """
import gradserve as gs
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor() as pool:
    server = pool.submit(gs.LocalServer).result()
print(server.pid, server.address)
input()
"""
    with python("-c", script) as process:
        pid, address = process.stdout.readline().split()
        assert gs.connect(address).sessions() == []
        process.kill()
        wait_until(lambda: not is_running(pid))


def test_a_local_server_that_cannot_start_raises():
    with pytest.raises(gs.Error, match="exited with 2"):
        gs.LocalServer(max_memory="lots")


def test_an_absent_server_is_unavailable():
    with gs.LocalServer() as server:
        session = gs.connect(server.address, reconnect_timeout=0.1).open("s", {"w": 0}, gs.SGD())
    with pytest.raises(gs.UnavailableError, match=server.address):
        session.pull()


@pytest.mark.parametrize("order", ["gradserve, grpc, torch", "torch, grpc, gradserve"])
def test_it_works_beside_grpcio_and_torch(order):
    script = f"""
import {order}
with gradserve.LocalServer() as server:
    session = gradserve.connect(server.address).open("s", {{"w": 0}}, gradserve.SGD(1))
    channel = grpc.insecure_channel(server.address)
    listing = channel.unary_unary("/gradserve.v1.ParameterService/List")
    for _ in range(50):
        assert listing(b"") and session.step({{"w": torch.ones(())}})
    print(session.pull()["w"])
"""
    result = run(sys.executable, "-c", script, env=os.environ | {"no_proxy": "127.0.0.1"})
    assert (result.returncode, result.stdout) == (0, "-50.0\n"), result.stderr


def test_importing_gradserve_does_not_import_torch():
    script = "import sys, gradserve; assert 'torch' not in sys.modules; gradserve.torch"
    run(sys.executable, "-c", script).check_returncode()
