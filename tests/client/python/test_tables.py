"""Keyed tables and rows of tensors, from NumPy."""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.processes import snippets

import gradserve as gs


def open_table(client, dim=1, *, name="demo", optimizer=None, mode=None, **options):
    tables = {"t": gs.Table(dim, **options)}
    return client.open(name, {"w": [0]}, optimizer or gs.SGD(lr=1), tables=tables, mode=mode)


def push(session, keys, value=-1):
    return session.step({"t": gs.Rows(keys, np.full((len(keys), 1), value))})


def stored(session, name="t"):
    table = session.table(name)
    order = np.argsort(table["keys"])
    return {field: column[order].tolist() for field, column in table.items()}


def test_the_example_in_the_docs_runs():
    exec(snippets("docs/sparse.md", "python")[0], {})


def test_any_64_bit_key_has_its_own_row_and_repeats_are_summed(client):
    session = open_table(client)
    keys = [0, 1, 2**32, 2**63, 2**64 - 1]
    session.step({"t": gs.Rows([*keys, 1], [[-1], [-2], [-3], [-4], [-5], [-10]])})
    assert session.lookup("t", keys).ravel().tolist() == [1, 12, 3, 4, 5]
    assert session.lookup("t", np.array([[-1], [-(2**63)]])).tolist() == [[[5]], [[4]]]


def test_a_lookup_stores_nothing_and_gives_what_the_row_will_start_from(client):
    session = open_table(client, 4, init="normal", seed=7)
    before, found = session.lookup("t", [5, 6], return_found=True)
    assert not found.any() and session.info().tables["t"].rows == 0
    session.step({"t": gs.Rows([6], np.ones((1, 4)))})
    after, found = session.lookup("t", [5, 6], return_found=True)
    assert found.tolist() == [False, True]
    np.testing.assert_array_equal(after, before - np.float32([[0], [1]]))
    same_seed = open_table(client, 4, name="other", init="normal", seed=7)
    np.testing.assert_array_equal(same_seed.lookup("t", [5, 6]), before)


def test_a_row_counts_its_own_steps(client):
    session = open_table(client, optimizer=gs.Adam(lr=0.5))
    for _ in range(9):
        push(session, [1])
    push(session, [1, 2])
    assert stored(session)["steps"] == [10, 1]
    assert session.lookup("t", [2]) == pytest.approx(0.5)


def test_one_step_carries_both_kinds_and_brings_the_next_rows(client):
    session = open_table(client)
    result = session.step({"w": [-2], "t": gs.Rows([1], [[-3]])}, lookup={"t": [1, 2]})
    assert (result["w"].tolist(), result["t"].tolist(), session.version) == ([2], [[3], [0]], 1)
    later = session.submit({"t": gs.Rows([2], [[-1]])}, lookup={"t": [2]})
    assert later.result()["t"].tolist() == [[1]]


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        ({"t": gs.Rows([1, 2], [[0], [math.nan]])}, "nan"),
        ({"t": gs.Rows([4, 4], [[1e15], [1e15]])}, "key 4"),
        ({"t": gs.Rows([1], [[1, 2]])}, "2 values each; expected 1"),
        ({"t": gs.Rows([1, 2], [[1]])}, "their keys"),
        ({"t": gs.Rows([1.5], [[1]])}, "expected 64-bit integers"),
        ({"t": gs.Rows([2**64], [[1]])}, "expected 64-bit integers"),
        ({"u": gs.Rows([1], [[1]])}, 'no table or tensor "u"'),
        ({"t": [[1]]}, "is a table"),
    ],
)
def test_a_bad_part_refuses_the_whole_step(client, gradients, message):
    session = open_table(client)
    with pytest.raises(gs.InvalidArgumentError, match=message):
        session.step({"w": [1]} | gradients)
    assert (session.pull()["w"], session.version, stored(session)["keys"]) == (0, 0, [])


def test_a_bad_lookup_refuses_the_step_too(client):
    session = client.open("demo", {"m": np.zeros((3, 2))}, gs.SGD(lr=1))
    with pytest.raises(gs.InvalidArgumentError, match="no row 3"):
        session.step({"m": gs.Rows([0], [[1, 1]])}, lookup={"m": [3]})
    assert not session.pull()["m"].any()


