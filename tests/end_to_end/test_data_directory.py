"""The files on a real disk: full, damaged, idle, tagged, and from an earlier format."""

import json
import resource
import shutil

import grpc
import numpy as np
import pytest
from support.processes import ROOT


def push(stock, size=1, session="demo"):
    stock.call("Step", session=session, gradients=[{"name": "w", "values": [-1] * size}])


def restart(server, connect):
    server.start()
    return connect(server)


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def test_a_full_disk_refuses_pushes_serves_reads_and_resumes(server, stock, connect):
    stock.create(w=[1000])
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (30_000, resource.RLIM_INFINITY))
    taken = 0
    with pytest.raises(grpc.RpcError) as refusal:
        while taken < 100:
            push(stock, 1000)
            taken += 1
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert str(server.data) in refusal.value.details()
    assert set(stock.values()["w"]) == {taken}

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    push(stock, 1000)
    server.kill()
    assert set(restart(server, connect).values()["w"]) == {taken + 1}


def test_damage_is_named_its_files_are_kept_and_the_others_are_served(server, stock, connect):
    stock.create(w=[1])
    [run] = server.data.glob("sessions/*/run-1")
    stock.create("other", w=[1])
    for _ in range(5):
        push(stock)
    server.stop()
    log = run / "log-1"
    flip(log, -1)
    damaged = log.read_bytes()

    stock = restart(server, connect)
    refusal = stock.refusal("Pull", session="demo")
    assert refusal.code() == grpc.StatusCode.DATA_LOSS
    assert str(log) in refusal.details() and "--salvage" in refusal.details()
    assert stock.refusal("Open", session="demo", settings={}).code() == refusal.code()
    assert "damaged" in server.cli("ls").stdout
    assert log.read_bytes() == damaged
    push(stock, session="other")

    server.cli("restore", "demo", "--salvage").check_returncode()
    assert stock.values() == {"w": [4]}


def test_an_older_checkpoint_stands_in_when_that_loses_nothing(server, stock, connect):
    stock.create(w=[1])
    push(stock)
    server.cli("checkpoint", "demo").check_returncode()
    push(stock)
    server.stop()
    flip(max(server.data.glob("sessions/*/*/checkpoint-*")), -1)
    assert restart(server, connect).values() == {"w": [2]}
    assert "an older checkpoint and the log had every change" in server.log.read_text()


def test_a_tag_is_the_undo_for_a_diverged_run(server, stock, connect):
    stock.create(w=[1])
    push(stock)
    assert server.cli("checkpoint", "demo", "good").stdout == "saved step 1\n"
    assert "already has the tag" in server.cli("checkpoint", "demo", "good").stderr
    assert "expected 1 to 64 letters" in server.cli("checkpoint", "demo", "../x").stderr
    for _ in range(2):
        stock.call("Step", session="demo", gradients=[{"name": "w", "values": [2**50]}])
    assert stock.info().diverged

    assert "it has good" in server.cli("restore", "demo", "god").stderr
    server.cli("restore", "demo", "good").check_returncode()
    server.kill()
    stock = restart(server, connect)
    assert (stock.values(), stock.info().step, stock.info().diverged) == ({"w": [1]}, 1, False)
    assert stock.info().tags == ["good"]
    server.cli("checkpoint", "demo", "good", "--delete").check_returncode()
    assert stock.info().tags == []


def test_disk_use_stays_in_proportion_to_the_state(server, stock):
    stock.create(w=[100])
    stream, gradient = stock.stream(), np.ones(100, "<f4").tobytes()
    for _ in range(20_000):
        stream.push(gradient, reply={"none": True})
    for _ in range(20_000):
        stream.receive()
    size = sum(path.stat().st_size for path in server.data.rglob("log-*"))
    assert size < 20_000 * len(gradient) * 3 / 4


def test_reading_a_session_and_restarting_write_nothing(server, stock, connect):
    def files():
        return {p: p.stat().st_mtime_ns for p in server.data.glob("sessions/**/*") if p.is_file()}

    stock.create(w=[1])
    push(stock)
    server.stop()
    before = files()
    assert restart(server, connect).values() == {"w": [1]}
    server.stop()
    assert files() == before


@pytest.mark.parametrize(
    "fixture", sorted(ROOT.glob("tests/fixtures/format-*")), ids=lambda p: p.name
)
def test_each_format_still_opens_whole(start_server, connect, tmp_path, fixture):
    shutil.copytree(fixture / "data", tmp_path / "server0/data")
    server = start_server()
    stock = connect(server)
    expected = json.loads((fixture / "expected.json").read_text())

    def held(session):
        lookups = [{"name": table.name, "keys": range(4)} for table in stock.info(session).tables]
        reply = {"accumulators": True, "lookups": lookups}
        snapshot = stock.call("Pull", session=session, reply=reply).snapshot
        rows = {f"{each.name}/rows": list(each.values) for each in snapshot.rows}
        return rows | {f"{t.name}/{t.accumulator}": list(t.values) for t in snapshot.tensors}

    assert {info.name: held(info.name) for info in stock.call("List").sessions} == expected["now"]
    for session, tags in expected["tags"].items():
        for tag, values in tags.items():
            server.cli("restore", session, tag).check_returncode()
            assert held(session) == values
