"""RemoteOptimizer against the optimizer that it wraps."""

import copy
import random

import pytest
import torch
from support.training import assert_same, loss_of, make_model, sgd, train, weights, wrap
from torch import nn, optim
from torch.optim import lr_scheduler

import gradserve as gs

KINDS = [optim.SGD, optim.Adagrad, optim.RMSprop, optim.Adadelta, optim.Adam, optim.AdamW]


def random_options(kind, rng):
    def flag():
        return rng.random() < 0.5

    options = {
        "lr": 10 ** rng.uniform(-4, -2),
        "weight_decay": rng.choice([0, 10 ** rng.uniform(-4, -1)]),
        "maximize": flag(),
    }
    eps = {"eps": 10 ** rng.uniform(-10, -3)}
    momentum = rng.choice([0, rng.uniform(0.1, 0.95)])
    if kind is optim.SGD:
        shape = {"nesterov": True} if momentum and flag() else {"dampening": rng.uniform(0, 0.5)}
        return options | {"momentum": momentum} | shape
    if kind is optim.Adagrad:
        return options | eps | {"lr_decay": rng.choice([0, 0.01])}
    if kind is optim.RMSprop:
        alpha = rng.uniform(0.8, 0.999)
        return options | eps | {"alpha": alpha, "momentum": momentum, "centered": flag()}
    if kind is optim.Adadelta:
        return options | eps | {"lr": rng.uniform(0.1, 1), "rho": rng.uniform(0.8, 0.99)}
    betas = rng.choice([0.0, rng.uniform(0.5, 0.95)]), rng.uniform(0.9, 0.9999)
    return options | eps | {"betas": betas, "amsgrad": flag()}


