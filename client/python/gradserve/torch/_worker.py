"""Moves a model's tensors to and from its session, and never overwrites an edit unnoticed."""

import enum
import logging
from collections.abc import Sequence

from gradserve._arrays import Upload
from gradserve.errors import Error, MovedOnError, UnavailableError, UnsupportedError
from gradserve.optimizers import Rule
from gradserve.session import Session
from gradserve.torch._replica import Replica
from gradserve.torch._slot import Slot

_log = logging.getLogger("gradserve")


class Edits(enum.Enum):
    """What the weights that are edited before the next step are taken for."""

    UNKNOWN = enum.auto()
    CURRENT = enum.auto()  # Part of a checkpoint that the session has taken.
    OUTDATED = enum.auto()  # Part of a checkpoint that the session is past.


class Worker:
    """A replica and its session.

    Attributes:
        version, global_step: Those of the values in the model.
    """

    def __init__(self, session: Session, replica: Replica, alone: bool) -> None:
        self.session = session
        self.replica = replica
        self.version = session.version
        self.global_step = session.global_step
        self.edits = Edits.CURRENT if session.created else Edits.UNKNOWN
        self.has_pushed = False
        self._alone = alone
        self._torn = False  # A reply broke off, and left the model between two versions.
        self._diverged = False

    def pull(self) -> None:
        self.replica.edited()
        self._torn = True
        self._receive(self.session._native.pull_replica(self.replica.native, None))

    def push(self, rules: dict[str, Rule], weight: float | None, loss: float | None) -> bool:
        """Returns False if the gradients were dropped, because they were for the wrong weights."""
        if self._torn:
            self.pull()
        buffers = edited = self.replica.edited()
        if edited:
            weights = [i for i in edited if not self.replica.slots[i].is_buffer]
            if weights and not self._settle(weights):
                return False
            buffers = [i for i in edited if self.replica.slots[i].is_buffer]
        addresses, owners = self.replica.gradients(buffers)
        self._torn = True
        try:
            filled = self.session._native.step_replica(
                self.replica.native, addresses, owners, rules, self.version, weight, loss
            )
        except Error as error:
            self._torn = isinstance(error, UnavailableError)
            raise
        self._receive(filled)
        self.has_pushed = True
        self.edits = Edits.UNKNOWN
        return True

    def upload(
        self,
        positions: Sequence[int],
        if_version: int | None,
        state: Sequence[Upload] = (),
        rules: dict[str, Rule] | None = None,
        step: int | None = None,
    ) -> None:
        """Overwrites these tensors on the server, together with any accumulators and options."""
        load = [*self.replica.uploads(positions), *state]
        self._edited_to(self.session._native.edit(rules or {}, "", (), load, step, if_version))
        self.replica.agree(positions)
        if step is not None:
            self.global_step = step

    def add(self, slots: list[Slot], rules: dict[str, Rule]) -> None:
        """Adds slots to the session or moves them to their group, and takes its values."""
        added = self.replica.extend(slots)
        tensors = [slot.upload() for slot in slots]
        self._edited_to(self.session._native.edit(rules, "", tensors, (), None, None))
        wires = {self.replica.slots[i].name: self.replica.slots[i].wire.numpy() for i in added}
        self.session.pull(out=wires)
        self.replica.received(added)

    def _edited_to(self, version: int) -> None:
        if version == self.version + 1:  # Otherwise the model lacks someone else's update.
            self.version = version

    def _receive(self, positions: list[int]) -> None:
        self.replica.received(positions)
        native = self.session._native
        self.version, self.global_step, self._torn = native.version, native.global_step, False
        if native.diverged and not self._diverged:
            self._diverged = True
            _log.warning("session %r has diverged by step %d", self.session.name, self.global_step)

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
        slots = self.replica.slots
        before = [slots[i].local.clone() for i in weights]
        self.pull()
        changed = [
            i for i, old in zip(weights, before, strict=True) if not old.equal(slots[i].local)
        ]
        if changed:
            _log.warning(
                "%r was edited after wrapping, but session %r is already at step %d: keeping the "
                "session's weights, and dropping this gradient. optimizer.upload() would overwrite "
                "them",
                slots[changed[0]].name,
                self.session.name,
                self.global_step,
            )
        return not changed
