"""PyTorch's own tools that reach into an optimizer."""

import pytest
import torch
from support.training import assert_same, loss_of, make_model, sgd, train, wrap
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.optim import lr_scheduler

import gradserve as gs


def test_a_distributed_checkpoint_takes_no_step(client):
    model, plain = make_model(), make_model()
    for each, optimizer in [(model, wrap(client, model)), (plain, sgd(plain))]:
        train(each, optimizer, range(3))
        optimizer.zero_grad()
        get_optimizer_state_dict(each, optimizer)
        train(each, optimizer, range(3, 6))
    assert_same(model, plain)


@pytest.mark.parametrize("chained", [False, True])
def test_a_cyclic_schedule_can_be_followed(client, chained):
    def cyclic(optimizer):
        scheduler = lr_scheduler.CyclicLR(optimizer, 0.01, 0.1, step_size_up=2)
        return lr_scheduler.ChainedScheduler([scheduler]) if chained else scheduler

    model, plain = make_model(), make_model()
    remote, local = wrap(client, model), sgd(plain)
    remote.follow(cyclic(remote))
    train(model, remote, range(6))
    train(plain, local, range(6), cyclic(local))
    assert_same(model, plain)


def test_a_step_that_fails_leaves_no_scale_behind(client):
    model, plain = make_model(), make_model()
    optimizer, scaler = wrap(client, model, mode=gs.Sync(1)), torch.amp.GradScaler("cpu")
    scaler.scale(loss_of(model, 0)).backward()
    with pytest.raises(gs.InvalidArgumentError):
        scaler.step(optimizer, weight=-1)
    scaler.update()
    optimizer.zero_grad()
    scaler.scale(loss_of(model, 0)).backward()
    scaler.step(optimizer)
    train(plain, sgd(plain), [0])
    torch.testing.assert_close([*model.parameters()], [*plain.parameters()])
