"""Reads Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research) as Debian packages it."""

import gzip
from pathlib import Path

import torch

DIRECTORY = Path("/usr/share/datasets/fashion-mnist")


def _read(path: Path, header_bytes: int) -> torch.Tensor:
    data = bytearray(gzip.decompress(path.read_bytes()))
    return torch.frombuffer(data, dtype=torch.uint8, offset=header_bytes)


def load(part: str, directory: Path = DIRECTORY) -> tuple[torch.Tensor, torch.Tensor]:
    """Standardized images and their labels. `part` is "train" or "t10k"."""
    images = _read(directory / f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    return (images.float() - 73) / 90, _read(directory / f"{part}-labels-idx1-ubyte.gz", 8).long()


def make_cnn() -> torch.nn.Module:
    nn = torch.nn
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    )


@torch.no_grad()
def accuracy(model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    model.eval()
    predicted = torch.cat([model(batch).argmax(1) for batch in images.split(250)])
    model.train()
    return (predicted == labels).float().mean().item()
