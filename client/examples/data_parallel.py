"""Data-parallel training of a CNN, on machines that come and go.

    torchrun --standalone --nproc-per-node 4 data_parallel.py --server 127.0.0.1:7470

Workers know nothing of each other, so one can also be started by hand at any time, with
--workers 4. Each draws its batches from the whole dataset and stops at a global step: a worker that
dies takes neither a share of the data nor of the steps with it.
"""

import argparse
import os
from pathlib import Path

import fashion_mnist
import torch

import gradserve as gs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:7470")
    parser.add_argument("--workers", type=int, default=int(os.environ.get("WORLD_SIZE", 1)))
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--data", type=Path, default=fashion_mnist.DIRECTORY)
    arguments = parser.parse_args()
    images, labels = fashion_mnist.load("train", arguments.data)
    batches = torch.Generator()
    batches.seed()  # Unlike any other worker's, and unlike this one's before a restart.

    model = fashion_mnist.make_cnn()
    optimizer = gs.torch.RemoteOptimizer(
        torch.optim.AdamW(model.parameters(), lr=5e-3),
        arguments.server,
        "data-parallel",
        model=model,
        mode=gs.Sync(workers=arguments.workers),
        schedule=gs.Schedule(warmup_steps=20, cosine_steps=arguments.steps),
    )
    while optimizer.global_step < arguments.steps:
        batch = torch.randint(len(images), (arguments.batch,), generator=batches)
        loss = torch.nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step(weight=len(batch), loss=loss)
        if optimizer.global_step % 50 == 0:
            print(f"step {optimizer.global_step:4}  loss {loss.item():.3f}", flush=True)
    optimizer.close()

    test = fashion_mnist.load("t10k", arguments.data)
    print(f"test accuracy {100 * fashion_mnist.accuracy(model, *test):.2f}%")


if __name__ == "__main__":
    main()
