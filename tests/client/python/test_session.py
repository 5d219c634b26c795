import queue
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.processes import snippets, wait_until

import gradserve as gs
from gradserve.optimizers import rule_of

ONES = np.ones((2, 3), np.float32)


@pytest.fixture
def session(client):
    with client.open("demo", {"w": np.zeros((2, 3)), "b": 0}, gs.SGD(1)) as opened:
        yield opened


def test_the_docs_run():
    exec("\n".join(snippets("docs/python.md", "python")), {})


def test_a_returned_array_never_changes_and_out_is_filled(session):
    results = [session.step({"w": ONES})["w"] for _ in range(5)]
    out = {"w": np.empty_like(ONES)}
    assert session.step({"w": ONES}, out=out, weight=32, loss=0.5)["w"] is out["w"]
    session.close()
    assert [result[0, 0] for result in [*results, out["w"]]] == [-1, -2, -3, -4, -5, -6]
    assert (session.version, session.global_step) == (6, 6)


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a.astype(np.float64),
        lambda a: a.astype(np.float16),
        lambda a: a.astype(">f4"),
        lambda a: a.astype(np.int64),
        lambda a: a.tolist(),
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.frombuffer(b"x" + a.tobytes(), np.float32, offset=1).reshape(2, 3),
    ],
)
def test_other_types_and_layouts_are_converted(session, convert):
    gradient = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert (session.step({"w": convert(gradient), "b": 2})["w"] == -gradient).all()
    assert session.pull("b") == {"b": -2}


def test_a_float32_array_is_not_copied(client):
    values = {"w": np.ones(1 << 20, np.float32)}
    session = client.open("demo", values, gs.SGD(1))
    tracemalloc.start()
    session.step(values, out=values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000
    assert not values["w"].any()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s: s.step({"w": ONES.T}), gs.InvalidArgumentError, r"\[3, 2\]; expected \[2, 3\]"),
        (lambda s: s.step({"w": ONES * np.nan}), gs.BadValueError, '"w" holds nan'),
        (lambda s: s.step({"b": 1e300}), gs.BadValueError, '"b" holds inf'),
        (lambda s: s.step({"w": ONES * 1j}), gs.InvalidArgumentError, "'w' is not an array of"),
        (lambda s: s.step({"w": [[1], [2, 3]]}), gs.InvalidArgumentError, "'w' is not an array"),
        (lambda s: s.step({"b": None}), gs.InvalidArgumentError, "'b' is not an array"),
        (lambda s: s.step({0: ONES}), gs.InvalidArgumentError, "named 0"),
        (lambda s: s.step([ONES]), gs.InvalidArgumentError, "arrays by name"),
        (lambda s: s.step({}, weight=0), gs.InvalidArgumentError, "the weight is 0"),
        (lambda s: s.step({}, loss="low"), gs.InvalidArgumentError, "loss is 'low'"),
        (lambda s: s.step({}, out={"w": np.ones((2, 3))}), gs.InvalidArgumentError, "in place"),
        (lambda s: s.pull(["v"]), gs.InvalidArgumentError, 'no tensor "v"'),
        (lambda s: s.set(rate=1), gs.InvalidArgumentError, 'no option "rate"'),
        (lambda s: s.load({"w": ONES}, if_version=7), gs.MovedOnError, "expected 7"),
        (lambda s: s.add({"w": ONES.T}), gs.MismatchError, "has shape"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(session, call, error, message):
    with pytest.raises(error, match=message):
        call(session)
    assert (session.step({"w": ONES})["w"] == -1).all()
    assert session.version == 1


def test_each_way_of_failing_to_open_has_its_error(client, session):
    params = {"w": ONES, "b": 0}
    with pytest.raises(gs.NotFoundError):
        client.open("other")
    with pytest.raises(gs.AlreadyExistsError):
        client.open("demo", params, gs.SGD(1), if_exists="error")
    with pytest.raises(gs.MismatchError, match="is adam, but the session has sgd"):
        client.open("demo", params, gs.Adam())
    with pytest.raises(gs.InUseError):
        client.open("demo", params, gs.Adam(), if_exists="replace")
    with pytest.raises(gs.InvalidArgumentError, match="no default optimizer"):
        client.open("other", params)
    reader = client.open("demo", role="reader")
    session.close()
    client.open("demo", params, gs.Adam(), if_exists="replace")
    with pytest.raises(gs.SessionLostError):
        reader.pull()


@pytest.mark.parametrize(
    "kind", [gs.SGD, gs.AdaGrad, gs.RMSProp, gs.Adadelta, gs.Adam, gs.AdamW, gs.Lion, gs.Assign]
)
def test_the_defaults_are_the_servers(client, stock, kind):
    rule = rule_of(kind())
    stock.call("Open", session="demo", settings={"optimizer": {rule[0]: {}}})
    assert client.info("demo").groups == {"": rule}


def test_groups_state_set_and_add(client):
    fast = gs.Group(gs.Adam(lr=1), ["a"])
    session = client.open("demo", {"a": [0], "b": [0]}, gs.SGD(1), groups={"fast": fast})
    session.add({"c": [5]}, groups={"copy": gs.Group(gs.Assign(), ["c"])})
    session.set(betas=(0.5, 0.75))
    session.set(lr=2, group="")
    assert session.step({"a": [4], "b": [4], "c": [4]}) == {"a": [-1], "b": [-8], "c": [4]}
    assert session.state(["a"]) == {"a": {"step": 1, "exp_avg": [2], "exp_avg_sq": [4]}}
    assert session.info().tensors["c"] == gs.TensorInfo((1,), "copy", 1)
    assert [info.name for info in client.sessions()] == ["demo"]
    client.remove("demo")
    assert client.sessions() == []


def test_pull_if_newer_than(client, session):
    reader = client.open("demo", role="reader")
    assert reader.pull(if_newer_than=0) is None
    session.step({"b": 1})
    assert reader.pull(if_newer_than=0).keys() == {"w", "b"}
    assert reader.pull(if_newer_than=reader.version) is None


def test_submit_copies_its_arrays_and_keeps_its_order(server, session):
    gradient = ONES.copy()
    server.freeze()
    futures = [session.submit({"w": gradient}) for _ in range(3)]
    failing = session.submit({"v": gradient})
    gradient[:] = np.nan
    assert not futures[0].done()
    server.thaw()
    assert session.step({"w": ONES})["w"][0, 0] == -4
    assert [future.result()["w"][0, 0] for future in futures] == [-1, -2, -3]
    assert isinstance(failing.exception(), gs.InvalidArgumentError)


def test_other_threads_run_while_a_step_waits(server, session):
    server.freeze()
    waiting = threading.Thread(target=session.step, args=({"w": ONES},))
    waiting.start()
    assert sum(range(3_000_000)) > 0  # Long enough for the interpreter to switch threads.
    assert waiting.is_alive()
    server.thaw()
    waiting.join()
    assert session.version == 1


def test_threads_may_share_a_session(session):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: session.step({"w": ONES})["w"][0, 0], range(200))
        assert sorted(results) == list(range(-200, 0))


