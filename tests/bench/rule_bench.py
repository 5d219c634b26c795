"""Each kernel on one core, against the fastest form of the same rule in PyTorch."""

import contextlib
import functools

import torch
from timing import BIN, compare, median_time, remote_timer
from torch import optim

RULES = {
    "sgd {}": (optim.SGD, {}),
    "sgd { momentum: 0.9 }": (optim.SGD, {"momentum": 0.9}),
    "adagrad {}": (optim.Adagrad, {}),
    "rmsprop {}": (optim.RMSprop, {}),
    "adadelta {}": (optim.Adadelta, {}),
    "adam {}": (optim.Adam, {}),
    "adamw {}": (optim.AdamW, {}),
}
SIZES = [1 << 14, 1 << 16, 1 << 20, 25 << 20]


def torch_timers(kind, options, size):
    for form in ({"foreach": False}, {"foreach": True}, {"fused": True}):
        weights = torch.ones(size, requires_grad=True)
        weights.grad = torch.randn(size)
        with contextlib.suppress(TypeError):  # It has no fused form.
            yield functools.partial(median_time, kind([weights], **options, **form).step, 0.03)


def main():
    torch.set_num_threads(1)
    print(f"{'PyTorch / ours':24}", *(f"{size:>11,}" for size in SIZES))
    for rule, (kind, options) in RULES.items():
        print(f"{rule:24}", end="")
        for size in SIZES:
            with contextlib.ExitStack() as stack:
                ours = remote_timer(stack, BIN / "kernel_bench", rule, size)
                _, *theirs = compare([ours, *torch_timers(kind, options, size)], rounds=3)
            print(f" {min(ratio for _, ratio in theirs):10.2f}x", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
