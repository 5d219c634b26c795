"""What a script does to its model or its schedule, behind the optimizer's back."""

import pytest
import torch
from support.training import assert_same, make_model, sgd, train, weights, wrap
from torch import optim
from torch.optim import lr_scheduler

import gradserve as gs


def trained(client, steps=5):
    model = make_model()
    remote = wrap(client, model)
    train(model, remote, range(steps))
    return model, remote


def test_a_restarted_script_that_edits_before_every_step_still_trains(client):
    trained(client)[1].close()
    model = make_model()
    remote = wrap(client, model)
    for step in range(4):
        model[4].weight.data.mul_(0.9)
        train(model, remote, [step])
    assert remote.global_step == 8  # Only the first edit is taken for resume code.


def test_weights_that_were_loaded_before_wrapping_go_with_newer_state(client):
    trained(client, 2)[1].close()
    expected = make_model()
    plain = sgd(expected)
    train(expected, plain, range(6))
    model = make_model(seed=1)
    model.load_state_dict(weights(expected))
    remote = wrap(client, model)
    remote.load_state_dict(plain.state_dict(), step=6)
    train(model, remote, range(6, 9))
    train(expected, plain, range(6, 9))
    assert_same(model, expected)


def test_an_edit_after_the_last_step_is_uploaded_on_closing(client):
    model, remote = trained(client)
    model[4].bias.data.fill_(7)
    remote.close()
    assert list(client.open("demo").pull()["4.bias"]) == [7] * 3


def test_a_frozen_weight_that_is_averaged_through_data_reaches_the_server(client):
    model = make_model()
    model[4].requires_grad_(False)
    remote = wrap(client, model)
    train(model, remote, range(6), after=lambda m: m[4].bias.data.add_(1))
    train(model, remote, [6])
    assert list(remote.session.pull()["4.bias"]) == model[4].bias.tolist()
    assert model[4].bias.min() > 5


def test_a_parameter_that_changes_its_shape_is_refused(client):
    model, remote = trained(client)
    model[4].bias.data = torch.zeros(2)
    with pytest.raises(gs.UnsupportedError, match=r"'4\.bias' has changed its shape"):
        remote.step()


def test_wrapping_a_model_again_takes_over_from_the_first_wrapper(client):
    model, _ = trained(client)
    again = wrap(client, model)
    train(model, again, [5])
    assert again.global_step == 6


def test_a_compiled_model_joins_the_plain_ones_session(client):
    model, remote = trained(client)
    remote.close()
    restarted = make_model(seed=1)
    wrap(client, torch.compile(restarted))
    assert_same(restarted, model)


def test_a_fresh_scheduler_is_noticed_beside_loaded_optimizer_state(client):
    model = make_model()
    remote = wrap(client, model)
    train(model, remote, range(5), lr_scheduler.CosineAnnealingLR(remote, 10))
    saved = remote.state_dict()
    remote.close()
    remote = wrap(client, model)
    scheduler = lr_scheduler.CosineAnnealingLR(remote, 10)
    remote.load_state_dict(saved)
    with pytest.raises(gs.Error, match="follow"):
        train(model, remote, [5], scheduler)


def test_what_a_followed_scheduler_could_not_repeat_is_refused(client):
    model, remote = trained(client, 0)
    with pytest.raises(gs.InvalidArgumentError, match="LRScheduler"):
        remote.follow(object())
    remote.follow(lr_scheduler.ExponentialLR(remote, 0.9))
    with pytest.raises(gs.InvalidArgumentError, match="ChainedScheduler"):
        remote.follow(lr_scheduler.ConstantLR(remote, 1))
    train(model, remote, range(2))
    remote.param_groups[0]["lr"] /= 2
    with pytest.raises(gs.UnsupportedError, match="something other than the followed scheduler"):
        train(model, remote, [2])


def test_a_group_that_is_added_again_must_have_its_old_settings(client):
    def start(lr):
        model = make_model()
        remote = wrap(client, model, lambda m: optim.SGD(m[0].parameters(), lr=0.1))
        try:
            remote.add_param_group({"params": model[4].parameters(), "lr": lr})
        finally:
            remote.close()

    start(0.5)
    start(0.5)
    with pytest.raises(gs.MismatchError, match=r"lr of group \"1\" is 0\.25"):
        start(0.25)


@pytest.mark.parametrize("named", [True, False])
def test_a_group_that_is_refused_is_left_as_it_was(client, named):
    model = make_model()
    plain = optim.SGD(model[0].parameters(), lr=0.1)
    remote = gs.torch.RemoteOptimizer(plain, client, "demo", model=model if named else None)
    before = model[4].weight.clone()
    with pytest.raises(gs.InvalidArgumentError, match="lr is -1"):
        remote.add_param_group({"params": model[4].parameters(), "lr": -1})
    with pytest.raises(gs.UnsupportedError, match="float64"):
        remote.add_param_group({"params": torch.zeros(1, dtype=torch.float64, requires_grad=True)})
    train(model, remote, range(2))
    assert model[4].weight.equal(before)
    remote.add_param_group({"params": model[4].parameters(), "lr": 0.5})
    train(model, remote, [2])
    torch.testing.assert_close(model[4].weight, before - 0.5 * model[4].weight.grad)


def test_maximizing_leaves_the_buffers_their_sign(client):
    model, remote = trained(client)
    remote.session.set(maximize=True)
    train(model, remote, [5])
    assert model[1].running_var.min() > 0


def test_an_option_that_pytorch_lacks_outlasts_a_restart(client):
    model = make_model()
    for step in range(2):
        remote = wrap(client, model, lambda m: optim.RMSprop(m.parameters()))
        train(model, remote, [step])
        assert remote.session.info().groups["0"][1]["eps_in_sqrt"] == step
        remote.session.set(eps_in_sqrt=True)
