"""A torch optimizer whose steps run on a server."""

import copy
import json
import logging
import secrets
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, SupportsFloat

import torch

from gradserve._arrays import Upload, as_count, as_number
from gradserve.client import Client, IfExists, connect
from gradserve.errors import InvalidArgumentError, MismatchError, MovedOnError, UnsupportedError
from gradserve.modes import Mode, Solo, mode_to_json
from gradserve.optimizers import Rule
from gradserve.session import Session
from gradserve.torch import _naming, _rules, _state
from gradserve.torch._replica import Replica
from gradserve.torch._schedule import Follower, Schedule
from gradserve.torch._slot import KEPT, Slot
from gradserve.torch._worker import Edits, Worker

_log = logging.getLogger("gradserve")
_open_optimizers: "weakref.WeakSet[RemoteOptimizer]" = weakref.WeakSet()


class RemoteOptimizer(torch.optim.Optimizer):
    """Wraps SGD, Adagrad, RMSprop, Adadelta, Adam or AdamW, and keeps its state on a server.

    The first worker creates the session from its model and from any state that `optimizer` has.
    A later one takes the session's weights. Use this object from then on, not `optimizer`.

    Args:
        address: HOST:PORT, or a `Client`.
        name: The session's name.
        model: Names the tensors by their `state_dict` keys, and keeps buffers and untrained
            parameters on the server too. Without it, a restart loses BatchNorm's statistics.
        mode: How several workers are combined. Without one, only one worker may push.
        if_exists: As in `Client.open`.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        address: str | Client,
        name: str,
        *,
        model: torch.nn.Module | None = None,
        mode: Mode | None = None,
        if_exists: IfExists = "join",
    ) -> None:
        _rules.check_supported(optimizer)
        super().__init__(optimizer.param_groups, optimizer.defaults)
        # Shared, so that a scheduler or a hook on either object works.
        self.param_groups = optimizer.param_groups
        vars(self).update({k: v for k, v in vars(optimizer).items() if k.endswith("_hooks")})
        vars(optimizer)["_opt_called"] = True  # Or a scheduler warns that it never steps.
        self._wrapped = optimizer
        self._token = secrets.token_hex(8)

        trained = {id(p) for group in self.param_groups for p in group["params"]}
        elsewhere = {id(p) for o in _open_optimizers for g in o.param_groups for p in g["params"]}
        self._known = {} if model is None else _naming.model_slots(model, elsewhere - trained)
        self._groups = [self._assign(index) for index in range(len(self.param_groups))]
        replica = Replica(list(self._known.values()))

        states = [[optimizer.state.get(p, {}) for p in g["params"]] for g in self.param_groups]
        step = _state.counted_steps(state for group in states for state in group)
        self._schedule = Schedule(optimizer, position=step)
        stepped = any(_state.steps_of(state) for group in states for state in group)
        load = self._uploads(self._schedule.rules(), states) if stepped else []
        client = address if isinstance(address, Client) else connect(address)
        mode = Solo() if mode is None else mode
        self.session: Session = self._open(client, name, replica, mode, if_exists, load, step)
        self._worker = Worker(self.session, replica, alone=mode == Solo())
        if not self.session.created:
            self._join(load, step)
        optimizer.state.clear()
        _open_optimizers.add(self)

    @property
    def global_step(self) -> int:
        """How many optimizer steps, of all workers, the model's weights have taken."""
        return self._worker.global_step

    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        weight: SupportsFloat | None = None,
        loss: SupportsFloat | None = None,
    ) -> Any:
        """Pushes the gradients, and writes the updated weights into the model.

        Args:
            closure: Computes the gradients. Its result is returned.
            weight: How many samples the gradients are the mean of.
            loss: Shown to operators.
        """
        result = None
        if closure is not None:
            with torch.enable_grad():
                result = closure()
        if [len(group["params"]) for group in self.param_groups] != [*map(len, self._groups)]:
            raise UnsupportedError("param_groups was edited; use add_param_group to add tensors")
        worker, schedule = self._worker, self._schedule
        if not worker.has_pushed and not self.session.created:
            schedule.join(self.session.info().groups)
        changes = schedule.changes(worker.global_step)
        if loss is not None:
            loss = as_number("loss", loss.detach() if isinstance(loss, torch.Tensor) else loss)
        if worker.push(changes, None if weight is None else as_number("weight", weight), loss):
            schedule.pushed(changes)
        return result

    def follow(self, scheduler: Any, *, every: int = 1) -> None:
        """Keeps a scheduler at the global step, across restarts and with any number of workers.

        Call it right after making the scheduler. The script may go on stepping the scheduler, or
        not. For one that is meant to step once an epoch, `every` is the steps in an epoch.
        """
        scheduler = getattr(scheduler, "scheduler", scheduler)  # Accelerate wraps it.
        groups = getattr(getattr(scheduler, "optimizer", None), "param_groups", None)
        if groups is not self.param_groups or as_count("every", every) == 0:
            raise InvalidArgumentError("expected a scheduler of this optimizer, and every >= 1")
        self._schedule.follower = Follower(scheduler, every)
        self._schedule.follower.move_to(self.global_step)

    def pull(self) -> None:
        """Writes the session's present weights into the model, over any edits."""
        self._worker.pull()

    def upload(self) -> None:
        """Overwrites the session's weights with the model's, whatever steps that undoes."""
        self._worker.replica.edited()
        self._worker.upload(range(len(self._worker.replica.slots)), if_version=None)
        self._worker.pull()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Extends the session. If it has the group already, the model takes its weights."""
        super().add_param_group(param_group)
        if not hasattr(self, "_worker"):  # The base class is still setting up.
            return
        index = len(self._groups)
        try:
            rule = _rules.rule_of(self._wrapped, param_group)
            slots = self._assign(index)
            is_new = str(index) not in self.session.info().groups
            self._worker.add(slots, {str(index): rule} if is_new else {})
        except BaseException:
            self.param_groups.pop()
            raise
        self._groups.append(slots)
        self._schedule.accept(only=str(index))

    def state_dict(self) -> dict[str, Any]:
        """The session's state, in the form that the plain optimizer saves and loads."""
        held = self.session.state([slot.name for slots in self._groups for slot in slots])
        for slots, (rule, _) in zip(self._groups, self._schedule.rules().values(), strict=True):
            for slot in slots:
                if state := _state.to_torch(slot.tensor, rule, held[slot.name]):
                    self.state[slot.tensor] = state
        try:
            mark = {"step": self.session.global_step, "by": self._token}
            return super().state_dict() | {"gradserve": mark}
        finally:
            self.state.clear()

    def load_state_dict(self, state_dict: dict[str, Any], *, force: bool = False) -> None:
        """Uploads saved state, unless it is older than the session's and `force` is not set."""
        state_dict = state_dict.copy()
        for before in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = before(self, state_dict) or state_dict
        options, states = _state.split(state_dict, self.param_groups)
        groups = [g | copy.deepcopy(o) for g, o in zip(self.param_groups, options, strict=True)]
        rules = {str(i): _rules.rule_of(self._wrapped, group) for i, group in enumerate(groups)}
        load = self._uploads(rules, states)
        mark = state_dict.get("gradserve", {})
        step = mark.get("step", _state.counted_steps(state_dict["state"].values()))
        # Accelerate loads what it has just saved. That says nothing of the weights or the schedule.
        echo = mark.get("by") == self._token and not self._worker.has_pushed and not force
        self._resume(load, {} if echo else rules, step, force=force, echo=echo)
        for group, loaded in zip(self.param_groups, groups, strict=True):
            group.update(loaded)
        if not echo:
            self._schedule.accept()
            self._schedule.position = step
        for after in self._optimizer_load_state_dict_post_hooks.values():
            after(self)

    def close(self) -> None:
        """Leaves the session, which stays on the server. The end of the process does the same."""
        _open_optimizers.discard(self)
        self.session.close()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise UnsupportedError("a RemoteOptimizer cannot be pickled or copied; save state_dict()")

    def _assign(self, index: int) -> list[Slot]:
        slots = _naming.group_slots(self.param_groups[index], index, self._known)
        for slot in slots:
            slot.group = str(index)
            self._known[id(slot.tensor)] = slot
        return slots

    def _uploads(self, rules: dict[str, Rule], states: list[list[_state.State]]) -> list[Upload]:
        return [
            upload
            for slots, rule, group in zip(self._groups, rules.values(), states, strict=True)
            for slot, state in zip(slots, group, strict=True)
            for upload in _state.to_uploads(slot, rule, state)
        ]

    def _open(
        self,
        client: Client,
        name: str,
        replica: Replica,
        mode: Mode,
        if_exists: IfExists,
        load: list[Upload],
        step: int,
    ) -> Session:
        rules = self._schedule.rules()
        if any(slot.group == KEPT for slot in replica.slots):
            rules[KEPT] = "assign", {}
        tensors = [slot.upload() for slot in replica.slots]
        scheduled = _rules.SCHEDULED if self._schedule.has_scheduler or load else ()

        def attempt(mode: Mode) -> Session:
            return client._open(
                name, rules, tensors, mode=mode, if_exists=if_exists, load=load, step=step,
                scheduled=scheduled,
            )  # fmt: skip

        try:
            return attempt(mode)
        except MismatchError:
            if mode == Solo() or client.info(name).mode != Solo():
                raise
        # A session that began with no mode takes the first one that a worker chooses.
        session = attempt(Solo())
        session._native.edit({}, json.dumps({"mode": mode_to_json(mode)}), (), (), None, None)
        return session

    def _join(self, load: list[Upload], step: int) -> None:
        worker = self._worker
        if load:
            everything = range(len(worker.replica.slots))
            self._resume(load, self._schedule.rules(), step, weights=everything)
        else:
            worker.pull()
        level = logging.WARNING if self.global_step > 0 else logging.INFO
        _log.log(level, "joined session %r at step %d", self.session.name, self.global_step)

    def _resume(
        self,
        load: list[Upload],
        rules: dict[str, Rule],
        step: int,
        *,
        weights: range | None = None,
        force: bool = False,
        echo: bool = False,
    ) -> None:
        """Uploads the state of a checkpoint, with the weights that came from it, if it is new."""
        worker, info = self._worker, self.session.info()
        if force or step >= info.step:
            edited = [] if echo else worker.replica.edited()
            try:
                worker.upload(weights or edited, None if force else info.version, load, rules, step)
            except MovedOnError:
                pass
            else:
                worker.edits = worker.edits if echo else Edits.CURRENT
                return
        if not echo:
            worker.edits = Edits.OUTDATED
            worker.pull()
        _log.warning(
            "session %r is at step %d, so the state that was saved at %s is not loaded, and nor "
            "are its weights; load_state_dict(state, force=True) would rewind the session",
            self.session.name,
            max(info.step, self.global_step),
            f"step {step}" if step else "an unknown or earlier step",
        )
