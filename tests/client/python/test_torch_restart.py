"""A script that is stopped and started again, or run twice, must not go wrong in silence."""

import copy

import pytest
import torch
from support.training import assert_same, make_model, sgd, train, weights, wrap
from torch import nn, optim
from torch.optim import lr_scheduler

import gradserve as gs


def adam(model):
    return optim.Adam(model.parameters(), lr=0.01)


def reference(steps, make=sgd):
    model = make_model()
    train(model, make(model), steps)
    return model


def first_run(client, make=sgd, **options):
    """Trains ten steps, and returns a checkpoint from the fourth."""
    model = make_model()
    remote = wrap(client, model, make, **options)
    train(model, remote, range(4))
    checkpoint = weights(model), remote.state_dict()
    train(model, remote, range(4, 10))
    remote.close()
    return checkpoint


def test_a_worker_that_joins_takes_weights_and_buffers_and_says_so(client, caplog):
    first_run(client)
    model = make_model(seed=1)
    remote = wrap(client, model)
    assert_same(model, reference(range(10)))
    assert remote.global_step == 10
    assert "joined session 'demo' at step 10" in caplog.text
    assert client.info("demo").tensors.keys() == model.state_dict().keys()
    train(model, remote, range(10, 15))
    assert_same(model, reference(range(15)))


def test_unusual_buffers_come_back(client):
    def make():
        model = nn.Linear(1, 1)
        model.register_buffer("mask", torch.tensor([0, -torch.inf, torch.finfo().min]))
        model.register_buffer("lowest", torch.tensor([torch.inf, torch.inf]))
        model.register_buffer("flags", torch.zeros(2, dtype=torch.bool))
        model.register_buffer("phase", torch.zeros(1, dtype=torch.complex64))
        return model

    model = make()
    remote = wrap(client, model)
    model.lowest = torch.tensor([2, -torch.inf])
    model.flags[1], model.phase[0] = True, 1j
    remote.step()
    remote.close()
    restarted = make()
    wrap(client, restarted)
    torch.testing.assert_close(restarted.state_dict(), model.state_dict(), rtol=0, atol=0)

    model.register_buffer("seeds", torch.tensor([2**31 - 1]))
    with pytest.raises(gs.UnsupportedError, match="'seeds' holds integers"):
        wrap(client, model)


@pytest.mark.parametrize("make", [sgd, adam])
@pytest.mark.parametrize("order", ["model first", "optimizer first", "model only", "unwrapped"])
def test_an_older_checkpoint_does_not_rewind_the_job(client, caplog, make, order):
    saved_weights, saved_state = first_run(client, make)
    model = make_model(seed=1)
    local = make(model)
    if order == "unwrapped":
        model.load_state_dict(saved_weights)
        local.load_state_dict(saved_state)
    remote = wrap(client, model, lambda _: local)
    if order in ("model first", "model only"):
        model.load_state_dict(saved_weights)
    if order.endswith("first"):
        remote.load_state_dict(saved_state)
    if order == "optimizer first":
        model.load_state_dict(saved_weights)
    while remote.global_step < 15:
        train(model, remote, [remote.global_step])
    assert_same(model, reference(range(15), make))
    assert "force=True" in caplog.text or "optimizer.upload()" in caplog.text


@pytest.mark.parametrize("make", [sgd, adam])
@pytest.mark.parametrize("how", ["forced", "on a new session"])
@pytest.mark.parametrize("model_first", [False, True])
def test_a_checkpoint_is_taken_when_forced_or_newer(client, make, how, model_first):
    saved_weights, saved_state = first_run(client, make)
    model = make_model(seed=1)
    remote = wrap(client, model, make, if_exists="join" if how == "forced" else "replace")
    if model_first:
        model.load_state_dict(saved_weights)
    remote.load_state_dict(saved_state, force=how == "forced")
    model.load_state_dict(saved_weights)
    assert remote.global_step == 4
    train(model, remote, range(20, 25))
    assert_same(model, reference([*range(4), *range(20, 25)], make))


def test_a_restart_between_a_checkpoints_two_halves_still_loads_it(client):
    saved_weights, saved_state = first_run(client)
    interrupted = wrap(client, make_model(seed=1), if_exists="replace")
    interrupted.load_state_dict(saved_state)
    interrupted.close()
    model = make_model(seed=2)
    remote = wrap(client, model)
    remote.load_state_dict(saved_state)
    model.load_state_dict(saved_weights)
    train(model, remote, range(4, 8))
    assert_same(model, reference(range(8)))


def test_saving_and_loading_at_once_does_not_excuse_older_weights(client):
    saved_weights, _ = first_run(client)
    model = make_model(seed=1)
    remote = wrap(client, model)
    remote.load_state_dict(remote.state_dict())
    model.load_state_dict(saved_weights)
    train(model, remote, [99])
    assert_same(model, reference(range(10)))


