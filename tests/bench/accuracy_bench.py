"""Fashion-MNIST accuracy for each wire. The same seeds give the same weights and batches."""

import statistics
import sys
from pathlib import Path

import torch
from torch import nn

import gradserve as gs

sys.path.append(str(Path(__file__).parents[2] / "client/examples"))
import fashion_mnist

SEEDS, STEPS, BATCH = range(8), 1500, 128


def accuracy(client, wire, seed, data, test):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = gs.torch.RemoteOptimizer(
        torch.optim.Adam(model.parameters(), 2e-3), client, f"{wire} {seed}", model=model,
        wire=wire, schedule=gs.Schedule(cosine_steps=STEPS),
    )  # fmt: skip
    for batch in torch.randint(len(data[0]), (STEPS, BATCH)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(data[0][batch]), data[1][batch]).backward()
        optimizer.step()
    optimizer.close()
    return 100 * fashion_mnist.accuracy(model, *test)


def main():
    torch.set_num_threads(1)
    data, test = fashion_mnist.load("train"), fashion_mnist.load("t10k")
    with gs.LocalServer() as server:
        for wire in ("float32", "bfloat16", "int8"):
            scores = [
                accuracy(gs.connect(server.address), wire, seed, data, test) for seed in SEEDS
            ]
            print(
                f"{wire:>9} {statistics.mean(scores):.2f}% ± {statistics.stdev(scores):.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
