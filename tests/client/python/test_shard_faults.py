"""Wrong lists, races, and changes that reach only some shards."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_equal
from support.processes import addresses, wait_until

import gradserve as gs

ONES = np.ones(3000, "f4")


def join(servers, value=0, **options):
    client = gs.connect(addresses(servers), reconnect_timeout=options.pop("reconnect_timeout", 60))
    return client.open(
        "demo", {"w": value * ONES}, gs.SGD(lr=1), tables={"t": gs.Table(2)}, **options
    )


def steps(servers):
    return [gs.connect(server.address).info("demo").step for server in servers]


def wipe(server):
    server.kill()
    shutil.rmtree(server.data)
    server.start()


def push_to_one(connect, server, **step):
    """What a worker leaves behind if it dies after reaching this shard alone."""
    stock = connect(server)
    stream, shard = stock.stream(), stock.info().shard
    stream.send(open={"session": "demo", "worker": "dead"}, shard=shard)
    stream.receive()
    data = (-ONES[:1000]).tobytes()
    step |= {"session": "demo", "tensor_ids": [0], "identity": {"worker": "dead", "sequence": 1}}
    stream.send(step=step, shard=shard, total_bytes=len(data), data=data)
    assert stream.receive()[0].HasField("step")
    stream.cut()


def test_a_reordered_or_longer_list_is_corrected(shards):
    gs.connect(addresses(shards[:2])).open("demo", {"w": np.arange(3000)}, gs.SGD(lr=1))
    for listed in (shards[1::-1], shards[::-1]):
        assert_equal(gs.connect(addresses(listed)).open("demo").step({})["w"], np.arange(3000))
    assert steps(shards[:2]) == [2, 2] and not gs.connect(shards[2].address).sessions()


def test_a_short_or_mixed_list_is_refused(shards, start_server, connect):
    join(shards).close()
    other = start_server()
    with pytest.raises(gs.MismatchError, match="none of these servers has shard 2 of 3"):
        join(shards[:2])
    with pytest.raises(gs.MismatchError, match="none of these servers has shard 1 of 3"):
        join([shards[0], other, shards[2]])
    with pytest.raises(
        gs.MismatchError, match="is shard 1 of 3 on this server; give the addresses"
    ):
        join(shards[1:2])
    assert "shard 0 of 3" in connect(shards[0]).refusal("Step", session="demo").details()
    join([other])
    with pytest.raises(gs.MismatchError, match="have different sessions"):
        join([*shards, other])
    assert steps(shards) == [0, 0, 0]


def test_a_server_may_be_listed_only_once(server):
    with pytest.raises(gs.InvalidArgumentError, match="listed twice"):
        gs.connect([server.address, server.address])
    client = gs.connect([server.address, server.address.replace("127.0.0.1", "localhost")])
    with pytest.raises(gs.MismatchError, match="two addresses lead to one server"):
        client.open("demo", {"w": ONES}, gs.SGD())
    assert not client.sessions()


@pytest.mark.parametrize("lost", [0, 2])
def test_a_wiped_shard_is_never_trained_on(shards, lost):
    session, rest = join(shards), [s for s in shards if s is not shards[lost]]
    wipe(shards[lost])
    with pytest.raises(gs.PartlyAppliedError, match=f"but not on shard {lost}"):
        session.step({"w": ONES})
    with pytest.raises(gs.NotFoundError):
        session.step({"w": ONES})
    assert steps(rest) == [1, 1]
    session.close()
    with pytest.raises(gs.MismatchError, match=f"has shard {lost} of 3"):
        join(shards)
    assert f"has shard {lost} of 3" in gs.connect(addresses(shards)).sessions()[0].damage
    assert_equal(join(shards, 7, if_exists="replace").pull()["w"], 7 * ONES)


def test_an_imported_session_that_loses_a_shard_is_not_made_afresh(shards, tmp_path):
    join(shards, 5).export(tmp_path / "file")
    client = gs.connect(addresses(shards))
    client.remove("demo")
    client.import_file("demo", tmp_path / "file")
    wipe(shards[0])
    with pytest.raises(gs.MismatchError, match="has shard 0 of 3"):
        join(shards)


def test_servers_that_swap_places_under_a_worker_are_refused(shards):
    session = join(shards[:2])
    for shard in shards[:2]:
        shard.kill()
    shards[0].address, shards[1].address = shards[1].address, shards[0].address
    for shard in shards[:2]:
        shard.start()
    with pytest.raises(gs.MismatchError, match="is shard 1 of 2 on this server; expected shard 0"):
        session.step({"w": ONES})
    assert steps(shards[:2]) == [0, 0]


def test_creators_agree_on_one_set_of_initial_values(shards):
    gate = threading.Barrier(6)

    def create(worker):
        gate.wait()
        with join(shards[worker % 3 :] + shards[: worker % 3], worker) as session:
            return session.created, np.unique(session.pull()["w"]).tolist()

    with ThreadPoolExecutor(6) as pool:
        for _ in range(8):
            created, values = zip(*pool.map(create, range(6)), strict=True)
            assert sum(created) == 1 and values == ([created.index(True)],) * 6
            gs.connect(addresses(shards)).remove("demo")


def test_a_creation_is_waited_for_and_taken_over_if_its_maker_dies(shards, connect):
    stream = connect(shards[0]).stream()
    begun = {"session": "demo", "settings": {"optimizer": {"sgd": {}}}, "role": "ROLE_READER"}
    stream.send(open=begun, shard={"index": 0, "count": 3, "incarnation": 5})
    assert stream.receive()[0].open.info.forming
    with pytest.raises(gs.NotFoundError):
        gs.connect(addresses(shards)).open("demo")
    with pytest.raises(gs.InUseError):
        join(shards, if_exists="replace")
    with ThreadPoolExecutor(1) as pool:
        joining = pool.submit(join, shards, 3)
        stream.cut()
        assert_equal(joining.result().pull()["w"], 3 * ONES)


def test_a_creation_that_one_shard_refuses_leaves_nothing(shards, start_server):
    client = gs.connect(addresses([*shards[:2], start_server("--max-memory=4M")]))
    with pytest.raises(gs.ResourceExhaustedError):
        client.open("demo", {"w": np.zeros(6 << 20, "f4")}, gs.SGD())
    assert not client.sessions()


def test_a_push_is_checked_whole_before_any_part_is_sent(shards):
    session = join(shards, mode=gs.Sync(1))
    huge = np.full((2, 2), 2.0**50)
    for message, push, lookup in [
        ("holds nan at index 2999", {"w": np.r_[ONES[1:], np.nan]}, None),
        ("holds inf at index 3", {"w": ONES, "t": gs.Rows([1, 2], [[0, 0], [0, np.inf]])}, None),
        ("repeats key 4", {"w": ONES, "t": gs.Rows([4, 4], huge)}, None),
        ("no row 3000", {"w": gs.Rows([1, 3000], [1, 1])}, None),
        ("expected 2", {"w": ONES, "t": gs.Rows([1], [[1, 2, 3]])}, None),
        ("no table or tensor", {"w": ONES, "u": gs.Rows([1], [[1]])}, None),
        ("no row 3000", {"t": gs.Rows([1], [[1, 2]])}, {"w": [3000]}),
    ]:
        with pytest.raises(gs.InvalidArgumentError, match=message):
            session.step(push, lookup=lookup)
    with pytest.raises(gs.BadValueError):
        session.load({"w": np.r_[ONES[1:], np.nan]})
    with pytest.raises(gs.InvalidArgumentError, match="two values"):
        session.load({"w": ONES, "t": gs.Rows([4, 4], np.eye(2))})
    assert_equal(session.pull()["w"], 0 * ONES)
    assert steps(shards) == [0, 0, 0]


def test_a_push_that_one_shard_refuses_is_reported_as_partial(shards, start_server):
    session = join([*shards[:2], start_server("--max-memory=8M")])
    keys = np.arange(3_000_000)
    with pytest.raises(gs.PartlyAppliedError, match="applied on shards 0, 1, but not on shard 2"):
        session.step({"t": gs.Rows(keys, np.ones((len(keys), 2), "f4"))})
    assert_equal(session.step({"w": ONES})["w"], -ONES)


def test_nothing_more_is_applied_while_a_shard_stays_down(shards):
    session = join(shards, reconnect_timeout=0)
    shards[1].kill()
    with pytest.raises(gs.PartlyAppliedError, match="but perhaps not on shard 1"):
        session.step({"w": ONES})
    with pytest.raises(gs.UnavailableError):
        session.step({"w": ONES})
    shards[1].start()
    session.step({"w": ONES})
    assert steps(shards) == [2, 1, 2]


def test_clipping_cannot_go_with_sync(shards):
    with pytest.raises(gs.InvalidArgumentError, match="shards, Sync mode and clip_norm"):
        join(shards, mode=gs.Sync(2), clip_norm=1)
    with pytest.raises(gs.InvalidArgumentError, match="shards, Sync mode and clip_norm"):
        join(shards, mode=gs.Sync(1)).set(clip_norm=1)


def test_a_shard_that_is_a_round_ahead_drops_one_push(shards, connect):
    join(shards, mode=gs.Sync(1)).close()
    push_to_one(connect, shards[1])
    wait_until(lambda: gs.connect(shards[1].address).info("demo").workers == 0)
    session = join(shards, mode=gs.Sync(1))
    assert_equal(session.step({"w": -ONES})["w"], ONES)
    assert session.partly_applied and session.dropped and steps(shards) == [1, 1, 1]
    assert_equal(session.step({"w": -ONES})["w"], 2 * ONES)
    assert not session.dropped


def test_shards_at_different_versions_still_work_as_one(shards, connect):
    model = torch.nn.ParameterDict({"w": torch.zeros(3000), "v": torch.zeros(3000)})
    sgd = torch.optim.SGD(model.parameters(), lr=1)
    optimizer = gs.torch.RemoteOptimizer(
        sgd, addresses(shards), "demo", model=model, mode=gs.Async(max_staleness=1)
    )
    first = next(iter(model.values()))
    push_to_one(connect, shards[1])
    for _ in range(3):  # The first reply has that tensor from one shard alone.
        optimizer.step()
        assert first.sum() == 1000 and not optimizer.session.dropped
    optimizer.session.load({"w": ONES}, if_version=optimizer.session.version)


def test_a_shard_that_goes_back_is_caught_up(shards):
    session = join(shards, mode=gs.Sync(1), durability="checkpoint")
    session.checkpoint()
    for _ in range(3):
        session.step({"w": -ONES})
    shards[2].crash_and_restart()
    with pytest.raises(gs.WentBackError, match="shard 2"):
        session.step({"w": -ONES})
    session.pull()
    while session.global_step < 5:
        w = session.step({"w": -ONES})["w"]
    assert_equal(w, 5 * ONES)


@pytest.mark.parametrize("mode", [gs.Sync(2, timeout=60), gs.Stale(0, timeout=60)], ids=str)
def test_shards_keep_together_as_workers_come_and_go(shards, mode, caplog):
    def work(seed):
        random = np.random.default_rng(seed)
        for _ in range(25):
            with join(shards, mode=mode) as session:
                session.pull()
                for _ in range(random.integers(1, 8)):
                    session.step({"w": -ONES})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert "timed out" not in caplog.text
    if isinstance(mode, gs.Sync):
        with join(shards, mode=mode) as session:
            for _ in range(3):
                w = session.step({"w": -ONES})["w"]
            assert_equal(w, session.global_step * ONES)


def at_once(work, workers):
    gate = threading.Barrier(len(workers))

    def attempt(worker):
        gate.wait()
        try:
            work(worker)
        except gs.Error as error:
            return type(error).__name__
        return "done"

    with ThreadPoolExecutor(len(workers)) as pool:
        return sorted(pool.map(attempt, workers))


def test_one_of_two_conditional_edits_wins_everywhere(shards):
    sessions = [join(shards), join(shards)]

    def load(i):
        sessions[i].load({"w": i * ONES}, if_version=sessions[i].version)

    for _ in range(50):
        assert [len(np.unique(session.pull()["w"])) for session in sessions] == [1, 1]
        assert at_once(load, [0, 1]) == ["MovedOnError", "done"]


def test_one_of_two_solo_workers_wins_everywhere(shards):
    for count in range(1, 15):
        with join(shards, mode=gs.Solo()) as one, join(shards, mode=gs.Solo()) as other:
            assert at_once(lambda s: s.step({"w": ONES}), [one, other]) == ["InUseError", "done"]
        assert steps(shards) == [count] * 3


def test_a_short_list_removes_and_replaces_nothing(shards):
    join(shards).close()
    for listed in (shards[:1], shards[:2]):
        with pytest.raises(gs.MismatchError):
            gs.connect(addresses(listed)).remove("demo")
        with pytest.raises(gs.MismatchError):
            join(listed, if_exists="replace")
    assert not join(shards).created


def test_a_model_misses_no_tensor_that_changes_now_and_then(shards):
    model = torch.nn.ParameterDict({f"w{i}": torch.zeros(900) for i in range(300)})
    sgd = torch.optim.SGD(model.parameters(), lr=1)
    optimizer = gs.torch.RemoteOptimizer(
        sgd, addresses(shards), "demo", model=model, mode=gs.Async()
    )
    other = gs.connect(addresses(shards)).open("demo")
    with ThreadPoolExecutor(1) as pool:
        pushing = pool.submit(lambda: [other.step({n: -ONES[:900]}, out={}) for n in model])
        while not pushing.done():
            optimizer.step()
    optimizer.step()
    assert all(weights.sum() == 900 for weights in model.values())


def test_workers_that_learn_of_a_setback_at_different_times_do_not_deadlock(shards, caplog):
    options = {"mode": gs.Sync(2, timeout=60), "durability": "checkpoint"}
    sessions = [join(shards, **options) for _ in range(2)]
    sessions[0].checkpoint()

    def train(session, until):
        while session.global_step < until:
            try:
                session.step({"w": -ONES})
            except gs.WentBackError:
                session.pull()

    assert at_once(lambda session: train(session, 3), sessions) == ["done"] * 2
    shards[2].crash_and_restart()
    with pytest.raises(gs.WentBackError):
        sessions[1].pull()
    sessions[1].pull()
    assert at_once(lambda session: (train(session, 6), session.close()), sessions) == ["done"] * 2
    assert "timed out" not in caplog.text and steps(shards) == [6] * 3
