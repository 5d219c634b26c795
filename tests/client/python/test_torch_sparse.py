"""Sparse gradients, and embeddings on server tables, against plain PyTorch."""

import copy

import pytest
import torch
from support.processes import snippets
from support.training import assert_same
from torch import nn, optim

import gradserve as gs

SPARSE_OPTIMIZERS = {
    "sgd": lambda params: optim.SGD(params, lr=0.1),
    "momentum": lambda params: optim.SGD(params, lr=0.1, momentum=0.9, nesterov=True),
    "adagrad": lambda params: optim.Adagrad(params, lr=0.1, lr_decay=0.01),
    "sparse_adam": lambda params: optim.SparseAdam(list(params), lr=0.05, eps=0.01),
}


def train(model, optimizer, steps, between=lambda model: None):
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        optimizer.zero_grad()
        for _ in range(2):  # Gradients accumulate.
            output = model(torch.randint(50, (4, 3), generator=generator))
            (output - torch.randn(output.shape, generator=generator)).square().mean().backward()
        between(model)
        optimizer.step()


@pytest.mark.parametrize("make", SPARSE_OPTIMIZERS.values(), ids=SPARSE_OPTIMIZERS)
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_gradients_match_pytorch_also_when_moved_there_and_back(client, kind, make):
    plain = kind(50, 5, sparse=True)
    model = copy.deepcopy(plain)
    train(plain, make(plain.parameters()), range(90))
    local = make(model.parameters())
    train(model, local, range(30))
    remote = gs.torch.RemoteOptimizer(local, client, "demo", model=model)
    train(model, remote, range(30, 60))
    local = make(model.parameters())
    local.load_state_dict(remote.state_dict())
    remote.close()
    train(model, local, range(60, 90))
    assert_same(model, plain)


@pytest.mark.parametrize(
    ("sparse", "make", "message"),
    [(True, optim.Adam, "is sparse"), (False, SPARSE_OPTIMIZERS["sparse_adam"], "is dense")],
)
def test_a_gradient_that_pytorch_would_refuse_is_refused(client, sparse, make, message):
    model = nn.Embedding(50, 5, sparse=sparse)
    optimizer = gs.torch.RemoteOptimizer(make(model.parameters()), client, "demo", model=model)
    with pytest.raises(gs.UnsupportedError, match=message):
        train(model, optimizer, [0])


def twins(client, remote_rows, plain_rows):
    """A model on a table and a plain one that start alike, and their optimizers."""
    model = nn.Sequential(remote_rows, nn.Linear(5, 2))
    plain = nn.Sequential(plain_rows, copy.deepcopy(model[1]))
    local = optim.Adagrad(model.parameters(), lr=0.1)
    remote = gs.torch.RemoteOptimizer(local, client, "demo", model=model)
    plain_rows.weight.data.copy_(torch.from_numpy(remote.session.lookup("t", range(50))))
    return (model, remote), (plain, optim.Adagrad(plain.parameters(), lr=0.1))


def assert_twins(pair):
    (model, optimizer), (plain, _) = pair
    rows = torch.from_numpy(optimizer.session.lookup("t", range(50)))
    torch.testing.assert_close(rows, plain[0].weight.data, rtol=1e-4, atol=1e-5)
    assert_same(model[1], plain[1])


@pytest.mark.parametrize("mode", [None, "mean", "sum", "max"])
def test_a_table_trains_as_a_plain_embedding_does_with_clipping_and_a_schedule(client, mode):
    if mode is None:
        pair = twins(client, gs.torch.Embedding("t", 5), nn.Embedding(50, 5))
    else:
        bags = gs.torch.EmbeddingBag("t", 5, mode=mode), nn.EmbeddingBag(50, 5, mode=mode)
        pair = twins(client, *bags)
    for model, optimizer in pair:
        for rate in (0.1, 0.02):
            optimizer.param_groups[0]["lr"] = rate
            train(
                model, optimizer, range(20), lambda m: nn.utils.clip_grad_norm_(m.parameters(), 1)
            )
    assert_twins(pair)


