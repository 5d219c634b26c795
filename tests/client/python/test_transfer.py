"""Export and import, against the safetensors package."""

import json
import os
import resource
import struct

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from support.processes import BIN, run
from support.training import assert_same, make_model, train, wrap
from torch import nn

import gradserve as gs


def test_a_models_export_loads_strictly_and_scores_the_same(server, client, tmp_path):
    def make(seed):
        model = nn.Sequential(make_model(seed), nn.Linear(3, 3), nn.Linear(3, 3))
        model[2].weight = model[1].weight
        return model

    model = make(0)
    train(model, wrap(client, model), range(5))
    server.cli("export", "demo", tmp_path / "m").check_returncode()
    loaded = make(1)
    loaded.load_state_dict(safetensors.torch.load_file(tmp_path / "m"), strict=True)
    inputs = torch.randn(4, 2, 4, 4)
    assert torch.equal(loaded.eval()(inputs), model.eval()(inputs))


def test_a_session_that_is_moved_with_its_state_trains_on_the_same_bits(client, tmp_path):
    noise = np.random.default_rng(0)
    shapes = {"big": (700, 1000), "scalar": (), "empty": (0, 3), "naïve/b": (5,)}

    def draw():
        return {name: noise.standard_normal(shape) for name, shape in shapes.items()}

    groups = {"bias": gs.Group(gs.SGD(0.1, momentum=0.9), ["naïve/b"])}
    schedule = gs.Schedule(cosine_steps=9)
    first = client.open("a", draw(), gs.Adam(amsgrad=True), groups=groups, schedule=schedule)
    first.step(draw())
    first.step({"scalar": 1})
    first.set(lr=0.02)
    first.export(tmp_path / "m", state=True)
    assert "optimizer/exp_avg/big" in safetensors.numpy.load_file(tmp_path / "m")

    client.import_file("b", tmp_path / "m")
    gradients = draw()
    expected = first.step(gradients)
    np.testing.assert_equal(client.open("b").step(gradients), expected)
    client.import_file("a", tmp_path / "m", overwrite=True)
    np.testing.assert_equal(first.step(gradients), expected)


def test_a_script_joins_the_import_of_its_own_export(client, tmp_path):
    model, expected = make_model(), make_model()
    remote = wrap(client, model)
    train(model, remote, range(3))
    remote.session.export(tmp_path / "m", state=True)
    remote.close()
    client.remove("demo")
    client.import_file("demo", tmp_path / "m")
    model = make_model(seed=1)
    train(model, wrap(client, model), range(3, 6))
    train(expected, torch.optim.SGD(expected.parameters(), lr=0.1, momentum=0.9), range(6))
    assert_same(model, expected)


def test_a_new_optimizer_replaces_only_the_rules_that_train(client, tmp_path):
    controls = {"mode": gs.Sync(1), "durability": "fsync", "clip_norm": 10}
    groups = {"kept": gs.Group(gs.Assign(), ["mean"]), "bias": gs.Group(gs.Adam(), ["b"])}
    first = client.open("a", {"w": 0, "b": 0, "mean": 0}, gs.Adam(), groups=groups, **controls)
    first.export(tmp_path / "m", state=True)
    client.import_file("b", tmp_path / "m", gs.SGD(1))
    second = client.open("b", **controls)
    assert second.step({"w": 1, "b": 2, "mean": 3}) == {"w": -1, "b": -2, "mean": 3}


@pytest.mark.slow
def test_an_export_that_safetensors_would_not_read_is_refused(client, tmp_path):
    session = client.open("demo", {f"{i:0512}": 0 for i in range(35_000)}, gs.Adam())
    with pytest.raises(gs.ResourceExhaustedError, match="export without the optimizer's state"):
        session.export(tmp_path / "m", state=True)
    session.export(tmp_path / "m")
    assert len(safetensors.numpy.load_file(tmp_path / "m")) == 35_000


def test_the_packages_files_are_read_in_every_real_type(server, client, tmp_path):
    types = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.bool)
    tensors = {str(t): torch.tensor([[0, 1.5, -3]]).to(t) for t in types}
    safetensors.torch.save_file(tensors, tmp_path / "m")
    assert "names no optimizer" in server.cli("import", "demo", tmp_path / "m").stderr
    server.cli("import", "demo", tmp_path / "m", "--optimizer", "sgd", "lr=2").check_returncode()
    expected = {name: tensor.float().numpy() for name, tensor in tensors.items()}
    np.testing.assert_equal(client.open("demo", optimizer=gs.SGD(lr=2)).pull(), expected)


def file_of(data=b"\0" * 8, **changes):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes})
    return struct.pack("<Q", len(header)) + header.encode() + data


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "too short"),
        (b"PK\3\4" + b"\xff" * 99, "another format"),
        (file_of()[:20], "cut short"),
        (file_of()[:-1], 'cut short in tensor "w"'),
        (file_of(shape=[3]), "do not fit its shape"),
        (file_of(shape=[2**40, 2**40]), '"w"'),
        (file_of(shape=None), "malformed"),
        (file_of(dtype="C64"), 'type "C64"'),
        (file_of(shape=[1, 2]), r"\[1, 2\]"),
        (file_of().replace(b'"w"', b'"v"'), 'lacks "w"'),
        (file_of(struct.pack("<ff", 1, np.nan)), '"w".*nan'),
    ],
)
def test_a_bad_file_is_refused_and_changes_nothing(client, tmp_path, content, message):
    session = client.open("demo", {"w": [1, 2]}, gs.SGD())
    (tmp_path / "m").write_bytes(content)
    with pytest.raises(gs.InvalidArgumentError, match=f"(?i){message}"):
        client.import_file("demo", tmp_path / "m", overwrite=True)
    assert (list(session.pull()["w"]), session.version) == ([1, 2], 0)


def test_an_export_that_fails_leaves_the_good_file(server, client, tmp_path):
    client.open("demo", {"w": np.ones(100_000)}, gs.SGD())
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "m").write_text("good")
    result = run(
        *(BIN / "gradserve", "export", "demo", folder / "m", "--server", server.address),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        restore_signals=False,
    )
    assert result.returncode == 1, result.stderr
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("m", "good")]


def test_an_export_follows_a_link_keeps_permissions_and_spares_a_pipe(client, tmp_path):
    session = client.open("demo", {"w": [1.0]}, gs.SGD())
    file, link, pipe = (tmp_path / name for name in ("file", "link", "pipe"))
    file.touch(0o600)
    link.symlink_to(file)
    session.export(link)
    assert link.is_symlink() and file.stat().st_size > 0 and file.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    with pytest.raises(gs.InvalidArgumentError, match="not a regular file"):
        session.export(pipe)
