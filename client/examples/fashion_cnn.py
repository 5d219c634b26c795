"""Trains a CNN on Fashion-MNIST through a server. With --server, a second run carries on."""

import argparse
from pathlib import Path

import fashion_mnist
import torch

import gradserve as gs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", help="HOST:PORT (default: a private server)")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--data", type=Path, default=fashion_mnist.DIRECTORY)
    arguments = parser.parse_args()
    address = arguments.server or gs.LocalServer().address
    images, labels = fashion_mnist.load("train", arguments.data)

    model = fashion_mnist.make_cnn()
    optimizer = gs.torch.RemoteOptimizer(
        torch.optim.AdamW(model.parameters()), address, "fashion-cnn", model=model
    )
    optimizer.follow(torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, arguments.steps + 1))

    while optimizer.global_step < arguments.steps:
        batch = torch.randint(len(images), (64,))
        loss = torch.nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step(loss=loss)
        if optimizer.global_step % 100 == 0:
            print(f"step {optimizer.global_step:4}  loss {loss.item():.3f}", flush=True)

    test = fashion_mnist.load("t10k", arguments.data)
    print(f"test accuracy {100 * fashion_mnist.accuracy(model, *test):.2f}%")


if __name__ == "__main__":
    main()