def test_a_scheduler_that_lags_never_sets_the_rate(client):
    model = make_model()
    remote = wrap(client, model)
    train(model, remote, range(5), lr_scheduler.ExponentialLR(remote, 0.5))
    remote.close()
    before = client.info("demo")

    local = sgd(model)
    scheduler = lr_scheduler.ExponentialLR(local, 0.5)
    remote = wrap(client, model, lambda _: local)
    with pytest.raises(gs.Error, match=r"optimizer\.follow\(scheduler\)"):
        train(model, remote, range(1), scheduler)
    assert (client.info("demo").groups, client.info("demo").step) == (before.groups, 5)


def test_a_followed_scheduler_keeps_to_the_global_step(client):
    workers = []
    for _ in range(2):
        model = make_model()
        remote = wrap(client, model, mode=gs.Async())
        scheduler = lr_scheduler.ExponentialLR(remote, 0.5)
        remote.follow(scheduler, every=3)
        workers.append((model, remote, scheduler))
    for step in range(12):
        model, remote, scheduler = workers[step // 2 % 2]
        remote.pull()
        train(model, remote, [step], scheduler)
        assert client.info("demo").groups["0"][1]["lr"] == 0.1 * 0.5 ** (step // 3)


def test_a_rate_set_on_the_server_lasts(server, client, caplog):
    model = make_model()
    remote = wrap(client, model)
    server.cli("set", "demo", "lr=0.003").check_returncode()
    train(model, remote, range(2))
    remote.close()
    remote = wrap(client, model)
    train(model, remote, range(2))
    assert client.info("demo").groups["0"][1]["lr"] == remote.param_groups[0]["lr"] == 0.003

    remote.param_groups[0]["lr"] = 0.5
    train(model, remote, range(1))
    assert "compute them from optimizer.global_step" in caplog.text


def test_other_settings_or_another_model_are_refused(client):
    first_run(client)
    with pytest.raises(gs.MismatchError, match=r"lr of group \"0\" is 0\.5, but the session has"):
        wrap(client, make_model(), lambda m: optim.SGD(m.parameters(), lr=0.5, momentum=0.9))
    wider = make_model()
    wider[4] = nn.Linear(16, 5)
    with pytest.raises(gs.MismatchError, match=r'"4\.weight" has shape \[5, 16\]'):
        wrap(client, wider)


def test_with_no_mode_a_second_worker_may_read_but_not_push(client):
    first, second = make_model(), make_model()
    one, two = wrap(client, first), wrap(client, second)
    train(first, one, range(2))
    two.pull()
    assert_same(second, first)
    with pytest.raises(gs.InUseError, match=r"give all of them a mode: Sync, Stale or Async"):
        train(second, two, range(1))
    one.close()
    train(second, two, range(1))
    two.close()
    assert wrap(client, first, mode=gs.Async()).session.info().mode == gs.Async()


def test_among_several_workers_an_edit_is_refused_until_it_is_uploaded(client):
    model = make_model()
    remote = wrap(client, model, mode=gs.Async())
    train(model, remote, range(1))
    model[4].bias.data.fill_(7)
    with pytest.raises(gs.UnsupportedError, match=r"'4\.bias' was edited"):
        remote.step()
    remote.upload()
    assert list(remote.session.pull()["4.bias"]) == [7] * 3
    train(model, remote, range(1))


def test_an_edit_to_a_frozen_weight_is_not_lost_when_it_thaws(client):
    model = make_model()
    model[4].bias.requires_grad = False
    remote = wrap(client, model)
    train(model, remote, range(1))
    model[4].bias.data.fill_(7)
    model[4].bias.requires_grad = True
    train(model, remote, range(1))
    assert model[4].bias.min() > 6


def test_two_optimizers_may_share_a_model(client):
    def run(model, steps, remote):
        optimizers = [sgd(model[0]), sgd(model[4])]
        if remote:
            optimizers = [
                gs.torch.RemoteOptimizer(each, client, f"part-{index}", model=model)
                for index, each in enumerate(optimizers)
            ]
        for step in steps:
            model.zero_grad()
            train(model, optimizers[0], [step], after=lambda _: optimizers[1].step())
        return optimizers

    expected, model = make_model(), make_model()
    run(expected, range(4), remote=False)
    for optimizer in run(model, range(4), remote=True):
        optimizer.close()
    restarted = make_model(seed=4)
    run(restarted, [], remote=True)
    assert_same(restarted, expected)


def test_it_cannot_be_copied(client):
    with pytest.raises(gs.UnsupportedError, match="state_dict"):
        copy.deepcopy(wrap(client, make_model()))


def test_after_a_restore_the_model_and_its_scheduler_go_back_too(client, caplog):
    def start(optimizer):
        return lr_scheduler.ExponentialLR(optimizer, 0.8)

    model, expected = make_model(), make_model()
    remote = wrap(client, model)
    remote.follow(start(remote))
    train(model, remote, range(3))
    remote.session.checkpoint("good")
    train(model, remote, range(90, 95))
    client.restore("demo", "good")
    train(model, remote, [99])
    assert remote.global_step == 3 and "gone back to step 3" in caplog.text
    train(model, remote, range(3, 6))
    plain = sgd(expected)
    train(expected, plain, range(6), start(plain))
    assert_same(model, expected)