def make_optimizer(kind, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    tensors = [nn.Parameter(torch.randn(shape)) for shape in [(37, 5), (64,), (3, 2, 3), (19,)]]
    groups = [{"params": part, **random_options(kind, rng)} for part in (tensors[:2], tensors[2:])]
    extra = {"initial_accumulator_value": rng.choice([0, 0.1])} if kind is optim.Adagrad else {}
    return tensors, kind(groups, **extra)


def take_steps(tensors, optimizer, steps):
    for step in steps:
        torch.manual_seed(step)
        for index, tensor in enumerate(tensors):
            left_out = index == 3 and (step < 60 or step % 3 == 0)
            tensor.grad = None if left_out else torch.randn_like(tensor)
        optimizer.step()


def assert_within_scale(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours - theirs).abs().max() <= 1e-5 * theirs.abs().max()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("moved", [False, True])
def test_200_steps_match_pytorch(client, kind, moved):
    for seed in range(6):
        expected, plain = make_optimizer(kind, seed)
        take_steps(expected, plain, range(200))

        tensors, local = make_optimizer(kind, seed)
        start, end = (50, 150) if moved else (0, 200)
        take_steps(tensors, local, range(start))
        remote = gs.torch.RemoteOptimizer(local, client, f"seed-{seed}")
        take_steps(tensors, remote, range(start, end))
        local.load_state_dict(remote.state_dict())
        take_steps(tensors, local, range(end, 200))

        assert_within_scale(tensors, expected)
        ours, theirs = local.state_dict(), plain.state_dict()
        assert ours["param_groups"] == theirs["param_groups"]
        assert ours["state"].keys() == theirs["state"].keys()
        for index, state in theirs["state"].items():
            assert ours["state"][index].keys() == state.keys()
            assert_within_scale([ours["state"][index][key] for key in state], state.values())


@pytest.mark.parametrize("kind", KINDS)
def test_it_loads_the_plain_optimizers_state(client, kind):
    expected, plain = make_optimizer(kind, 1)
    take_steps(expected, plain, range(20))
    tensors, local = make_optimizer(kind, 1)
    remote = gs.torch.RemoteOptimizer(local, client, "demo")
    remote.load_state_dict(plain.state_dict())
    for ours, theirs in zip(tensors, expected, strict=True):
        ours.data.copy_(theirs)
    take_steps(expected, plain, range(20, 80))
    take_steps(tensors, remote, range(20, 80))
    assert_within_scale(tensors, expected)


SCHEDULERS = {
    "step": lambda o: lr_scheduler.StepLR(o, 4, 0.5),
    "one_cycle": lambda o: lr_scheduler.OneCycleLR(o, 0.05, 21),
    "sequential": lambda o: lr_scheduler.SequentialLR(
        o, [lr_scheduler.LinearLR(o, 0.1, 1, 5), lr_scheduler.CosineAnnealingLR(o, 15)], [5]
    ),
    "chained": lambda o: lr_scheduler.ChainedScheduler(
        [lr_scheduler.ExponentialLR(o, 0.9), lr_scheduler.LambdaLR(o, lambda t: 1 / (1 + t))]
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("schedule", SCHEDULERS.values(), ids=SCHEDULERS)
@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW])
@pytest.mark.parametrize("use", ["before", "after", "followed_across_a_restart"])
def test_schedulers_match_pytorch(client, schedule, kind, use):
    expected, model = make_model(), make_model()
    plain, local = (kind(each.parameters(), lr=0.01) for each in (expected, model))
    train(expected, plain, range(20), schedule(plain))

    scheduler = schedule(local) if use == "before" else None
    remote = wrap(client, model, lambda _: local)
    scheduler = scheduler or schedule(remote)
    train(model, remote, range(9), scheduler)
    if use == "followed_across_a_restart":
        remote.close()
        model = make_model(seed=5)
        remote = wrap(client, model, lambda m: kind(m.parameters(), lr=0.01))
        remote.follow(scheduler := schedule(remote))
    train(model, remote, range(9, 20), scheduler)
    assert_same(model, expected)


def clamp(model):
    for parameter in model.parameters():
        parameter.data.clamp_(-0.2, 0.2)


def freeze_then_thaw(model):
    model[0].weight.requires_grad = model[1].num_batches_tracked.item() > 3
    model[0].weight.data.mul_(0.99 if model[0].weight.requires_grad else 1)


def to_channels_last(model):
    model.to(memory_format=torch.channels_last)


def reinitialize(model):
    if model[1].num_batches_tracked == 4:
        model.load_state_dict(
            weights(make_model(seed=9)) | {"1.num_batches_tracked": torch.tensor(9)}
        )


def make_strided(model):
    weight = model[4].weight
    weight.data = weight.data.repeat_interleave(2, dim=1)[:, ::2]


@pytest.mark.parametrize(
    "change", [clamp, freeze_then_thaw, to_channels_last, reinitialize, make_strided]
)
@pytest.mark.parametrize("from_the_start", [False, True])
def test_changes_to_the_model_match_pytorch(client, change, from_the_start):
    expected, model = make_model(), make_model()
    if from_the_start:
        change(expected), change(model)
    train(expected, sgd(expected), range(10), after=change)
    train(model, wrap(client, model), range(10), after=change)
    assert_same(model, expected)


def test_a_closure_and_hooks(client):
    expected, model = make_model(), make_model()
    train(expected, sgd(expected), range(1))
    local, calls = sgd(model), []
    local.register_step_post_hook(lambda *_: calls.append("wrapped"))
    remote = wrap(client, model, lambda _: local)
    remote.register_step_pre_hook(lambda *_: calls.append("wrapper"))
    with torch.no_grad():
        assert remote.step(lambda: loss_of(model, 0).backward() or 7, loss=torch.tensor(0.5)) == 7
    assert_same(model, expected)
    assert calls == ["wrapper", "wrapped"]
    assert client.info("demo").loss == 0.5


def test_tied_weights_are_one_tensor(client):
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    model[1].weight = model[0].weight
    expected = copy.deepcopy(model)
    for each, optimizer in [(expected, sgd(expected)), (model, wrap(client, model))]:
        each(torch.ones(3)).sum().backward()
        optimizer.step()
    assert_same(model, expected)
    assert list(client.info("demo").tensors) == ["0.weight"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_steps_add_up_in_the_master(client, dtype):
    weight = nn.Parameter(torch.tensor([1.0, 2.0], dtype=dtype))
    remote = gs.torch.RemoteOptimizer(optim.SGD([weight], lr=2**-14), client, "demo")
    for _ in range(256):  # Each step alone rounds to nothing.
        weight.grad = torch.ones_like(weight)
        remote.step()
        weight.data.clamp_(min=0, max=1.5)
        weight.data[1] += 0.25
    assert weight[0].item() == 1 - 2**-6
    assert weight.dtype == dtype


def test_grad_scaler_unscales_and_skips_an_overflow(client):
    expected, model = make_model(), make_model()
    for each, optimizer in [(expected, sgd(expected)), (model, wrap(client, model))]:
        scaler = torch.amp.GradScaler("cpu")
        for step in range(5):
            optimizer.zero_grad()
            scaler.scale(loss_of(each, step) * (torch.inf if step == 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
    assert_same(model, expected)
    assert optimizer.global_step == 4


@pytest.mark.parametrize("with_model", [False, True])
def test_add_param_group_extends_the_session_and_survives_a_restart(client, with_model):
    def start(model, remote):
        optimizer = optim.Adam(model[4].parameters(), lr=0.01)
        if not remote:
            return optimizer
        return gs.torch.RemoteOptimizer(optimizer, client, "s", model=model if with_model else None)

    def extend(model, optimizer):
        optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.02})

    expected, model = make_model(), make_model()
    for each, optimizer in [(expected, start(expected, False)), (model, start(model, True))]:
        train(each, optimizer, range(3))
        extend(each, optimizer)
        train(each, optimizer, range(3, 6))
    assert_same(model, expected)

    optimizer.close()
    restarted = make_model(seed=3)
    extend(restarted, start(restarted, True))
    assert restarted[0].weight.equal(model[0].weight)


def test_autograd_notices_a_step_between_forward_and_backward(client):
    model = make_model()
    remote = wrap(client, model)
    stale = loss_of(model, 0)
    train(model, remote, range(1))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


class Custom(optim.Adam):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: optim.NAdam(m.parameters()), "NAdam"),
        (lambda m: Custom(m.parameters()), "Custom"),
        (lambda m: optim.Adam(m.parameters(), differentiable=True), "differentiable"),
        (lambda m: optim.Adam(m.double().parameters()), "'0.weight' is torch.float64"),
        (lambda m: optim.Adam(m.parameters(), eps=0), "eps is 0"),
    ],
)
def test_what_it_cannot_reproduce_is_refused_by_name(client, make, message):
    model = make_model()
    optimizer = make(model)
    with pytest.raises(gs.Error, match=message):
        wrap(client, model, lambda _: optimizer)
    assert client.sessions() == []


