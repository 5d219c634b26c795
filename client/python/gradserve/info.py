"""Descriptions of sessions."""

import json
from dataclasses import dataclass
from typing import Any

from gradserve.modes import MODES, Async, Mode
from gradserve.optimizers import Rule


@dataclass(frozen=True)
class TensorInfo:
    """One tensor. `steps` counts the gradients that it has taken."""

    shape: tuple[int, ...]
    group: str
    steps: int


@dataclass(frozen=True)
class TableInfo:
    """One table. `candidates` counts the keys that have been pushed, but not yet admitted."""

    dim: int
    group: str
    rows: int
    candidates: int


@dataclass(frozen=True)
class SessionInfo:
    """A session without its values.

    Attributes:
        version: The number of updates to its values.
        step: The number of optimizer steps.
        groups: Each group's rule and options. The default optimizer is the group "".
        tensors, tables: Empty in a listing.
        shards: How many servers it is spread over.
        workers: How many are connected.
        diverged: Whether a parameter has saturated at 2**50.
        dropped: Gradients that came too late, since the server started.
        awaited: The workers that others are waiting for. Empty in a listing, as `tags` is.
        damage: Why the session cannot be served. Only `name` and `tags` then mean anything.
    """

    name: str
    version: int
    step: int
    mode: Mode
    groups: dict[str, Rule]
    tensors: dict[str, TensorInfo]
    tables: dict[str, TableInfo]
    shards: int
    workers: int
    diverged: bool
    loss: float | None
    dropped: int
    awaited: list[str]
    tags: list[str]
    damage: str


def _rule(optimizer: dict[str, Any]) -> Rule:
    maximize = optimizer.pop("maximize")
    [(name, options)] = optimizer.items()
    return name, {**options, "maximize": maximize}


def parse_info(text: str) -> SessionInfo:
    info = json.loads(text)
    settings = info.get("settings", {"mode": {}, "groups": {}})
    modes = [MODES[kind](**options) for kind, options in settings["mode"].items()]
    default = {"": settings["optimizer"]} if "optimizer" in settings else {}
    return SessionInfo(
        name=info["name"],
        version=int(info["version"]),
        step=int(info["step"]),
        mode=modes[0] if modes else Async(),
        groups={name: _rule(group) for name, group in (default | settings["groups"]).items()},
        tensors={
            t["name"]: TensorInfo(tuple(map(int, t["shape"])), t["group"], int(t["steps"]))
            for t in info["tensors"]
        },
        tables={
            t["name"]: TableInfo(
                t["dim"], t["group"], int(t["held"]["rows"]), int(t["held"]["candidates"])
            )
            for t in info["tables"]
        },
        shards=info.get("shard", {}).get("count", 1),
        workers=int(info["connected_workers"]),
        diverged=info["diverged"],
        loss=float(info["loss"]) if "loss" in info else None,
        dropped=int(info["dropped"]),
        awaited=[worker["id"] for worker in info["workers"] if worker["awaited"]],
        tags=info["tags"],
        damage=info["damage"],
    )
