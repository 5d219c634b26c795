"""Past a limit comes a refusal, and no client can starve the others."""

import contextlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from support.processes import wait_until
from support.stock import floats

MIB = 1 << 20
SGD = {"optimizer": {"sgd": {"lr": 1}}}


def test_sessions_are_limited_also_after_a_restart(start_server, connect):
    server = start_server("--max-sessions=2")
    stock = connect(server)
    stock.refusal("Open", session="bad", settings=SGD, tensors=[{"name": ""}])
    for name in "aba":
        stock.create(name, w=[1])
    server.crash_and_restart()
    stock = connect(server)
    error = stock.refusal("Open", session="c", settings=SGD)
    assert error.code() == StatusCode.RESOURCE_EXHAUSTED and "--max-sessions" in error.details()
    assert stock.call("Open", session="a", settings=SGD, if_exists="IF_EXISTS_REPLACE").created
    stock.call("Remove", session="b")
    assert stock.create("c", w=[1]).created


def test_streams_are_limited_but_an_operator_still_gets_in(start_server, connect):
    server = start_server("--max-streams=2")
    stock = connect(server)
    stock.create(w=[1])

    def join():
        stock.stream().send(open={"session": "demo"})
        return stock.streams[-1].receive()[0].error.message

    assert join() == join() == ""
    assert "--max-streams" in join()
    server.cli("show", "demo").check_returncode()
    with pytest.raises(grpc.RpcError, match="--max-streams"):
        for _ in range(20):
            join()
    for stream in stock.streams[1:]:
        stream.cut()
    wait_until(lambda: stock.call("List").server.streams == 1)
    assert join() == ""


def test_a_unary_round_does_not_hold_the_memory_of_its_replies(start_server, connect):
    stock = connect(start_server("--max-memory=16M"))
    tensor = {"name": "w", "shape": [MIB // 4], "values": [1] * (MIB // 4)}
    settings = SGD | {"mode": {"sync": {"workers": 8}}}
    opened = [
        stock.call("Open", session="demo", settings=settings, tensors=[tensor]) for _ in range(8)
    ]

    def step(identity):
        identity.sequence = 1
        with contextlib.suppress(grpc.RpcError):  # Too many are waiting for memory.
            return stock.call("Step", session="demo", identity=identity, gradients=[tensor])

    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda each: wait_until(lambda: step(each.identity)), opened)
    assert {(r.snapshot.step, r.snapshot.tensors[0].values[0]) for r in replies} == {(1, 0)}


def test_names_count_against_memory(start_server, connect):
    stock = connect(start_server("--max-memory=4M"))
    tensors = [{"name": f"{i:500}", "shape": [0]} for i in range(5000)]
    assert (
        "--max-memory"
        in stock.refusal("Open", session="a", settings=SGD, tensors=tensors).details()
    )
    assert stock.call("List").server.memory_used == 0


@pytest.mark.parametrize("trickle", [False, True])
def test_a_client_that_never_finishes_its_pushes_cannot_starve_another(
    start_server, connect, trickle
):
    server = start_server("--max-memory=16M", "--stall-timeout=4")
    honest, hog, stop = connect(server), connect(server), threading.Event()
    honest.create(w=[MIB])

    def hold_memory():
        stream = hog.stream()
        replies = ThreadPoolExecutor(1)
        while not stop.is_set():
            stream.send(step={"session": "demo"}, total_bytes=11 * MIB, more=True)
            refused, offset = replies.submit(stream.receive), 0
            while not stop.wait(0.02) and not refused.done():
                if trickle:
                    stream.send(offset=offset, data=floats(0), more=True)
                    offset += 4
        stream.cut()

    with ThreadPoolExecutor(4) as pool:
        try:
            for _ in range(4):
                pool.submit(hold_memory)
            wait_until(lambda: honest.call("List").server.memory_used > 15 * MIB)
            assert honest.call("Pull", session="demo", reply={"none": True}).snapshot.version == 0
            stream = honest.stream()

            def push():
                stream.push(floats(-1) * MIB)
                return stream.receive()[0].HasField("step")

            for _ in range(3):
                wait_until(push)
        finally:
            stop.set()
    assert honest.info().step == 3


@pytest.fixture
def capped(start_server):
    """A server with no flags in a control group of 512 MiB, made inside our own."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    mount, file = ("memory", "memory.limit_in_bytes") if "memory" in groups else ("", "memory.max")
    group = Path(
        f"/sys/fs/cgroup/{mount}{groups[mount]}/gradserve-test-{threading.get_native_id()}"
    )
    with contextlib.ExitStack() as stack:
        try:
            group.mkdir()
            stack.callback(group.rmdir)
            (group / file).write_text(str(512 * MIB))
        except OSError:
            pytest.skip("needs to make a control group")
        server = start_server(
            prefix=("bash", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "-")
        )
        stack.callback(server.stop)
        assert "up to 192.0 MiB" in server.log.read_text()
        yield server
        print(re.search("VmHWM.*", Path(f"/proc/{server.process.pid}/status").read_text())[0])


@pytest.mark.slow
def test_under_a_cap_oversized_creates_and_64_workers_are_refused_or_wait(capped):
    gs = pytest.importorskip("gradserve")
    client, gradient = (
        gs.connect(capped.address, reconnect_timeout=30),
        {"w": np.full(8 * MIB, -1, "f4")},
    )
    for size in (100 * MIB, 2**40):
        refused = capped.cli("create", "big", "--tensor", f"w={size}", "--optimizer", "adam")
        assert "--max-memory" in refused.stderr
    client.open("ballast", gradient, gs.Adam()).close()
    sessions = [client.open("demo", gradient, gs.SGD(1)) for _ in range(64)]
    with ThreadPoolExecutor(64) as pool:
        [*pool.map(lambda session: [session.step(gradient, out={}) for _ in range(2)], sessions)]
    assert set(sessions[0].pull()["w"]) == {127}


@pytest.mark.slow
def test_under_a_cap_64_stock_workers_are_refused_or_wait(capped, connect):
    workers = [connect(capped, [("grpc.max_receive_message_length", -1)]) for _ in range(64)]
    workers[0].create("ballast", w=[16 * MIB])
    workers[0].create(w=[3 * MIB])
    request = workers[0].method("Step", workers[0].channel.unary_unary)[0]
    step = request(session="demo", gradients=[{"name": "w", "values": np.full(3 * MIB, -1, "f4")}])
    step = step.SerializeToString()

    def push(stock):
        try:
            stock.method("Step", stock.channel.unary_unary)[1](step, timeout=120)
            return StatusCode.OK
        except grpc.RpcError as error:
            return error.code()

    with ThreadPoolExecutor(64) as pool:
        codes = [*pool.map(push, workers * 3)]
    print({code: codes.count(code) for code in set(codes)})
    assert set(codes) <= {StatusCode.OK, StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED}
    assert push(workers[0]) == StatusCode.OK
    assert workers[0].info().step > codes.count(StatusCode.OK)


def test_a_compressed_message_is_refused_without_being_inflated(server):
    def peak():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) << 10

    before = peak()
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        with pytest.raises(grpc.RpcError) as refusal:
            check(bytes(200 << 20), compression=grpc.Compression.Gzip, timeout=60)
    assert refusal.value.code() == StatusCode.UNIMPLEMENTED
    assert peak() - before < 100 << 20
