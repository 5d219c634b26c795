"""Moves a model's tensors to and from its session, and never overwrites an edit unnoticed."""

import enum
import logging
from collections.abc import Sequence

import torch

from gradserve._arrays import Upload
from gradserve.errors import (
    Error,
    MovedOnError,
    PartlyAppliedError,
    UnavailableError,
    UnsupportedError,
    WentBackError,
)
from gradserve.optimizers import Rule
from gradserve.session import Session
from gradserve.torch._replica import Replica
from gradserve.torch._slot import KEPT, Slot
from gradserve.torch.embedding import TableModule

_log = logging.getLogger("gradserve")


class Edits(enum.Enum):
    """What the weights that are edited before the next step are taken for."""

    UNKNOWN = enum.auto()
    CURRENT = enum.auto()  # The script's own work, or part of a checkpoint that the session took.
    OUTDATED = enum.auto()  # Part of a checkpoint that the session is past.


class Worker:
    """A replica and its session.

    Attributes:
        version, global_step: Those of the values in the model.
        setbacks: How many times the model has followed the session back.
    """

    def __init__(
        self,
        session: Session,
        replica: Replica,
        tables: Sequence[TableModule],
        trained_tables: set[str],
        alone: bool,
        rounded: bool,
    ) -> None:
        self.tables = tables
        self._trained_tables = trained_tables
        self.session = session
        self.replica = replica
        self.version = session.version
        self.global_step = session.global_step
        self.edits = Edits.CURRENT if session.created else Edits.UNKNOWN
        self.has_pushed = False
        self.setbacks = 0
        self._alone = alone
        self._rounded = rounded  # Steps return bfloat16.
        self._torn = False  # A reply broke off, and left the model between two versions.
        self._set_aside: dict[Slot, torch.Tensor] = {}
        self._warnings: set[str] = set()

    def pull(self) -> None:
        self.replica.edited()
        for table in self.tables:
            table.attach(self.session)
        self._torn = True
        native = self.session._native
        try:
            self._receive(native.pull_replica(self.replica.native))
        except WentBackError:
            self._receive(native.pull_replica(self.replica.native))
        if self.setbacks != native.setbacks:
            self.setbacks = native.setbacks
            _log.warning(
                "session %r has gone back to step %d, after a restore or a crash; so has the model",
                self.session.name,
                self.global_step,
            )

    def join(self) -> None:
        self.set_aside(range(len(self.replica.slots)))
        level = logging.WARNING if self.global_step > 0 else logging.INFO
        _log.log(level, "joined session %r at step %d", self.session.name, self.global_step)

    def set_aside(self, positions: Sequence[int]) -> None:
        """Pulls, but keeps these tensors' values until the next push.

        They may be from a checkpoint whose optimizer state has yet to be loaded.
        """
        slots = [self.replica.slots[i] for i in positions]
        self._set_aside |= {slot: slot.local.to("cpu", copy=True) for slot in slots}
        self.pull()

    def bring_back(self) -> None:
        """Puts the values that were set aside back in the model, except over newer edits."""
        edited = {self.replica.slots[i] for i in self.replica.edited(thorough=True)}
        for slot, values in self._set_aside.items():
            if slot not in edited:
                slot.local.copy_(values)

    def reconcile(self, locally_trained: bool = False) -> list[int] | None:
        """Deals with edits. Returns the buffers to push, or None if the gradients no longer fit."""
        if self._torn or self.setbacks != self.session._native.setbacks:
            self.pull()
            return None
        edited = self.replica.edited()
        if not edited:
            return edited
        slots = self.replica.slots
        weights = [
            i
            for i in edited
            if not slots[i].is_buffer and (slots[i].group == KEPT or not locally_trained)
        ]
        if weights and not self._settle(weights):
            return None
        return [i for i in edited if slots[i].is_buffer]

    def push(
        self,
        rules: dict[str, Rule],
        weight: float | None,
        loss: float | None,
        *,
        changes: dict[Slot, torch.Tensor] | None = None,
        skip: bool = False,
    ) -> bool:
        """Pushes the gradients, or else `changes`. Returns whether they were applied."""
        native = self.session._native
        try:
            buffers = self.reconcile(locally_trained=changes is not None)
            if buffers is None:
                return False
            addresses, rows, owners = self.replica.gradients(
                [] if skip else buffers, {} if skip else changes
            )
            wanted = {}
            for table in self.tables:
                trains = not skip and table.name in self._trained_tables
                if trains and (gradient := table._gradient()) is not None:
                    rows[table.name] = gradient
                if (lookup := table._take_wanted()) is not None:
                    wanted[table] = lookup
            self._torn = True
            try:
                filled = native.step_replica(
                    self.replica.native, addresses, owners, rows, [*wanted.values()], rules,
                    self.version, weight, loss, skip,
                )  # fmt: skip
            except Error as error:
                self._torn = isinstance(error, UnavailableError | PartlyAppliedError)
                raise
        except WentBackError:
            self.pull()
            return False
        self._receive(filled)
        for table, lookup in wanted.items():
            table._fetched = lookup
        self.has_pushed = True
        self.edits = Edits.UNKNOWN
        self._set_aside.clear()
        if native.dropped:
            where = "some shards of " if native.partly_applied else ""
            self._warn_once(where + "session %r dropped a gradient that came too late for step %d")
        return not (skip or native.dropped)

    def upload(
        self,
        positions: Sequence[int],
        if_version: int | None,
        state: Sequence[Upload] = (),
        rules: dict[str, Rule] | None = None,
        step: int | None = None,
    ) -> None:
        """Overwrites these tensors on the server, together with any accumulators and options."""
        load = [*self._unrounded(self.replica.uploads(positions)), *state]
        self._edited_to(self.session._native.edit(rules or {}, (), (), load, step, if_version))
        self.replica.agree(positions)
        if step is not None:
            self.global_step = step

    def overwrite(self) -> None:
        self.replica.edited(thorough=True)
        self.upload(range(len(self.replica.slots)), if_version=None)
        self.pull()

    def upload_last_edits(self) -> None:
        """For a worker that is leaving, and so has no next step to do it."""
        if self._alone and self.has_pushed and not self._torn and self.edits is not Edits.OUTDATED:
            edited = self.replica.edited(thorough=True)
            if any(not self.replica.slots[i].is_buffer for i in edited):
                self.upload(edited, self.version)

    def add(self, slots: list[Slot], rules: dict[str, Rule]) -> None:
        """Adds slots to the session or moves them to their group, and takes its values."""
        added = self.replica.extend(slots)
        tensors = [slot.upload() for slot in slots]
        self._edited_to(self.session._native.edit(rules, tensors, (), (), None, None))
        wires = {self.replica.slots[i].name: self.replica.slots[i].wire.numpy() for i in added}
        self.session.pull(out=wires)
        self.replica.received(added)

    def _unrounded(self, uploads: list[Upload]) -> list[Upload]:
        """Keeps the server's exact values wherever the model has only their rounding."""
        if not (self._rounded and self.has_pushed and uploads):
            return uploads
        held = self.session.pull([upload.name for upload in uploads])
        merged = []
        for upload in uploads:
            exact, edited = torch.from_numpy(held[upload.name]), torch.as_tensor(upload.values)
            values = torch.where(edited == exact.bfloat16().float(), exact, edited)
            merged.append(
                upload._replace(values=values.numpy()) if upload.group != KEPT else upload
            )
        return merged

    def _edited_to(self, version: int) -> None:
        if version == self.version + 1:  # Otherwise the model lacks someone else's update.
            self.version = version

    def _receive(self, positions: list[int]) -> None:
        self.replica.received(positions)
        native = self.session._native
        self.version, self.global_step, self._torn = native.version, native.global_step, False

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            _log.warning(message, self.session.name, self.global_step)

    def _settle(self, weights: list[int]) -> bool:
        """Uploads, discards or refuses edited weights. Returns whether the gradients still fit."""
        name = self.replica.slots[weights[0]].name
        resuming = not self.has_pushed and self.global_step > 0 and self.edits is Edits.UNKNOWN
        if resuming or self.edits is Edits.OUTDATED:
            return self._discard(weights)
        if self.has_pushed and not self._alone and self.edits is Edits.UNKNOWN:
            raise UnsupportedError(
                f"{name!r} was edited outside the optimizer, and uploading it could undo other "
                "workers' steps; call optimizer.upload() to do so, or optimizer.pull() to drop it"
            )
        try:
            self.upload(weights, self.version)
        except MovedOnError as error:
            if not self.has_pushed:
                return self._discard(weights)
            raise MovedOnError(
                f"{name!r} was edited outside the optimizer, but {error}; call optimizer.upload() "
                "to overwrite the session, or optimizer.pull() to drop the edit"
            ) from None
        return True

    def _discard(self, weights: list[int]) -> bool:
        self.set_aside(weights)
        # Resume code runs once, so an edit that comes again is part of the training.
        self.edits = Edits.CURRENT
        slots = [self.replica.slots[i] for i in weights]
        changed = [slot for slot in slots if not self._set_aside[slot].equal(slot.local.cpu())]
        if changed:
            _log.warning(
                "%r was edited after wrapping, but session %r is already at step %d: keeping the "
                "session's weights, and dropping this gradient. optimizer.upload() would overwrite "
                "them",
                changed[0].name,
                self.session.name,
                self.global_step,
            )
        return not changed
