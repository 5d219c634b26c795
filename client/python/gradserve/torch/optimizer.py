"""A torch optimizer whose steps run on a server."""

import copy
import logging
import secrets
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn, SupportsFloat

import torch

from gradserve import controls
from gradserve._arrays import Upload, as_count, as_optional_number
from gradserve.client import Address, Client, IfExists, Wire
from gradserve.errors import InvalidArgumentError, MovedOnError, UnsupportedError
from gradserve.modes import Mode, Stale, Sync
from gradserve.optimizers import Rule
from gradserve.session import Session
from gradserve.torch import _rules, _state
from gradserve.torch._follower import Follower
from gradserve.torch._options import Options
from gradserve.torch._slot import Slot, as_loss
from gradserve.torch._tensors import Tensors
from gradserve.torch._worker import Edits

_log = logging.getLogger("gradserve")


class _StateElsewhere(defaultdict[torch.Tensor, Any]):
    """Empty, yet true: torch.distributed.checkpoint takes a step to fill a state that is false."""

    def __bool__(self) -> bool:
        return True


class RemoteOptimizer(torch.optim.Optimizer):
    """Wraps SGD, Adagrad, RMSprop, Adadelta, Adam, AdamW or SparseAdam, and steps on a server.

    The first worker creates the session from its model and from any state that `optimizer` has.
    A later one takes the session's weights. Use this object from then on, not `optimizer`.

    Args:
        address: HOST:PORT, a list of shards, or a `Client`.
        name: The session's name.
        model: Names the tensors by their `state_dict` keys, and keeps buffers and untrained
            parameters on the server too. Without it, a restart loses BatchNorm's statistics.
        mode: How several workers are combined. Without one, only one worker may push.
        if_exists, durability, clip_norm, schedule, wire: As in `Client.open`.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        address: Address | Client,
        name: str,
        *,
        model: torch.nn.Module | None = None,
        mode: Mode | None = None,
        if_exists: IfExists = "join",
        durability: controls.Durability | None = None,
        clip_norm: float | None = None,
        schedule: controls.Schedule | None = None,
        wire: Wire = "float32",
    ) -> None:
        _rules.check_supported(optimizer)
        super().__init__(optimizer.param_groups, optimizer.defaults)
        self.state = _StateElsewhere(dict)
        # Shared, so that a scheduler or a hook on either object works.
        self.param_groups = optimizer.param_groups
        vars(self).update({k: v for k, v in vars(optimizer).items() if k.endswith("_hooks")})
        vars(optimizer)["_opt_called"] = True  # Or a scheduler warns that it never steps.
        # Otherwise GradScaler does not call step() on overflow, and the other workers would wait.
        self._step_supports_amp_scaling = isinstance(mode, Sync | Stale)
        self._wrapped = optimizer
        self._token = secrets.token_hex(8)

        tensors = self._tensors = Tensors(address, name, model, self.param_groups)
        self._groups = [tensors.assign(g, i, str(i)) for i, g in enumerate(self.param_groups)]
        states = [[optimizer.state.get(p, {}) for p in g["params"]] for g in self.param_groups]
        step = _state.counted_steps(state for group in states for state in group)
        self._options = Options(optimizer, position=step)
        rules = self._options.rules()
        stepped = any(_state.steps_of(state) for group in states for state in group)
        load = self._uploads(rules, states) if stepped else []
        self._worker = tensors.open(
            rules, mode, if_exists, load=load, step=step,
            scheduled=_rules.SCHEDULED if self._options.has_scheduler or load else (),
            durability=durability, clip_norm=clip_norm, schedule=schedule, wire=wire,
        )  # fmt: skip
        self.session: Session = self._worker.session
        self._compared_at: int | None = 0  # The setback after which the options were last compared.
        if not self.session.created:
            self._worker.join()
            self._compared_at = None
            self._options.joined_late = self.global_step > 0
            if load:
                self._resume(load, rules, step)
        optimizer.state.clear()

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
        try:
            self._push(weight, loss)
        except BaseException:
            vars(self).pop("grad_scale", None)  # Or GradScaler would apply it to the next step too.
            raise
        return result

    def follow(self, scheduler: Any, *, every: int = 1) -> None:
        """Keeps a scheduler at the global step, across restarts and with any number of workers.

        Call it right after making the scheduler. The script may go on stepping the scheduler, or
        not. For one that is meant to step once an epoch, `every` is the steps in an epoch.
        """
        if self._options.follower is not None:
            raise InvalidArgumentError("it follows a scheduler already; use a ChainedScheduler")
        follower = Follower(scheduler, self.param_groups, as_count("every", every))
        follower.move_to(self.global_step, loaded=True)
        self._options.follower = follower

    def pull(self) -> None:
        """Writes the session's present weights into the model, over any edits."""
        self._worker.pull()

    def upload(self) -> None:
        """Overwrites the session's weights with the model's, whatever steps that undoes."""
        self._worker.overwrite()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Extends the session. If it has the group already, the model takes its weights."""
        if not hasattr(self, "_worker"):  # The base class is still setting up.
            super().add_param_group(param_group)
            return
        self._options.catch_up(self.global_step)
        name, held = str(len(self._groups)), self.session.info().groups
        super().add_param_group(param_group)
        try:
            rules = {name: _rules.rule_of_group(self._wrapped, param_group)}
            if name in held:
                self._tensors.client._check_joinable(self.session.name, rules)
            slots = self._tensors.add(param_group, len(self._groups), {} if name in held else rules)
        except BaseException:
            self.param_groups.pop()
            raise
        self._groups.append(slots)
        self._options.add(name, held)
        self._plan_sparse()

    def state_dict(self) -> dict[str, Any]:
        """The session's state, in the form that the plain optimizer saves and loads."""
        held = self.session.state([slot.name for slot in self._slots()])
        for slots, (rule, _) in zip(self._groups, self._options.rules().values(), strict=True):
            for slot in slots:
                if state := _state.to_torch(slot.tensor, rule, held[slot.name]):
                    if slot.had_sparse and "momentum_buffer" in state:  # As SGD itself keeps it.
                        state["momentum_buffer"] = state["momentum_buffer"].to_sparse(1)
                    self.state[slot.tensor] = state
        try:
            # A checkpoint is as old as the weights that are saved beside it.
            return super().state_dict() | {
                "gradserve": {"step": self.global_step, "by": self._token}
            }
        finally:
            self.state.clear()

    def load_state_dict(
        self, state_dict: dict[str, Any], *, force: bool = False, step: int | None = None
    ) -> None:
        """Uploads saved state, unless it is older than the session's.

        Args:
            force: Upload it even so, and rewind the session.
            step: When it was saved. Only the plain torch.optim.SGD's state does not say.
        """
        state_dict = state_dict.copy()
        for before in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = before(self, state_dict) or state_dict
        options, states = _state.split(state_dict, self.param_groups)
        groups = [g | copy.deepcopy(o) for g, o in zip(self.param_groups, options, strict=True)]
        rules = {
            str(i): _rules.rule_of_group(self._wrapped, group) for i, group in enumerate(groups)
        }
        load = self._uploads(rules, states)
        mark = state_dict.get("gradserve", {})
        saved_at = mark.get("step", _state.counted_steps(state_dict["state"].values()))
        step = saved_at if step is None else as_count("step", step)
        # Accelerate loads what it has just saved. That says nothing of the weights or the schedule.
        echo = mark.get("by") == self._token and not self._worker.has_pushed and not force
        self._resume(load, {} if echo else rules, step, force=force, echo=echo)
        for group, loaded in zip(self.param_groups, groups, strict=True):
            group.update(loaded)
        self._plan_sparse()
        if not echo:
            self._options.loaded(step)
        for after in self._optimizer_load_state_dict_post_hooks.values():
            after(self)

    def close(self) -> None:
        """Uploads any edits since the last step, and leaves. The session stays on the server."""
        try:
            self._worker.upload_last_edits()
        finally:
            self._tensors.close()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise UnsupportedError("a RemoteOptimizer cannot be pickled or copied; save state_dict()")

    def _push(self, weight: SupportsFloat | None, loss: SupportsFloat | None) -> None:
        if [len(group["params"]) for group in self.param_groups] != [*map(len, self._groups)]:
            raise UnsupportedError("param_groups was edited; use add_param_group to add tensors")
        worker, options = self._worker, self._options
        if self._compared_at != worker.setbacks:
            options.compare(self.session.info().groups)
            self._compared_at = worker.setbacks
            self._plan_sparse()
        changes = options.changes(worker.global_step)
        if not worker.has_pushed or any(
            changed.keys() != {"lr"} for _, changed in changes.values()
        ):
            self._plan_sparse()
        if not worker.has_pushed and worker.global_step > 0 and self._tensors.trained_tables:
            self._warn_of_empty_tables()
        if type(self._wrapped) is torch.optim.SparseAdam:
            self._refuse_dense()
        skip = self._step_supports_amp_scaling and not self._unscale()
        weight = as_optional_number("weight", weight)
        applied = worker.push(changes, weight, as_loss(loss), skip=skip)
        options.stepped(changes if applied else {})

    def _slots(self) -> list[Slot]:
        return [slot for slots in self._groups for slot in slots]

    def _plan_sparse(self) -> None:
        for group, slots in zip(self.param_groups, self._groups, strict=True):
            takes = _rules.takes_sparse(self._wrapped, group)
            for slot in slots:
                # In PyTorch, momentum keeps moving the rows that a gradient leaves out.
                slot.sparse = None if not takes else "dense" if group.get("momentum") else "rows"

    def _warn_of_empty_tables(self) -> None:
        for name, table in self.session.info().tables.items():
            if name in self._tensors.trained_tables and table.rows + table.candidates == 0:
                _log.warning(
                    "table %r has no rows at step %d; a state_dict has none, but an export has",
                    name, self.global_step,
                )  # fmt: skip

    def _refuse_dense(self) -> None:
        for slot in (slot for slot in self._slots() if not slot.is_proxy):
            if slot.tensor.grad is not None and not slot.tensor.grad.is_sparse:
                raise UnsupportedError(f"the gradient of {slot.name!r} is dense; use Adam for it")

    def _unscale(self) -> bool:
        """Does GradScaler's part, with what it has left on this object. False on overflow."""
        if vars(self).get("found_inf"):
            return False
        if (scale := vars(self).get("grad_scale")) is not None:
            for slot in self._slots():
                if slot.tensor.grad is not None:
                    slot.tensor.grad.detach().div_(scale)
        return True

    def _uploads(self, rules: dict[str, Rule], states: list[list[_state.State]]) -> list[Upload]:
        return [
            upload
            for slots, rule, group in zip(self._groups, rules.values(), states, strict=True)
            for slot, state in zip(slots, group, strict=True)
            for upload in _state.to_uploads(slot, rule, state)
        ]

    def _resume(
        self,
        load: list[Upload],
        rules: dict[str, Rule],
        step: int,
        *,
        force: bool = False,
        echo: bool = False,
    ) -> None:
        """Uploads the state of a checkpoint, with the weights that came from it, if it is new."""
        worker, info = self._worker, self.session.info()
        if force or step >= info.step:
            if force or step > info.step or (info.step == 0 and not echo):
                worker.bring_back()
            edited = [] if echo else worker.replica.edited(thorough=True)
            try:
                worker.upload(edited, None if force else info.version, load, rules, step)
            except MovedOnError:
                pass
            else:
                worker.edits = worker.edits if echo else Edits.CURRENT
                return
        if not echo:
            worker.edits = Edits.OUTDATED
            worker.set_aside(worker.replica.edited(thorough=True))
        _log.warning(
            "session %r is at step %d, so the state from step %s is not loaded, and nor are its "
            "weights; load_state_dict(state, force=True) would rewind the session",
            self.session.name,
            max(info.step, self.global_step),
            step or "0, or from torch.optim.SGD, which saves no count,",
        )
