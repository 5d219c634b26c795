"""A session on several servers gives what it gives on one."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_equal
from safetensors.numpy import load_file
from support import training
from support.processes import BIN, ROOT, addresses, run

import gradserve as gs

SHAPES = {"big": (3001, 97), "flat": (5000,), "row": (1, 700), "b": (10,), "s": (), "none": (0, 3)}
TABLES = {"t": gs.Table(5, init="normal", admit_after=2, expire_after=6), "wide": gs.Table(600)}


def arrays(seed):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape).astype("f4") for name, shape in SHAPES.items()}


def create(servers, name="demo", **options):
    return gs.connect(addresses(servers)).open(name, arrays(0), gs.Adam(), tables=TABLES, **options)


def train(session, steps):
    """Returns all that the steps returned."""
    replies = []
    for step in steps:
        random, gradients = np.random.default_rng(step), arrays(step + 1)
        del gradients[random.choice([*SHAPES])]
        for name, count, width in [("t", 200, 5), ("wide", 9, 600), ("big", 3001, 97)][
            : 2 + step % 2
        ]:
            keys = random.integers(count, size=random.integers(80))
            gradients[name] = gs.Rows(keys, random.standard_normal((len(keys), width), "f4"))
        wanted = {"t": random.integers(300, size=50), "flat": random.integers(5000, size=(2, 3))}
        replies.append(session.step(gradients, lookup=wanted if step % 3 else None))
    return replies


def everything(session):
    tables = {name: session.table(name) for name in TABLES}
    rows = {n: {k: v[np.argsort(t["keys"])] for k, v in t.items()} for n, t in tables.items()}
    info = session.info()
    found = session.lookup("t", np.arange(300), return_found=True)
    return session.pull(), session.state(), rows, found, info.tensors, info.tables, info.step


@pytest.mark.parametrize(
    "options", [{}, {"clip_norm": 3}, {"wire": "bfloat16"}, {"mode": gs.Sync(1)}], ids=str
)
def test_one_two_and_three_shards_give_the_same_bits(shards, options):
    results = []
    for count in (1, 2, 3):
        session = create(shards[:count], f"on{count}", **options)
        assert session.created and session.info().shards == count
        results.append((train(session, range(12)), everything(session)))
    assert_equal(results[1], results[0])
    assert_equal(results[2], results[0])


def test_moving_from_two_shards_to_three_keeps_every_bit(shards, tmp_path):
    whole, two = create(shards[:1], "whole"), create(shards[:2], "two")
    train(whole, range(8))
    train(two, range(8))
    assert two.info().tables["t"].candidates > 0
    two.export(tmp_path / "two", state=True)
    gs.connect(addresses(shards)).import_file("three", tmp_path / "two")
    for shard in shards:
        shard.crash_and_restart()
    three = gs.connect(addresses(shards)).open("three")
    assert three.info().shards == 3
    assert_equal(train(three, range(8, 16)), train(whole, range(8, 16)))
    assert_equal(everything(three), everything(whole))

    gs.connect(addresses(shards)).import_file("three", tmp_path / "two", overwrite=True)
    assert_equal(everything(three), everything(two))


def test_one_huge_tensor_and_the_keys_are_spread_evenly(shards):
    params, keys = {"w": np.zeros((3000, 100))}, np.arange(30_000) * 3
    session = gs.connect(addresses(shards)).open(
        "demo", params, gs.SGD(), tables={"t": gs.Table(1)}
    )
    session.step({"t": gs.Rows(keys, np.ones((len(keys), 1)))})
    parts = [json.loads(shard.cli("show", "demo", "--json").stdout) for shard in shards]
    assert [part["parameter_count"] for part in parts] == ["100000"] * 3
    assert all(9700 < int(part["row_count"]) < 10_300 for part in parts)


def test_the_documented_placements_hold(shards):
    page = (ROOT / "docs/shards.md").read_text()
    client = gs.connect(addresses(shards))
    session = client.open("demo", {"w": np.zeros((10, 256))}, gs.SGD(), tables={"t": gs.Table(1)})
    parts = [gs.connect(shard.address) for shard in shards]
    keys = re.findall(r"^\| (\d+) \| `0x\w+` \| (\d) \|$", page, re.MULTILINE)
    assert len(keys) == 4
    for key, shard in keys:
        before = parts[int(shard)].info("demo").tables["t"].rows
        session.step({"t": gs.Rows(np.array([int(key)], "u8"), [[1]])})
        assert parts[int(shard)].info("demo").tables["t"].rows == before + 1
    rows = [
        int(json.loads(s.cli("show", "demo", "--json").stdout)["parameter_count"]) // 256
        for s in shards
    ]
    assert "shards 0, 1 and 2 hold {}, {} and {} rows".format(*rows) in " ".join(page.split())


def test_max_rows_is_shared_out(shards):
    tables = {"t": gs.Table(1, max_rows=30)}
    session = gs.connect(addresses(shards)).open("demo", None, gs.SGD(), tables=tables)
    for keys in np.arange(300).reshape(-1, 5):
        session.step({"t": gs.Rows(keys, np.ones((5, 1)))})
    assert session.info().tables["t"].rows == 30


def test_edits_and_conditional_pulls(shards):
    session, other = create(shards), create(shards)
    assert not other.created
    session.add({"late": np.arange(900)}, tables={"u": gs.Table(2)})
    assert_equal(other.step({})["late"], np.arange(900))
    session.pull()
    assert session.pull(if_newer_than=session.version) is None
    session.load({"flat": np.ones(5000), "u": gs.Rows([1, 2, 3], np.eye(3, 2))}, if_version=2)
    with pytest.raises(gs.MovedOnError):
        other.load({"flat": np.zeros(5000)}, if_version=2)
    assert_equal(other.pull(["flat"], if_newer_than=2), {"flat": np.ones(5000)})
    assert_equal(other.lookup("u", [3, 2, 1]), np.eye(3, 2)[::-1])
    session.set(lr=0.5)
    assert all(gs.connect(s.address).info("demo").groups[""][1]["lr"] == 0.5 for s in shards)


def test_workers_that_add_tensors_at_once_agree(shards):
    sessions = [create(shards) for _ in range(4)]

    def add(worker):
        for i in range(15):
            sessions[worker].add({f"{worker}.{i}": np.full(800 + i, worker)})
            sessions[worker].step({f"{worker}.{i}": np.zeros(800 + i)})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(4)))
    expected = arrays(0) | {f"{w}.{i}": np.full(800 + i, w) for w in range(4) for i in range(15)}
    for session in sessions:
        assert_equal(session.pull(), expected)


def test_tags(shards):
    session, client = create(shards), gs.connect(addresses(shards))
    train(session, range(3))
    saved = everything(session)
    assert session.checkpoint("early") == 3 and session.info().tags == ["early"]
    train(session, range(3))
    with pytest.raises(gs.NotFoundError, match="no tag"):
        client.restore("demo", "late")
    client.restore("demo", "early")
    with pytest.raises(gs.WentBackError):
        session.pull()
    assert_equal(everything(session), saved)


def test_pytorch_takes_a_list(shards):
    def model_after(servers, name):
        torch.manual_seed(0)
        model = torch.nn.Sequential(training.make_model(), torch.nn.Linear(3, 900))
        adam = torch.optim.Adam(model.parameters())
        optimizer = gs.torch.RemoteOptimizer(adam, addresses(servers), name, model=model)
        training.train(model, optimizer, range(6), after=lambda m: m[1].weight.data.mul_(0.9))
        state = optimizer.state_dict()["state"]
        optimizer.close()
        return model.state_dict(), state

    torch.testing.assert_close(
        model_after(shards, "a"), model_after(shards[:1], "b"), rtol=0, atol=0
    )


def test_the_command_line_takes_a_list(shards, tmp_path):
    def cli(*arguments):
        result = run(BIN / "gradserve", *arguments, "--server", ", ".join(addresses(shards)))
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert cli("health") == "serving\n"
    assert "shards: 3" in cli("create", "demo", "--tensor", "w=784x10", "--optimizer", "adam")
    assert "lr=0.5" in cli("set", "demo", "lr=0.5")
    assert re.search(r"demo +adam +async +1 +7840 ", cli("ls"))
    assert "demo: step 0" in cli("watch", "--count=1")
    cli("export", "demo", tmp_path / "file")
    assert load_file(tmp_path / "file")["w"].shape == (784, 10)
    cli("rm", "demo", "--yes")
    assert all("demo" not in shard.cli("ls").stdout for shard in shards)

    (tmp_path / "data").write_text(
        "".join(f"{i % 2} {i % 2 + 1}:1 {i + 3}:1\n" for i in range(200))
    )
    cli("train", tmp_path / "data", "--workers=2", "--model", tmp_path / "model")
    predicted = run(BIN / "gradserve", "predict", tmp_path / "model", tmp_path / "data")
    assert "100.00%" in predicted.stderr + predicted.stdout