def test_rows_of_a_tensor_leave_the_other_rows_alone(client):
    rule = gs.SGD(lr=1, momentum=0.5, weight_decay=0.5)
    session = client.open("demo", {"m": np.full((3, 2), 2)}, rule)
    before = session.pull()["m"]
    assert session.step({"m": gs.Rows([2, 2], np.ones((2, 2)))})["m"][:, 0].tolist() == [2, 2, -1]
    assert session.step({"m": gs.Rows([0], [[1, 1]])}, lookup={"m": [2]})["m"].tolist() == [
        [-1, -1]
    ]
    assert session.pull()["m"][:, 0].tolist() == [0, 2, -1]
    assert (before == 2).all()


def test_admission_and_expiry(client):
    session = open_table(client, admit_after=2, expire_after=3, max_rows=2)
    push(session, [1, 1, 2, 3])
    assert session.info().tables["t"] == gs.TableInfo(dim=1, group="", rows=0, candidates=2)
    push(session, [2, 3])
    push(session, [3, 4])
    push(session, [4])
    assert stored(session)["keys"] == [3, 4]
    session.step({"w": [1]})
    session.step({"w": [1]})
    assert stored(session)["keys"] == [4]


def test_at_the_memory_limit_a_push_is_refused_whole_and_no_row_is_dropped(start_server):
    session = open_table(gs.connect(start_server("--max-memory=32M").address), 256)
    ones, steps = np.ones((1000, 256)), 0
    with pytest.raises(gs.ResourceExhaustedError, match="memory"):
        while steps < 100:
            session.step({"w": [-1], "t": gs.Rows(np.arange(1000) + 1000 * steps, -ones)})
            steps += 1
    assert steps > 20
    assert (session.pull()["w"], session.info().tables["t"].rows) == (steps, 1000 * steps)
    assert (session.step({"t": gs.Rows([0], -ones[:1])}, lookup={"t": [0]})["t"] == 2).all()


def test_at_the_memory_limit_a_round_does_not_wait_for_its_own_memory(start_server):
    client = gs.connect(start_server("--max-memory=32M").address)
    session, ones = open_table(client, 64, mode=gs.Sync(1)), np.ones((1000, 64))
    with pytest.raises(gs.ResourceExhaustedError):
        for start in range(0, 200_000, 1000):
            session.step({"t": gs.Rows(np.arange(1000) + start, ones)})
    for times in range(1, 12):
        try:
            session.step({"t": gs.Rows(np.arange(1000 * times), np.tile(ones, (times, 1)))})
        except gs.ResourceExhaustedError as error:
            assert times > 1 and "in vain" not in str(error)


def test_joining_compares_tables(client):
    open_table(client, 2)
    assert not open_table(client, 2).created
    with pytest.raises(gs.MismatchError, match='dim of table "t" is 3, but the session has 2'):
        open_table(client, 3)


def test_a_table_is_added_and_loaded_later_with_its_own_rule(client):
    session = client.open("demo", {"w": [0]}, gs.SGD())
    session.add(tables={"t": gs.Table(2, gs.RowAdaGrad(lr=1, eps=1e-20))})
    session.load({"t": gs.Rows([9], [[10, 20]])})
    session.step({"t": gs.Rows([9], [[1, 7]])})
    assert stored(session)["sum"] == [[25]]
    assert session.lookup("t", 9) == pytest.approx([9.8, 18.6])
    with pytest.raises(gs.InvalidArgumentError, match="table"):
        client.open("dense", {"w": [0]}, gs.RowAdaGrad())


def test_a_round_is_the_weighted_mean_of_the_rows(client):
    one, two = (open_table(client, mode=gs.Sync(2)) for _ in range(2))
    waiting = one.submit({"t": gs.Rows([1, 2], [[4], [4]])}, weight=1, lookup={"t": [1, 2, 3]})
    two.step({"t": gs.Rows([2, 3, 3], [[8], [2], [2]])}, weight=3)
    assert waiting.result()["t"].ravel().tolist() == [-1, -7, -3]
    assert stored(one)["steps"] == [1, 1, 1]


def test_clipping_takes_the_norm_of_dense_and_summed_rows_together(client):
    session = client.open("demo", {"w": [0]}, gs.SGD(1), tables={"t": gs.Table(1)}, clip_norm=1)
    result = session.step({"w": [3], "t": gs.Rows([1, 1], [[1], [3]])}, lookup={"t": [1]})
    assert (result["w"], result["t"]) == (pytest.approx(-0.6), pytest.approx(-0.8))


