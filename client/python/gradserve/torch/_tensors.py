"""Which of a model's tensors one optimizer keeps on the server, and the session that holds them."""

import logging
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from gradserve._arrays import Upload
from gradserve.client import Address, Client, IfExists, Wire, connect
from gradserve.controls import controls_to_json
from gradserve.errors import InvalidArgumentError, MismatchError, UnsupportedError
from gradserve.modes import Mode, Solo
from gradserve.optimizers import Rule
from gradserve.session import Session
from gradserve.tables import table_to_json
from gradserve.torch import _naming
from gradserve.torch._replica import Replica
from gradserve.torch._rules import ParamGroup
from gradserve.torch._slot import KEPT, Slot
from gradserve.torch._worker import Worker
from gradserve.torch.embedding import TableModule

_log = logging.getLogger("gradserve")
_open: "weakref.WeakSet[Tensors]" = weakref.WeakSet()


def _is_frozen_in(module: TableModule, session: str) -> bool:
    """One that reads pretrained rows from another session stays with that one."""
    attached = module._session
    return not module.proxy.requires_grad and (attached is None or attached.name == session)


class Tensors:
    """Call `assign` for each parameter group, and then `open`."""

    _slots: dict[int, Slot]
    worker: Worker

    def __init__(
        self,
        address: Address | Client,
        name: str,
        model: torch.nn.Module | None,
        groups: list[ParamGroup],
    ) -> None:
        self.client = address if isinstance(address, Client) else connect(address)
        self._name = name
        trained = {id(parameter) for group in groups for parameter in group["params"]}
        elsewhere: set[int] = set()
        for other in list(_open):
            theirs = {key for key, slot in other._slots.items() if slot.group != KEPT}
            if (other.client.address, other._name) != (self.client.address, name):
                elsewhere |= theirs - trained
                other.worker.replica.release(
                    {other._slots[key] for key in trained & other._slots.keys() - theirs}
                )
            elif theirs & trained:  # The same model, wrapped again.
                other.close()
        self._slots = {} if model is None else _naming.model_slots(model, elsewhere)
        # A table that is not frozen belongs to the optimizer that has its proxy.
        self.tables = [
            module
            for module in (() if model is None else model.modules())
            if isinstance(module, TableModule)
            and id(module.proxy) in self._slots
            and (id(module.proxy) in trained or _is_frozen_in(module, name))
        ]
        self.trained_tables: set[str] = set()
        if len({module.name for module in self.tables}) != len(self.tables):
            raise InvalidArgumentError("two modules name one table; use one module in both places")

    def assign(self, group: ParamGroup, index: int, to: str) -> list[Slot]:
        slots = _naming.group_slots(group, index, self._slots)
        for module in self.tables:
            if any(slot.tensor is module.proxy for slot in slots):
                if hasattr(self, "worker") and module.table.optimizer is None:
                    raise UnsupportedError(
                        f"table {module.name!r} was opened with no rule; give it optimizer=, or "
                        "put its frozen proxy in the optimizer from the start"
                    )
                self.trained_tables.add(module.name)
        for slot in slots:
            slot.group = to
            self._slots[id(slot.tensor)] = slot
        return slots

    def add(self, group: ParamGroup, index: int, rules: dict[str, Rule]) -> list[Slot]:
        """Assigns a group after `open`. If that fails, none of its gradients is ever pushed."""
        held, trained_tables = dict(self._slots), set(self.trained_tables)
        groups = {slot: slot.group for slot in held.values()}
        try:
            slots = self.assign(group, index, str(index))
            self.worker.add(slots, rules)
        except BaseException:
            for slot, name in groups.items():
                slot.group = name
            self.worker.replica.release({*self._slots.values()} - groups.keys())
            self.trained_tables &= trained_tables
            self._slots = held
            raise
        return slots

    def open(
        self,
        rules: dict[str, Rule],
        mode: Mode | None,
        if_exists: IfExists,
        *,
        load: Sequence[Upload] = (),
        step: int = 0,
        scheduled: Sequence[str] = (),
        wire: Wire,
        **controls: Any,
    ) -> Worker:
        rules, tables = dict(rules), []
        for module in self.tables:
            proxy = self._slots[id(module.proxy)]
            proxy.is_proxy = True
            tables.append(table_to_json(module.name, module.table, rules, proxy.group))
        replica = Replica(list(self._slots.values()))
        if any(slot.group == KEPT for slot in replica.slots):
            rules = rules | {KEPT: ("assign", {})}
        tensors = [slot.upload() for slot in replica.slots]

        def attempt(mode: Mode) -> Session:
            return self.client._open(
                self._name, rules, tensors, controls_to_json(mode, **controls), if_exists,
                load=load, step=step, scheduled=scheduled, tables=tables, wire=wire,
            )  # fmt: skip

        mode = Solo() if mode is None else mode
        try:
            session = attempt(mode)
        except MismatchError:
            if mode == Solo() or self.client.info(self._name).mode != Solo():
                raise
            # A session that began with no mode takes the first one that a worker chooses.
            self.client._check_joinable(self._name, rules, tensors, scheduled)
            self.client._native.set(self._name, controls_to_json(mode))
            _log.warning("session %r had no mode, and now has %r", self._name, mode)
            session = attempt(mode)
        self.worker = Worker(
            session, replica, self.tables, self.trained_tables, mode == Solo(), wire != "float32"
        )
        for module in self.tables:
            module.attach(session)
        _open.add(self)
        return self.worker

    def close(self) -> None:
        _open.discard(self)
        self.worker.session.close()
