from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from support.processes import wait_until
from support.stock import floats

STEP = {"session": "demo", "gradients": [{"name": "a"}, {"name": "b"}]}
DATA = floats(1, 2, 3, 4)
FIRST = {"step": STEP, "total_bytes": 16, "data": DATA[:10], "more": True}
WHOLE = {"step": STEP, "total_bytes": 16, "data": DATA}
# Keeps a client that does not read from taking a whole reply into its own buffers.
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0)]
MI = 1 << 20


def code(reply):
    return next(c for c in grpc.StatusCode if c.value[0] == reply.error.code).name


def minus_ones(count):
    return np.full(count, -1, "<f4").tobytes()


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        (
            [FIRST, {"offset": 12, "data": DATA[12:]}],
            'gradient "b": a chunk is missing: got offset 12; expected 10',
        ),
        (
            [FIRST, {"data": DATA[:10], "more": True}, {"offset": 10, "data": DATA[10:]}],
            'gradient "b": a chunk is repeated: got offset 0; expected 10',
        ),
        ([FIRST], 'gradient "b": a chunk is missing: the request broke off at byte 10'),
        ([FIRST, {"offset": 10, "data": b"12"}], "the data ends at byte 12; expected 16"),
        ([FIRST, {"offset": 10, "data": DATA}], "the data runs on to byte 26; expected 16"),
        ([{"offset": 10, "data": DATA[10:]}], "a chunk arrived outside a request"),
        ([WHOLE | {"total_bytes": 12, "data": DATA[:12]}], '"b" has 1 values; expected 2'),
        ([WHOLE | {"total_bytes": 20, "data": DATA + DATA[:4]}], "holds 5 values; its tensors"),
        ([WHOLE | {"total_bytes": 15}], "expected a multiple of 4"),
        ([FIRST | {"total_bytes": 2**64 - 4}, {"offset": 10}], "needs 16.0 EiB"),
        ([WHOLE | {"data": floats(1, 2, 3, np.nan)}], 'gradient "b" holds nan at index 1'),
        ([WHOLE | {"step": {"session": "demo", "tensor_ids": [0, 2]}}], "no tensor has id 2"),
        ([WHOLE | {"step": STEP | {"session": "other"}}], '"other": does not exist'),
        ([{"step": STEP | {"gradients": [{"name": "a", "values": [1, 2]}]}}], "expected in data"),
    ],
)
def test_a_bad_push_changes_nothing_and_the_stream_goes_on(stock, messages, message):
    stock.create(a=[2], b=[2])
    stream = stock.stream()
    for fields in [*messages, WHOLE]:
        stream.send(**fields)
    assert message in stream.receive()[0].error.message
    reply, values = stream.receive()
    assert reply.step.snapshot.version == 1
    assert list(values) == [-1, -2, -3, -4]


def test_bytes_that_are_not_protobuf_end_only_that_stream(stock):
    stream = stock.stream()
    stream.outbox.put(b"\xff\xff\xff")
    with pytest.raises(grpc.RpcError, match="not a valid ExchangeRequest"):
        stream.receive()
    assert stock.create(w=[1]).created


@pytest.mark.parametrize("ending", ["cancelled", "half-closed"])
def test_a_stream_cut_in_mid_push_changes_nothing(stock, ending):
    stock.create(a=[2], b=[2])
    stream = stock.stream()
    stream.send(open={"session": "demo"})
    stream.send(**WHOLE, more=True)
    assert stream.receive()[0].open.info.connected_workers == 1
    if ending == "cancelled":
        stream.cut()
    else:
        stream.outbox.put(None)
        assert "broke off" in stream.receive()[0].error.message
    wait_until(lambda: stock.info().connected_workers == 0)
    assert stock.values() == {"a": [0, 0], "b": [0, 0]}


def test_a_stalled_push_expires(start_server, connect):
    stock = connect(start_server("--stall-timeout=0.5"))
    stock.create(a=[2], b=[2])
    stream = stock.stream()
    stream.send(**FIRST)
    assert code(stream.receive()[0]) == "DEADLINE_EXCEEDED"
    stream.send(offset=10, data=DATA[10:])
    stream.send(**WHOLE)
    assert stream.receive()[0].step.snapshot.version == 1


def stall_a_reader(stock):
    stream = stock.stream()
    stream.send(pull={"session": "demo"})
    return stream, next(stream.call)


def test_eight_workers_sum_exactly_while_a_reader_is_stalled(start_server, connect):
    server = start_server("--threads=4")
    connect(server).create(w=[3 * MI])
    reader, first = stall_a_reader(connect(server, SMALL_WINDOW))

    def work(stream):
        for _ in range(4):
            stream.push(minus_ones(3 * MI))
            reply, values = stream.receive()
            assert (values == reply.step.snapshot.version).all()
        return reply.step.snapshot.version

    with ThreadPoolExecutor(8) as pool:
        assert max(pool.map(work, [connect(server).stream() for _ in range(8)])) == 32
    values = reader.receive(first)[1]
    assert len(values) == 3 * MI
    assert not values.any()


def test_a_stalled_reader_is_cancelled_when_its_snapshot_is_in_the_way(start_server, connect):
    server = start_server("--max-memory=40M", "--stall-timeout=4")
    stock = connect(server)
    stock.create(w=[4 * MI])
    reader, first = stall_a_reader(connect(server, SMALL_WINDOW))
    worker = stock.stream()
    worker.push(minus_ones(4 * MI))
    assert list(np.unique(worker.receive()[1])) == [1]
    with pytest.raises(grpc.RpcError):
        reader.receive(first)


def test_pushes_take_turns_when_only_one_fits(start_server, connect):
    server = start_server("--max-memory=20M")
    connect(server).create(w=[2 * MI])

    def work(stream):
        applied = 0
        while applied < 3:
            stream.push(minus_ones(2 * MI))
            reply, values = stream.receive()
            assert code(reply) in ("OK", "UNAVAILABLE")
            assert (values == reply.step.snapshot.version).all()
            applied += code(reply) == "OK"

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, [connect(server).stream() for _ in range(6)]))
    assert connect(server).info().version == 18


def test_a_session_must_leave_room_for_its_gradient(start_server, connect):
    stock = connect(start_server("--max-memory=20M"))
    with pytest.raises(grpc.RpcError, match=r"needs 24\.0 MiB"):
        stock.create(w=[3 * MI])
