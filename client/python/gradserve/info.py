"""Descriptions of sessions."""

import json
from dataclasses import dataclass
from typing import Any

from gradserve.modes import Mode, mode_from_json
from gradserve.optimizers import Rule


@dataclass(frozen=True)
class TensorInfo:
    """One tensor. `steps` counts the gradients that it has taken."""

    shape: tuple[int, ...]
    group: str
    steps: int


@dataclass(frozen=True)
class SessionInfo:
    """A session without its values.

    Attributes:
        version: The number of updates to its values.
        step: The number of optimizer steps.
        groups: Each group's rule and options. The default optimizer is the group "".
        tensors: Empty in a listing.
        workers: How many are connected.
        diverged: Whether a parameter has saturated at 2**50.
    """

    name: str
    version: int
    step: int
    mode: Mode
    groups: dict[str, Rule]
    tensors: dict[str, TensorInfo]
    workers: int
    diverged: bool
    loss: float | None


def _rule(optimizer: dict[str, Any]) -> Rule:
    maximize = optimizer.pop("maximize")
    [(name, options)] = optimizer.items()
    return name, {**options, "maximize": maximize}


def parse_info(text: str) -> SessionInfo:
    info = json.loads(text)
    settings = info["settings"]
    default = {"": settings["optimizer"]} if "optimizer" in settings else {}
    return SessionInfo(
        name=info["name"],
        version=int(info["version"]),
        step=int(info["step"]),
        mode=mode_from_json(settings["mode"]),
        groups={name: _rule(group) for name, group in (default | settings["groups"]).items()},
        tensors={
            t["name"]: TensorInfo(tuple(map(int, t["shape"])), t["group"], int(t["steps"]))
            for t in info["tensors"]
        },
        workers=int(info["connected_workers"]),
        diverged=info["diverged"],
        loss=float(info["loss"]) if "loss" in info else None,
    )
