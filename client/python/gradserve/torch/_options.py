"""Keeps the options of the parameter groups and those of the session in step."""

import logging
import operator
from typing import Any

import torch

from gradserve.errors import Error, UnsupportedError
from gradserve.optimizers import Rule
from gradserve.torch._follower import Follower, has_fresh_scheduler
from gradserve.torch._rules import FIXED, KEYS, SCHEDULED, rule_of_group, set_option

_log = logging.getLogger("gradserve")


class Options:
    """Sends only what the script changes, so that a change by `gradserve set` lasts.

    Attributes:
        position: The number of steps that the script's own schedule has seen.
        joined_late: Whether the session had taken steps before this worker came.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, position: int) -> None:
        self._optimizer = optimizer
        self._values = operator.itemgetter(*KEYS[type(optimizer)])
        self.follower: Follower | None = None
        self._warned = False
        self._had_momentum: set[str] = set()
        self.joined_late = False
        self.loaded(position)

    @property
    def has_scheduler(self) -> bool:
        return "initial_lr" in self._optimizer.param_groups[0]

    def rules(self) -> dict[str, Rule]:
        groups = self._optimizer.param_groups
        return {str(i): rule_of_group(self._optimizer, group) for i, group in enumerate(groups)}

    def loaded(self, step: int) -> None:
        """Takes the groups' options as those of a checkpoint from `step`, which need no push."""
        self.position = step
        self._known = self.rules()
        self._seen: list[Any] | None = None
        self._just_loaded = True

    def compare(self, session: dict[str, Rule], names: list[str] | None = None) -> None:
        """If the session has run without us, call this just before a step: after any scheduler."""
        self._seen = None
        for name, (_, present) in self.rules().items():
            if names is not None and name not in names:
                continue
            known, theirs = self._known[name][1], session[name][1]
            for key in [key for key in known if key not in FIXED and known[key] != theirs[key]]:
                if present[key] == known[key] and not (self.has_scheduler and key in SCHEDULED):
                    _log.warning("group %s takes the session's %s, %g", name, key, theirs[key])
                    set_option(self._optimizer.param_groups[int(name)], key, theirs[key])
                known[key] = theirs[key]

    def add(self, name: str, session: dict[str, Rule]) -> None:
        """Call once the group is in `param_groups`. `session` has it if it was added before."""
        self._known[name], self._seen = self.rules()[name], None
        groups = self._optimizer.param_groups
        if name in session:
            if self.follower is not None and session["0"][1]["lr"] != 0:
                # Its schedule began when it was first added, and has moved as the first group's.
                moved = float(groups[0]["lr"]) / session["0"][1]["lr"]
                groups[-1]["lr"] = session[name][1]["lr"] * moved
            self.compare(session, [name])
        if self.follower is not None:
            self.follower.remember()

    def catch_up(self, global_step: int) -> None:
        if self.follower is not None:
            self.follower.move_to(global_step, loaded=self._just_loaded)

    def changes(self, global_step: int) -> dict[str, Rule]:
        """The options to push with the step that comes after `global_step`."""
        lagging = self.position < global_step and self.follower is None
        if self.joined_late and self.follower is None and self.has_scheduler:
            lagging = lagging or has_fresh_scheduler(self._optimizer.param_groups)
        if lagging and self.has_scheduler:
            raise Error(
                f"the session is at step {global_step}, but this worker's scheduler has not seen "
                "all those steps, and would set the wrong rate; call optimizer.follow(scheduler) "
                "after making the scheduler"
            )
        self.catch_up(global_step)
        self.joined_late = self._just_loaded = False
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

    def stepped(self, changes: dict[str, Rule]) -> None:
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
