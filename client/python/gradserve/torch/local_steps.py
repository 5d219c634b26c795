"""Workers that train alone, and now and then combine their progress through a server."""

from collections.abc import Callable
from typing import Any, SupportsFloat

import torch

from gradserve._arrays import as_count, as_number
from gradserve.client import Address, Client, IfExists, Wire
from gradserve.controls import Durability, Schedule
from gradserve.errors import InvalidArgumentError, UnsupportedError
from gradserve.modes import Mode
from gradserve.optimizers import SGD, Optimizer, rule_of
from gradserve.session import Session
from gradserve.torch._slot import Slot, as_loss
from gradserve.torch._tensors import Tensors

DILOCO = SGD(lr=0.7, momentum=0.9, nesterov=True)


class LocalSteps(torch.optim.Optimizer):
    """Steps `inner_optimizer` here, and after `every` steps pushes how far the weights have moved.

    The server takes that change for a gradient, and applies `outer` to it. The default is DiLoCo's
    Nesterov; `gs.SGD(lr=1)` gives FedAvg, and `gs.Adam(...)` FedAdam. Buffers are averaged. The
    inner optimizer may be any, and its state stays with this worker.

    The other arguments are as in `RemoteOptimizer`.
    """

    _start: dict[Slot, torch.Tensor]

    def __init__(
        self,
        model: torch.nn.Module,
        inner_optimizer: torch.optim.Optimizer,
        address: Address | Client,
        name: str,
        *,
        every: int,
        outer: Optimizer = DILOCO,
        mode: Mode | None = None,
        if_exists: IfExists = "join",
        durability: Durability | None = None,
        clip_norm: float | None = None,
        schedule: Schedule | None = None,
        wire: Wire = "float32",
    ) -> None:
        self._every = as_count("every", every)
        if self._every == 0:
            raise InvalidArgumentError("every is 0; expected at least 1")
        super().__init__(inner_optimizer.param_groups, inner_optimizer.defaults)
        self._inner = inner_optimizer
        self._share()
        self._tensors = Tensors(address, name, model, self.param_groups)
        if self._tensors.tables:
            raise UnsupportedError("LocalSteps cannot train a table; use RemoteOptimizer")
        self._trained = [
            slot
            for index, group in enumerate(self.param_groups)
            for slot in self._tensors.assign(group, index, to="")
        ]
        self._worker = self._tensors.open(
            {"": rule_of(outer)}, mode, if_exists,
            durability=durability, clip_norm=clip_norm, schedule=schedule, wire=wire,
        )  # fmt: skip
        self.session: Session = self._worker.session
        if not self.session.created:
            self._worker.join()
        self._start_interval()

    @property
    def global_step(self) -> int:
        """How many outer steps the weights had taken when this interval began."""
        return self._worker.global_step

    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        weight: SupportsFloat = 1,
        loss: SupportsFloat | None = None,
    ) -> Any:
        """Takes one inner step. An interval weighs as much as its steps' `weight` together."""
        if self._steps == 0:
            # Weights that were loaded since the last interval are no part of this one's change.
            if self._worker.reconcile() is None:
                return None
            self._start = {s: s.tensor.detach().clone() for s in self._trained}
        result = self._inner.step() if closure is None else self._inner.step(closure)
        self._steps += 1
        self._weight += as_number("weight", weight)
        if self._steps >= self._every:
            self._push(as_loss(loss))
        return result

    def pull(self) -> None:
        """Drops the unfinished interval, and writes the session's weights into the model."""
        self._worker.pull()
        self._start_interval()

    def upload(self) -> None:
        """Overwrites the session's weights with the model's, whatever steps that undoes."""
        self._worker.overwrite()
        self._start_interval()

    def close(self) -> None:
        """Pushes the unfinished interval, and leaves the session."""
        try:
            if self._steps > 0:
                self._push(None)
        finally:
            self._tensors.close()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Not possible once the session is open."""
        if hasattr(self, "_worker"):
            raise UnsupportedError(
                "LocalSteps cannot add a parameter group; add it before wrapping"
            )
        super().add_param_group(param_group)

    def state_dict(self) -> dict[str, Any]:
        """The inner optimizer's state. The outer one's is on the server."""
        return self._inner.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads the inner optimizer's state."""
        self._inner.load_state_dict(state_dict)
        self._share()

    def _share(self) -> None:
        self.param_groups, self.state = self._inner.param_groups, self._inner.state

    def _start_interval(self) -> None:
        self._steps, self._weight = 0, 0.0
        self._start = {}

    def _push(self, loss: float | None) -> None:
        changes = {
            slot: start.float() - slot.tensor.detach()
            for slot, start in self._start.items()
            if slot.tensor.requires_grad
        }
        if not self._worker.push({}, self._weight, loss, changes=changes):
            self._worker.pull()
        self._start_interval()