@pytest.mark.parametrize("mode", [gs.Async(), gs.Stale(1), gs.Sync(4)], ids=repr)
def test_workers_give_the_exact_sum_and_readers_see_one_version(client, mode):
    keys = np.arange(20_000) * 2**40
    sessions = [open_table(client, mode=mode) for _ in range(4)]
    reader = client.open("demo", role="reader")

    def work(session):
        with session:
            for _ in range(25):
                push(session, keys)

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work, session) for session in sessions]
        while not all(worker.done() for worker in workers):
            assert set(reader.table("t")["values"].ravel()) <= {reader.global_step}
            assert set(reader.lookup("t", keys).ravel()) == {reader.global_step}
    for worker in workers:
        worker.result()
    assert set(reader.lookup("t", keys).ravel()) == {25 if isinstance(mode, gs.Sync) else 100}


def churn(session, steps):
    for step in steps:
        random = np.random.default_rng(step)
        rows = gs.Rows(random.zipf(1.2, 3000), random.standard_normal((3000, 8)))
        session.step({"t": rows, "w": [1]})


def open_churning(client, name):
    options = {"init": "uniform", "admit_after": 2, "expire_after": 9, "max_rows": 500}
    return open_table(client, 8, name=name, optimizer=gs.Adam(), **options)


def test_crashes_and_transfers_end_on_the_bits_of_a_calm_run(server, client, tmp_path):
    calm, session = open_churning(client, "calm"), open_churning(client, "demo")
    churn(calm, range(100))
    kills = int(os.environ.get("GRADSERVE_KILLS", 6))
    for steps in np.array_split(np.arange(60), kills):
        churn(session, steps)
        server.crash_and_restart()
    session.checkpoint("tag")
    churn(session, [1000])
    session.close()
    client.restore("demo", "tag")
    client.open("demo").export(tmp_path / "file", state=True)
    client.import_file("copy", tmp_path / "file")
    server.crash_and_restart()
    copy = client.open("copy")
    churn(copy, range(60, 100))
    assert stored(copy) == stored(calm)
    assert copy.info().tables == calm.info().tables


def test_an_export_has_keys_and_values_that_other_programs_read(client, tmp_path):
    session = open_table(client, 64, optimizer=gs.AdaGrad(), init="normal")
    session.add(tables={"empty": gs.Table(3)})
    keys = np.arange(-10_000, 10_000)
    session.step({"t": gs.Rows(keys, np.ones((len(keys), 64)))})
    session.export(tmp_path / "file")
    saved = load_file(tmp_path / "file")
    assert saved.keys() == {"w", "t/keys", "t/values", "empty/keys", "empty/values"}
    assert sorted(saved["t/keys"]) == list(keys)
    np.testing.assert_array_equal(saved["t/values"], session.lookup("t", saved["t/keys"]))
    client.import_file("copy", tmp_path / "file")
    wanted = [*keys, 77_777]
    np.testing.assert_array_equal(
        client.open("copy").lookup("t", wanted), session.lookup("t", wanted)
    )


def test_adagrad_fits_rare_features_better_than_sgd_at_its_best_rate(client):
    random = np.random.default_rng(0)
    truth = random.standard_normal(2000)
    frequency = 1 / np.arange(1, 2001)
    batches = random.choice(2000, (300, 32, 8), p=frequency / frequency.sum())
    rare = np.setdiff1d(batches, np.arange(200))

    def error_on_rare(rule):
        with open_table(client, name=repr(rule), optimizer=rule) as session:
            for keys in batches:
                errors = (session.lookup("t", keys)[..., 0] - truth[keys]).sum(1) / 32
                if abs(errors).max() > 1e6:
                    return math.inf
                session.step({"t": gs.Rows(keys, np.repeat(errors, 8).reshape(32, 8, 1))})
            return np.mean((session.lookup("t", rare)[:, 0] - truth[rare]) ** 2)

    by_rate = [error_on_rare(gs.SGD(lr)) for lr in 0.125 * 2 ** np.arange(0, 6, 0.5)]
    assert by_rate[0] > min(by_rate) < by_rate[-1], "the best rate lies inside the sweep"
    assert error_on_rare(gs.AdaGrad(0.5)) < min(by_rate) / 2
