"""Small models, and the steps that the adapter's tests take with them."""

import copy

import torch
from torch import nn

import gradserve as gs


def make_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(16, 3)
    )


def loss_of(model, step):
    generator = torch.Generator().manual_seed(step)
    dtype = next(model.parameters()).dtype
    inputs = torch.randn(8, 2, 4, 4, generator=generator).to(dtype)
    return nn.functional.cross_entropy(model(inputs), torch.randint(3, (8,), generator=generator))


def train(model, optimizer, steps, scheduler=None, after=None):
    for step in steps:
        optimizer.zero_grad()
        loss_of(model, step).backward()
        optimizer.step()
        if scheduler is not None:
            scheduler.step()
        if after is not None:
            after(model)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def wrap(client, model, make=sgd, **options):
    return gs.torch.RemoteOptimizer(make(model), client, "demo", model=model, **options)


def weights(model):
    return copy.deepcopy(model.state_dict())


def assert_same(model, expected):
    expected = expected if isinstance(expected, dict) else expected.state_dict()
    torch.testing.assert_close(model.state_dict(), expected, rtol=1e-4, atol=1e-5)