def test_a_bad_gradient_is_refused_by_name_and_training_goes_on(client):
    expected, model = make_model(), make_model()
    remote = wrap(client, model)
    for parameter, gradient, message in [
        (model[4].bias, torch.full((3,), torch.nan), '"4.bias" holds nan'),
        (model[4].weight, torch.ones(3, 16).to_sparse(), "'4.weight' is sparse"),  # Not by rows.
    ]:
        parameter.grad = gradient
        with pytest.raises(gs.Error, match=message):
            remote.step()
    train(model, remote, range(3))
    train(expected, sgd(expected), range(3))
    assert_same(model, expected)


def test_momentum_that_returns_from_zero_is_refused(client):
    model = make_model()
    remote = wrap(client, model)
    with pytest.raises(gs.UnsupportedError, match="rises from 0"):
        for step, momentum in enumerate([0.9, 0, 0.9]):
            remote.param_groups[0]["momentum"] = momentum
            train(model, remote, [step])


def test_accelerate_trains_with_no_other_change(client, tmp_path):
    from accelerate import Accelerator

    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(64, 2, 4, 4), torch.randint(3, (64,)))
    models = make_model(), make_model()
    for model, remote in zip(models, [False, True], strict=True):
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
        optimizer = optim.AdamW(model.parameters(), lr=0.01)
        if remote:
            optimizer = gs.torch.RemoteOptimizer(optimizer, client.address, "demo", model=model)
        scheduler = lr_scheduler.CosineAnnealingLR(optimizer, 12)
        loader = torch.utils.data.DataLoader(data, batch_size=8, num_workers=2)
        model, optimizer, loader, scheduler = accelerator.prepare(
            model, optimizer, loader, scheduler
        )
        for _ in range(3):
            for inputs, labels in loader:
                with accelerator.accumulate(model):
                    accelerator.backward(nn.functional.cross_entropy(model(inputs), labels))
                    optimizer.step()
                    scheduler.step()
                    optimizer.zero_grad()
            accelerator.save_state(tmp_path)
            accelerator.load_state(tmp_path)
    assert_same(*models)
    assert client.info("demo").step == 12