def test_a_futures_callback_may_call_the_session_while_later_steps_wait(server, session):
    pulled = queue.Queue()
    server.freeze()
    first, second = session.submit({"b": 1}), session.submit({"b": 1})
    first.add_done_callback(lambda _: pulled.put(session.pull("b")))
    server.thaw()
    assert pulled.get(timeout=60) == {"b": -1}
    assert second.result()["b"] == -2


def test_closing_finishes_the_submitted_steps_after_an_earlier_ctrl_c(session, monkeypatch):
    monkeypatch.setattr(sys, "last_value", KeyboardInterrupt(), raising=False)  # As in a notebook.
    futures = [session.submit({"b": 1}) for _ in range(50)]
    session.close()
    assert futures[-1].result()["b"] == -50


def test_fsync_is_refused_where_nothing_is_stored():
    with gs.LocalServer() as server, pytest.raises(gs.Error, match="no data directory"):
        gs.connect(server.address).open("demo", {"w": 0}, gs.SGD(), durability="fsync")


def test_a_session_that_is_dropped_or_closed_leaves_no_thread(client):
    before = threading.active_count()
    client.open("a", {"w": 0}, gs.SGD()).submit({"w": 1})
    with client.open("b", {"w": 0}, gs.SGD()) as closed:
        closed.submit({"w": 1})
    with pytest.raises(gs.Error):
        closed.submit({"w": 1}).result(60)
    wait_until(lambda: threading.active_count() <= before and client.info("a").workers == 0)
    assert client.info("a").version == 1
