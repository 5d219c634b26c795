"""Predicts ratings from tables of users and items, while a reader serves the fresh rows.

The file is CSV with a header, and starts each row with a user's id, an item's id and a rating, as
MovieLens does. Every tenth row is held out.
"""

import argparse
import threading
from pathlib import Path

import numpy as np
import torch

import gradserve as gs

FACTORS, BATCH, PASSES = 32, 256, 12


class Recommender(torch.nn.Module):
    """A row is a bias and some factors. No id is known in advance."""

    def __init__(self, mean: float) -> None:
        super().__init__()
        self.mean = mean
        self.users = gs.torch.Embedding("users", 1 + FACTORS, scale=0.02)
        self.items = gs.torch.Embedding("items", 1 + FACTORS, scale=0.02)

    def forward(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The ratings, and the penalty on the rows that gave them."""
        user, item = self.users(ids[:, 0]), self.items(ids[:, 1])
        ratings = self.mean + user[:, 0] + item[:, 0] + (user[:, 1:] * item[:, 1:]).sum(1)
        return ratings, 0.1 * (user.square().sum() + item.square().sum())


def rmse(model: Recommender, ids: torch.Tensor, ratings: torch.Tensor) -> float:
    with torch.no_grad():
        return float((model(ids)[0] - ratings).square().mean().sqrt())


def serve(address: str, mean: float, ids: torch.Tensor, stop: threading.Event) -> None:
    """Recommends to one user. This could be any process: it needs only the session's name."""
    items = ids[:, 1].unique()
    wanted = torch.stack([ids[0, 0].expand_as(items), items], 1)
    model = Recommender(mean).requires_grad_(False)
    with gs.connect(address).open("recommender", role="reader") as reader:
        model.users.attach(reader)
        model.items.attach(reader)
        while True:
            best = items[model(wanted)[0].argsort(descending=True)[:3]].tolist()
            print(f"step {reader.global_step}: user {ids[0, 0]} might like {best}\n", end="")
            if stop.wait(0.5):
                return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--server", help="HOST:PORT (default: a private server)")
    arguments = parser.parse_args()
    address = arguments.server or gs.LocalServer().address
    columns = [("ids", "i8", 2), ("rating", "f4")]
    rows = np.loadtxt(arguments.file, columns, delimiter=",", skiprows=1, usecols=(0, 1, 2))
    ids, ratings = torch.tensor(rows["ids"].copy()), torch.tensor(rows["rating"].copy())
    training = torch.arange(len(rows))[torch.arange(len(rows)) % 10 != 0]

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = Recommender(float(ratings[training].mean()))
    local = torch.optim.Adagrad(model.parameters(), lr=0.1, initial_accumulator_value=1)
    optimizer = gs.torch.RemoteOptimizer(local, address, "recommender", model=model)
    stop = threading.Event()
    reader = threading.Thread(target=serve, args=(address, model.mean, ids, stop), daemon=True)
    reader.start()

    for _ in range(PASSES):
        batches = training[torch.randperm(len(training))].split(BATCH)
        for batch, following in zip(batches, [*batches[1:], batches[0]], strict=True):
            predicted, penalty = model(ids[batch])
            optimizer.zero_grad()
            ((predicted - ratings[batch]).square().sum() + penalty).backward()
            model.users.prefetch(ids[following, 0])
            model.items.prefetch(ids[following, 1])
            optimizer.step()
    stop.set()
    reader.join()
    print(f"test RMSE {rmse(model, ids[::10], ratings[::10]):.4f}")


if __name__ == "__main__":
    main()