def test_a_grad_scaler_unscales_the_rows_and_skips_an_overflow(client):
    pair = twins(client, gs.torch.Embedding("t", 5), nn.Embedding(50, 5))
    for model, optimizer in pair:
        scaler = torch.amp.GradScaler("cpu")
        for step in range(6):
            optimizer.zero_grad(set_to_none=step % 2 == 0)
            loss = model(torch.tensor([step, 7])).square().sum()
            scaler.scale(loss * (torch.inf if step == 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
    assert_twins(pair)


def test_prefetched_rows_are_those_after_the_step_and_need_no_trip(client, monkeypatch):
    pair = twins(client, gs.torch.Embedding("t", 5), nn.Embedding(50, 5))
    (model, optimizer), plain = pair
    train(*plain, range(10))
    train(model, optimizer, [0], lambda model: model[0].prefetch(torch.arange(50)))
    with monkeypatch.context() as patch:
        patch.setattr(optimizer.session, "lookup", None)
        train(model, optimizer, range(1, 10), lambda model: model[0].prefetch(torch.arange(50)))
    assert_twins(pair)


def test_a_restarted_script_and_a_reader_find_the_rows(client):
    def start():
        model = nn.Sequential(gs.torch.Embedding("t", 5, gs.RowAdaGrad(0.1)), nn.Linear(5, 2))
        local = optim.AdamW(model.parameters())
        return model, gs.torch.RemoteOptimizer(local, client, "demo", model=model)

    keys = torch.tensor([3, -(2**63), 2**63 - 1])
    first, optimizer = start()
    train(first, optimizer, range(10))
    expected, rows = first(keys), first[0](keys)
    optimizer.close()
    second, optimizer = start()
    assert second(keys).equal(expected)
    assert optimizer.session.info().groups["t"][0] == "rowadagrad"
    served = gs.torch.Embedding("t", 5)
    served.attach(client.open("demo", role="reader"))
    assert served(keys).equal(rows)


def test_a_frozen_table_and_evaluation_store_nothing(client):
    (model, optimizer), _ = twins(client, gs.torch.Embedding("t", 5), nn.Embedding(50, 5))
    with torch.no_grad():
        model(torch.arange(9))
    model[0].requires_grad_(False)
    train(model, optimizer, range(3))
    assert optimizer.session.info().tables["t"].rows == 0


def test_a_table_that_nothing_would_train_is_an_error(client):
    model = nn.Sequential(gs.torch.Embedding("t", 5), nn.Linear(5, 2))
    with pytest.raises(gs.Error, match="has no session"):
        model(torch.tensor([1]))
    with pytest.raises(gs.UnsupportedError, match="table"):
        gs.torch.LocalSteps(model, optim.SGD(model.parameters()), client, "demo", every=2)


def test_the_example_in_the_docs_runs(server):
    exec(snippets("docs/sparse.md", "python")[1], {"address": server.address, "gs": gs})


def headed(rows):
    """A model of frozen rows, and an optimizer of its head alone."""
    model = nn.Sequential(rows.requires_grad_(False), nn.Linear(5, 2))
    return model, optim.SGD(model[1].parameters(), lr=0.1)


@pytest.mark.parametrize("rule", [None, gs.SGD(0.1)])
def test_a_table_outside_the_optimizer_stays_as_it_is_when_unfrozen(client, rule):
    model, local = headed(gs.torch.Embedding("t", 5, rule))
    optimizer = gs.torch.RemoteOptimizer(local, client, "demo", model=model)
    train(model.requires_grad_(), optimizer, range(2))
    assert optimizer.session.info().tables["t"].rows == 0
    if rule is None:
        with pytest.raises(gs.UnsupportedError, match="from the start"):
            optimizer.add_param_group({"params": model[0].parameters()})
    else:
        optimizer.add_param_group({"params": model[0].parameters()})
        train(model, optimizer, range(2))
        assert optimizer.session.info().tables["t"].rows > 0


def test_pretrained_rows_stay_with_their_session(client):
    pretrained = client.open("pre", None, gs.SGD(), tables={"t": gs.Table(5)})
    pretrained.load({"t": gs.Rows([1], [[7] * 5])})
    model, local = headed(gs.torch.Embedding("t", 5))
    model[0].attach(client.open("pre", role="reader"))
    train(model, gs.torch.RemoteOptimizer(local, client, "demo", model=model), range(2))
    assert (model[0](torch.tensor([1])) == 7).all()


def test_clipping_a_table_by_value_is_refused(client):
    (model, optimizer), _ = twins(client, gs.torch.Embedding("t", 5), nn.Embedding(50, 5))
    with pytest.raises(gs.UnsupportedError, match="clip by norm"):
        train(model, optimizer, [0], lambda m: nn.utils.clip_grad_value_(m.parameters(), 0.01))


def test_a_compiled_model_trains_its_table(client):
    pair = twins(client, gs.torch.Embedding("t", 5), nn.Embedding(50, 5))
    train(torch.compile(pair[0][0], backend="aot_eager"), pair[0][1], range(3))
    train(*pair[1], range(3))
    assert_twins(pair)
