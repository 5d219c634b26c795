"""Steps in fewer bytes."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal
from safetensors.numpy import load_file
from support import training
from support.processes import addresses

import gradserve as gs

RANDOM = np.random.default_rng(0)
W, G = RANDOM.standard_normal((2, 300_001), "f4")


def rounded(values):
    return torch.tensor(values).bfloat16().float().numpy()


def test_bfloat16_rounds_a_step_both_ways_and_nothing_else(client, tmp_path):
    tables = {"t": gs.Table(3)}
    session = client.open("demo", {"w": W}, gs.SGD(lr=0.3), tables=tables, wire="bfloat16")
    rows = G[:6].reshape(2, 3)
    reply = session.step({"w": G, "t": gs.Rows([1, 2], rows)}, lookup={"t": [1, 2]})
    exact, exact_rows = W - np.float32(0.3) * rounded(G), -np.float32(0.3) * rounded(rows)
    assert_equal(reply, {"w": rounded(exact), "t": rounded(exact_rows)})
    assert_equal(session.pull()["w"], exact)
    assert_equal(session.lookup("t", [1, 2]), exact_rows)
    session.export(tmp_path / "file")
    assert_equal(load_file(tmp_path / "file")["w"], exact)
    assert_equal(client.open("demo").step({})["w"], exact)


@pytest.mark.parametrize("count", [1, 3])
def test_int8_sends_in_time_what_it_rounds_away(shards, count):
    gradient = np.where(np.arange(len(G)) % 64 == 0, 1, G * 1e-3).astype("f4")
    client = gs.connect(addresses(shards[:count]))
    session = client.open("demo", {"w": 0 * W}, gs.SGD(lr=1), wire="int8")
    session.step({"w": gradient})
    assert np.mean(session.pull()["w"] == 0) > 0.9
    for step in range(49):
        if step == 20:
            shards[0].crash_and_restart()
        reply = session.step({"w": gradient})
    assert_allclose(session.pull()["w"], -50 * gradient, atol=1 / 250, rtol=0)
    assert_equal(reply["w"], rounded(session.pull()["w"]))


@pytest.mark.parametrize("wire", ["bfloat16", "int8"])
def test_a_refused_push_leaves_no_trace(client, wire):
    clean, troubled = (client.open(name, {"w": W}, gs.SGD(), wire=wire) for name in "ab")
    for bad in (np.nan, -np.inf, 1e20):
        with pytest.raises(gs.BadValueError, match='gradient "w"'):
            troubled.step({"w": np.r_[G[1:], bad]})
        with pytest.raises(gs.InvalidArgumentError, match="weight"):
            troubled.step({"w": 1e9 * G}, weight=-1)
        clean.step({"w": G})
        troubled.step({"w": G})
    assert_equal(troubled.pull(), clean.pull())


@pytest.mark.parametrize("wire", ["bfloat16", "int8"])
def test_buffers_stay_exact_in_pytorch(client, wire):
    model = training.make_model()
    model[1].num_batches_tracked += 12_345
    optimizer = training.wrap(client, model, wire=wire)
    for step in range(3):
        optimizer.zero_grad()
        training.loss_of(model, step).backward()
        buffers = [buffer.clone() for buffer in model.buffers()]
        optimizer.step()
        assert all(a.equal(b) for a, b in zip(model.buffers(), buffers, strict=True))
    held = optimizer.session.pull()["4.weight"]
    assert_equal(model[4].weight.detach().numpy(), rounded(held))
    optimizer.pull()
    assert_equal(model[4].weight.detach().numpy(), held)


def test_a_stock_client_can_pack(stock):
    stock.create(w=[5])
    stream = stock.stream()
    packing = [
        {"encoding": "ENCODING_BFLOAT16", "count": 2},
        {"encoding": "ENCODING_INT8", "count": 3},
    ]
    data = bytes([0x80, 0x3F, 0x00, 0xC0]) + np.float32(0.5).tobytes() + bytes([1, 0xFF, 127])
    request = {
        "step": {"session": "demo", "tensor_ids": [0]},
        "total_bytes": 20,
        "packing": packing,
    }
    stream.send(**request, data=data[:-1])
    assert "expected 11 as its packing says" in stream.receive()[0].error.message
    stream.send(**request, data=data)
    assert stream.receive()[1].tolist() == [-1, 2, -0.5, 0.5, -63.5]


def test_an_unknown_wire_is_refused(client):
    with pytest.raises(gs.InvalidArgumentError, match="bfloat16"):
        client.open("demo", {"w": W}, gs.SGD(), wire="float16")


def test_what_int8_owes_after_a_spike_is_clipped_too(shards):
    client = gs.connect(addresses(shards))
    session = client.open("demo", {"w": 0 * W}, gs.SGD(lr=1), wire="int8", clip_norm=1)
    for scale in (1e4, 1e-3, 1e-3):
        before = session.pull()["w"]
        session.step({"w": scale * G})
        assert np.linalg.norm(session.pull()["w"] - before) < 1.01


def test_an_edit_keeps_the_precision_of_what_it_leaves_alone(client):
    weights = torch.nn.Parameter(torch.ones(2))
    optimizer = gs.torch.RemoteOptimizer(
        torch.optim.SGD([weights], 1e-3), client, "demo", wire="bfloat16"
    )
    for step in range(100):
        weights.grad = torch.ones(2)
        optimizer.step()
        weights.data[1] = step
    optimizer.pull()
    assert weights[0].item() == pytest.approx(0.9, abs=1e-4)
