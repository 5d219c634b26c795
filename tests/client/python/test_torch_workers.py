"""Several PyTorch workers on one session."""

import copy
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.processes import python
from support.training import loss_of, make_model, sgd, train, wrap
from torch import nn, optim

import gradserve as gs


def together(work, workers):
    with ThreadPoolExecutor(len(workers)) as pool:
        return list(pool.map(work, range(len(workers)), workers))


def assert_close(model, expected):
    for name, tensor in model.state_dict().items():
        assert (tensor - expected[name]).abs().max() <= 1e-5 * expected[name].abs().max(), name


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1))


def adam(model):
    return optim.AdamW(model.parameters(), lr=0.01)


BATCHES = torch.randn(50, 40, 7, generator=torch.Generator().manual_seed(0))


def fit(model, optimizer, rows, **options):
    for batch in BATCHES[:, rows]:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch[:, :6]), batch[:, 6:]).backward()
        optimizer.step(**options)


def train_four(client, make, bounds):
    shares = [slice(*pair) for pair in itertools.pairwise(bounds)]
    models = [mlp() for _ in shares]
    remotes = [wrap(client, model, make, mode=gs.Sync(4)) for model in models]
    weights = [share.stop - share.start for share in shares]
    together(lambda i, remote: fit(models[i], remote, shares[i], weight=weights[i]), remotes)
    return models


@pytest.mark.parametrize("make", [sgd, adam])
def test_four_unequal_batches_match_one_process_on_the_joined_batch(client, make):
    expected = mlp()
    fit(expected, make(expected), slice(40))
    for model in train_four(client, make, [0, 1, 8, 20, 40]):
        assert_close(model, expected.state_dict())


DDP_WORKER = """
import sys, torch
rank, folder = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=4)
model, batches = torch.load(f"{folder}/job", weights_only=False)
shared = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
for batch in batches[:, 10 * rank : 10 * rank + 10]:
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(shared(batch[:, :6]), batch[:, 6:]).backward()
    optimizer.step()
torch.save(model.state_dict(), f"{folder}/{rank}")
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_four_equal_batches_match_distributed_data_parallel(client, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.save((mlp(), BATCHES), tmp_path / "job")

    def run_rank(rank, _):
        with python("-c", DDP_WORKER, rank, tmp_path) as process:
            return process.wait(240)

    assert together(run_rank, range(4)) == [0] * 4
    assert_close(train_four(client, adam, range(0, 41, 10))[0], torch.load(tmp_path / "0"))


def test_replacing_every_worker_in_turn_leaves_the_rate_curve_whole(client):
    def start():
        model = make_model()
        remote = wrap(client, model, mode=gs.Sync(2))
        remote.follow(optim.lr_scheduler.CosineAnnealingLR(remote, 12))
        return model, remote

    plain = sgd(make_model())
    scheduler = optim.lr_scheduler.CosineAnnealingLR(plain, 12)
    workers = [start(), start()]
    for step in range(12):
        if step % 3 == 2:
            workers.pop(0)[1].close()
            workers.append(start())
        together(lambda i, worker: train(*worker, [i]), workers)
        info = client.info("demo")
        assert (info.step, info.groups["0"][1]["lr"]) == (step + 1, plain.param_groups[0]["lr"])
        plain.step()
        scheduler.step()


def test_an_overflow_under_grad_scaler_does_not_stall_the_round(client):
    models, expected = [mlp(), mlp()], mlp()
    remotes = [wrap(client, model, mode=gs.Sync(2)) for model in models]

    def work(index, remote):
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(models[index](torch.ones(6)).sum() * (torch.inf if index else 1)).backward()
        scaler.step(remote)
        scaler.update()
        return scaler.get_scale()

    assert together(work, remotes) == [65536, 32768]
    expected(torch.ones(6)).sum().backward()
    sgd(expected).step()
    for model in models:
        assert_close(model, expected.state_dict())


def test_buffers_are_averaged_and_get_no_momentum(client):
    models = [make_model(), make_model()]
    remotes = [wrap(client, model, mode=gs.Sync(2)) for model in models]
    for step in (0, 2):
        for index, model in enumerate(models):
            loss_of(model, step + index).backward()
        mean = (models[0][1].running_var + models[1][1].running_var) / 2
        together(lambda _, remote: remote.step(), remotes)
        torch.testing.assert_close(models[0][1].running_var, mean)


@pytest.mark.parametrize(
    ("outer", "plain_outer"),
    [
        ({}, lambda p: optim.SGD(p, lr=0.7, momentum=0.9, nesterov=True)),
        ({"outer": gs.SGD(lr=1)}, lambda p: optim.SGD(p, lr=1)),
        ({"outer": gs.Adam(lr=0.1, eps=1e-3)}, lambda p: optim.Adam(p, lr=0.1, eps=1e-3)),
    ],
    ids=["DiLoCo", "FedAvg", "FedAdam"],
)
def test_local_steps_match_the_method_written_out(client, outer, plain_outer):
    def batches(worker, steps):
        return [100 * worker + step for step in steps]

    center = make_model()
    center_optimizer = plain_outer(center.parameters())
    copies = [copy.deepcopy(center) for _ in range(2)]
    inners = [sgd(model) for model in copies]
    for interval in (range(4), range(4, 8), range(8, 10)):
        for index, model in enumerate(copies):
            model.load_state_dict(center.state_dict())
            train(model, inners[index], batches(index, interval))
        for ours, a, b in zip(*(m.parameters() for m in (center, *copies)), strict=True):
            ours.grad = (ours - (a + b) / 2).detach()
        for ours, a, b in zip(*(m.buffers() for m in (center, *copies)), strict=True):
            ours.copy_((a + b) / 2)
        center_optimizer.step()

    models = [make_model(), make_model(seed=1)]
    workers = [
        gs.torch.LocalSteps(model, sgd(model), client, "demo", every=4, mode=gs.Sync(2), **outer)
        for model in models
    ]

    def work(index, worker):
        train(models[index], worker, batches(index, range(10)))
        worker.close()

    together(work, workers)
    assert client.info("demo").step == 3
    for model in models:
        torch.testing.assert_close(model.state_dict(), center.state_dict(), rtol=1e-3, atol=1e-4)
