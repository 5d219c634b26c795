"""Keeps the options of the parameter groups and those of the session in step."""

import logging
import operator
import warnings
from typing import Any

import torch

from gradserve.errors import Error, InvalidArgumentError, UnsupportedError
from gradserve.optimizers import Rule
from gradserve.torch._rules import KEYS, SCHEDULED, rule_of

_log = logging.getLogger("gradserve")


def _position(scheduler: Any) -> int:
    # A ChainedScheduler has no counter of its own.
    inner = scheduler if hasattr(scheduler, "last_epoch") else scheduler._schedulers[0]
    return int(inner.last_epoch)


class Follower:
    """Puts a scheduler where the global step says, whatever the script has done to it."""

    def __init__(self, scheduler: Any, every: int) -> None:
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise InvalidArgumentError("ReduceLROnPlateau follows a metric; step it as usual")
        self._scheduler = scheduler
        self._every = every
        self._first = self._last = self._save()

    def move_to(self, global_step: int) -> None:
        target = global_step // self._every
        position, state, groups = self._last if self._last[0] <= target else self._first
        if position > target:
            raise Error(
                f"the scheduler was at {position} when follow() was called, which is past the "
                f"session's {target}; call follow() before loading the scheduler's state"
            )
        # Most schedulers compute each rate from the one before, so they cannot skip or go back.
        self._scheduler.load_state_dict(state)
        for group, values in zip(self._scheduler.optimizer.param_groups, groups, strict=False):
            group.update({k: v.clone() if torch.is_tensor(v) else v for k, v in values.items()})
        if position < target:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Detected call of|Seems like", UserWarning)
                for _ in range(target - position):
                    self._scheduler.step()
            self._last = self._save()

    def _save(self) -> tuple[int, dict[str, Any], list[dict[str, Any]]]:
        groups = [
            {
                key: group[key].clone() if torch.is_tensor(group[key]) else group[key]
                for key in ("lr", "momentum", "betas")
                if key in group
            }
            for group in self._scheduler.optimizer.param_groups
        ]
        return _position(self._scheduler), self._scheduler.state_dict(), groups


class Schedule:
    """Sends only what the script changes, so that a change by `gradserve set` lasts.

    Attributes:
        position: The number of steps that the script's own schedule has seen.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, position: int) -> None:
        self._optimizer = optimizer
        self._values = operator.itemgetter(*KEYS[type(optimizer)])
        self.position = position
        self.follower: Follower | None = None
        self._warned = False
        self._had_momentum: set[str] = set()
        self.accept()

    @property
    def has_scheduler(self) -> bool:
        return "initial_lr" in self._optimizer.param_groups[0]

    def rules(self) -> dict[str, Rule]:
        groups = self._optimizer.param_groups
        return {str(i): rule_of(self._optimizer, group) for i, group in enumerate(groups)}

    def accept(self, only: str | None = None) -> None:
        """Takes the present options of every group, or of one, as needing no push."""
        rules = self.rules()
        self._known: dict[str, Rule] = rules if only is None else self._known | {only: rules[only]}
        self._seen: list[Any] | None = None

    def join(self, session: dict[str, Rule]) -> None:
        """Call before the first step, when any scheduler has been made."""
        for i, group in enumerate(self._optimizer.param_groups):
            known, theirs = self._known[str(i)][1], session[str(i)][1]
            if self.has_scheduler:
                known.update({key: theirs[key] for key in SCHEDULED if key in known})
            elif float(group["lr"]) == known["lr"] != theirs["lr"]:
                _log.warning("group %d takes the session's learning rate, %g", i, theirs["lr"])
                group["lr"] = known["lr"] = theirs["lr"]

    def changes(self, global_step: int) -> dict[str, Rule]:
        """The options to push with the step that comes after `global_step`."""
        lagging = self.position < global_step and self.follower is None
        if lagging and self.has_scheduler:
            raise Error(
                f"the session is at step {global_step}, but this worker's scheduler has seen only "
                f"{self.position} steps, and would set the wrong rate; call "
                "optimizer.follow(scheduler) after making the scheduler"
            )
        if self.follower is not None:
            self.follower.move_to(global_step)
        values = [self._values(group) for group in self._optimizer.param_groups]
        if self._seen is not None and values == self._seen:
            return {}

        changes = {}
        for name, (rule, options) in self.rules().items():
            known = self._known[name][1]
            if changed := {key: value for key, value in options.items() if value != known[key]}:
                self._check_momentum(name, known, options, global_step)
                changes[name] = rule, changed
        # A tensor or a list can change in place.
        mutable = any(
            isinstance(value, torch.Tensor | list)
            for group in values
            for entry in group
            for value in (entry if isinstance(entry, tuple) else (entry,))
        )
        self._seen = None if changes or mutable else values
        if changes and lagging and not self._warned:
            self._warned = True
            _log.warning(
                "this worker sets options by hand, and has seen %d of the session's %d steps; "
                "compute them from optimizer.global_step",
                self.position,
                global_step,
            )
        return changes

    def pushed(self, changes: dict[str, Rule]) -> None:
        self.position += 1
        for name, (_, options) in changes.items():
            self._known[name][1].update(options)

    def _check_momentum(
        self, name: str, known: dict[str, float], options: dict[str, float], global_step: int
    ) -> None:
        if known.get("momentum") and global_step > 0:
            self._had_momentum.add(name)
        starts = options.get("momentum") and not known["momentum"] and global_step > 0
        if starts and (name in self._had_momentum or options.get("dampening")):
            raise UnsupportedError(
                f"the momentum of group {name} rises from 0, where PyTorch would resume its old "
                "buffer or skip the dampening once; keep it above 0, if only at 1e-9"
            )
