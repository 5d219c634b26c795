"""One Adam step from NumPy and from PyTorch, in turn with the same step from C++."""

import contextlib
import functools
import sys

import numpy as np
import torch
from timing import BIN, compare, median_time, remote_timer

import gradserve as gs

SIZES = ["1024", "65536", "1048576", "26214400", "1024x160", "65536x160"]


def measure(size, stack):
    each, tensors = map(int, f"{size}x1".split("x")[:2])
    address = stack.enter_context(gs.LocalServer()).address
    cpp = remote_timer(stack, BIN / "step_timer", address, size)

    random = np.random.default_rng(0)
    gradients = {f"layers.{i}.weight": random.standard_normal(each, "f4") for i in range(tensors)}
    session = stack.enter_context(gs.connect(address).open("numpy", gradients, gs.Adam()))
    parameters = [torch.nn.Parameter(torch.zeros(each)) for _ in gradients]
    for parameter, gradient in zip(parameters, gradients.values(), strict=True):
        parameter.grad = torch.tensor(gradient)
    optimizer = gs.torch.RemoteOptimizer(torch.optim.Adam(parameters), address, "torch")
    stack.callback(optimizer.close)

    steps = (lambda: session.step(gradients), optimizer.step)
    (base, _), *others = compare([cpp, *(functools.partial(median_time, step) for step in steps)])
    row = f"{size:>14} {base * 1e6:12.1f}"
    for _, ratio in others:
        row += f" {(ratio - 1) * base * 1e6:+14.1f} {ratio:6.2f}x"
    print(row, flush=True)


def main():
    print(f"{'parameters':>14} {'C++ (us)':>12} {'NumPy (us)':>14} {'':7} {'PyTorch (us)':>14}")
    for size in sys.argv[1:] or SIZES:
        with contextlib.ExitStack() as stack:
            measure(size, stack)


if __name__ == "__main__":
    main()
