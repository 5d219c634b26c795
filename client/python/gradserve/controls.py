"""The settings that belong to a whole session."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from gradserve._arrays import as_choice, as_count, as_number
from gradserve.errors import InvalidArgumentError
from gradserve.modes import MODES, Mode

Durability = Literal["log", "fsync", "checkpoint"]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Multiplies the learning rate on the server, by each of these factors. t is the global step.

    Attributes:
        warmup_steps: min(1, (t + 1) / warmup_steps)
        decay_every: decay_factor ** (t // decay_every)
        inverse_time: 1 / (1 + inverse_time * t)
        cosine_steps: Half a cosine, from 1 after the warm-up to `cosine_floor` at this step.
    """

    warmup_steps: int = 0
    decay_every: int = 0
    decay_factor: float = 0.1
    inverse_time: float = 0
    cosine_steps: int = 0
    cosine_floor: float = 0


_REALS = {"timeout", "decay_factor", "inverse_time", "cosine_floor"}


def _fields(options: Mode | Schedule) -> dict[str, float]:
    return {
        name: as_number(name, value) if name in _REALS else as_count(name, value)
        for name, value in vars(options).items()
        if value is not None
    }


def controls_to_json(
    mode: Mode | None = None,
    durability: Durability | None = None,
    clip_norm: float | None = None,
    schedule: Schedule | None = None,
) -> str:
    """The protocol's `Settings`, with only what is given."""
    settings: dict[str, Any] = {}
    if mode is not None:
        settings["mode"] = {k: _fields(mode) for k, kind in MODES.items() if isinstance(mode, kind)}
        if not settings["mode"]:
            raise InvalidArgumentError(f"the mode is {mode!r}; expected one like gs.Async()")
    if durability is not None:
        settings["durability"] = as_choice("durability", durability, Durability)
    if clip_norm is not None:
        settings["clip_norm"] = as_number("clip_norm", clip_norm)
    if schedule is not None:
        if not isinstance(schedule, Schedule):
            raise InvalidArgumentError(f"the schedule is {schedule!r}; expected a gs.Schedule")
        settings["schedule"] = _fields(schedule)
    return json.dumps(settings)
