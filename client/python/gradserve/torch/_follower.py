"""Keeps a torch scheduler at the global step."""

import gc
import math
import warnings
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from gradserve.errors import Error, InvalidArgumentError, UnsupportedError
from gradserve.torch._rules import ParamGroup


def _position(scheduler: Any) -> int:
    # A ChainedScheduler has no counter of its own.
    inner = scheduler if hasattr(scheduler, "last_epoch") else scheduler._schedulers[0]
    return int(inner.last_epoch)


def _copy(values: ParamGroup) -> ParamGroup:
    keys = values.keys() & {"lr", "momentum", "betas"}
    return {
        key: values[key].clone() if torch.is_tensor(values[key]) else values[key] for key in keys
    }


def _fresh(state: dict[str, Any]) -> dict[str, Any]:
    """A copy to load, since CyclicLR takes keys out of what it is given."""
    inner = {"_schedulers": [*map(_fresh, state["_schedulers"])]} if "_schedulers" in state else {}
    return state | inner


def has_fresh_scheduler(groups: list[ParamGroup]) -> bool:
    """Whether these groups have a scheduler, and none that has stepped or been loaded."""
    # An optimizer keeps no reference to its schedulers.
    positions = [
        _position(found)
        for found in gc.get_objects()
        if issubclass(type(found), LRScheduler)
        and getattr(getattr(found, "optimizer", None), "param_groups", None) is groups
    ]
    return max(positions, default=1) <= 0


class Follower:
    """Puts a scheduler where the global step says, however often the script has stepped it."""

    def __init__(self, scheduler: Any, groups: list[ParamGroup], every: int) -> None:
        scheduler = getattr(scheduler, "scheduler", scheduler)  # Accelerate wraps it.
        if isinstance(scheduler, ReduceLROnPlateau):
            raise InvalidArgumentError("ReduceLROnPlateau follows a metric; step it as usual")
        if not isinstance(scheduler, LRScheduler) or scheduler.optimizer.param_groups is not groups:
            raise InvalidArgumentError("expected a torch LRScheduler of this optimizer")
        if every == 0:
            raise InvalidArgumentError("every is 0; expected the steps in one of the scheduler's")
        self._scheduler = scheduler
        self._groups = groups
        self._every = every
        self._first = self._last = self._save()

    def move_to(self, global_step: int, *, loaded: bool = False) -> None:
        """`loaded` says that a checkpoint may have overwritten the scheduler or the groups."""
        target = global_step // self._every
        theirs, their_position = self._rates(), _position(self._scheduler)
        by_scheduler = [float(rate) for rate in self._scheduler.get_last_lr()]
        position, state, groups = self._last if self._last[0] <= target else self._first
        if position > target or (loaded and their_position > target + 1):
            raise Error(
                f"the scheduler is at {max(position, their_position)}, past the session's "
                f"{target}. Call follow() before loading its state; and since torch.optim.SGD "
                "saves no step count, give one with optimizer.load_state_dict(state, step=...)"
            )
        # Most schedulers compute each rate from the one before, so they cannot skip or go back.
        self._scheduler.load_state_dict(_fresh(state))
        for group, values in zip(self._groups, groups, strict=False):
            group.update(_copy(values))
        if position < target:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Detected call of|Seems like", UserWarning)
                for _ in range(target - position):
                    self._scheduler.step()
            self.remember()

        expected = self._rates() if their_position == target else by_scheduler
        if not loaded and not all(map(math.isclose, theirs, expected)):
            raise UnsupportedError(
                "something other than the followed scheduler has changed the learning rate, which "
                "a restart could not repeat; put it all in one, such as a ChainedScheduler"
            )

    def remember(self) -> None:
        self._last = self._save()

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self._groups]

    def _save(self) -> tuple[int, dict[str, Any], list[ParamGroup]]:
        return _position(self._scheduler), self._scheduler.state_dict(), [*map(_copy, self._groups)]
