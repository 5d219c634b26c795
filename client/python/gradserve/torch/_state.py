"""Between torch.optim's per-parameter state and the server's accumulators."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from gradserve._arrays import Upload
from gradserve.errors import InvalidArgumentError, UnsupportedError
from gradserve.optimizers import Rule
from gradserve.torch._rules import ParamGroup, accumulators_of
from gradserve.torch._slot import Slot

State = Mapping[str, Any]


def steps_of(state: State) -> int:
    """torch.optim.SGD keeps no count, but has a buffer once it has stepped."""
    return int(state.get("step", state.get("momentum_buffer") is not None))


def counted_steps(states: Iterable[State]) -> int:
    """How far training had come, as far as the state tells."""
    return max((int(state.get("step", 0)) for state in states), default=0)


def to_uploads(slot: Slot, rule: Rule, state: State) -> list[Upload]:
    names = accumulators_of(rule)
    if unknown := sorted(state.keys() - {*names, "step", "momentum_buffer"}):
        raise UnsupportedError(f"the state of {slot.name!r} has {unknown}, which {rule[0]} lacks")
    uploads = []
    for name in names:
        if state.get(name) is not None:
            values = state[name].detach().to_dense().to("cpu", torch.float32).numpy()
        else:
            values = np.full(slot.shape, rule[1].get("initial_accumulator", 0), np.float32)
        uploads.append(Upload(slot.name, values, accumulator=name, steps=steps_of(state)))
    return uploads


def to_torch(parameter: torch.Tensor, rule: str, held: State) -> dict[str, torch.Tensor]:
    """One tensor's entry in `Session.state()`, as the plain optimizer would have it."""
    if held["step"] == 0 and rule != "adagrad":  # The others make their state on first use.
        return {}
    state = {} if rule == "sgd" else {"step": torch.tensor(float(held["step"]))}
    for name in held.keys() - {"step"}:
        like = torch.empty_like(parameter, dtype=torch.float32, device="cpu")
        state[name] = like.copy_(torch.from_numpy(held[name]))
    return state


def split(
    state_dict: State, groups: list[ParamGroup]
) -> tuple[list[ParamGroup], list[list[State]]]:
    """The options and the states of each of `groups`, as `state_dict` has them."""
    saved = state_dict["param_groups"]
    sizes, expected = ([len(group["params"]) for group in each] for each in (saved, groups))
    if sizes != expected:
        raise InvalidArgumentError(f"the state has groups of {sizes} tensors; expected {expected}")
    return (
        [{key: value for key, value in group.items() if key != "params"} for group in saved],
        [[state_dict["state"].get(index, {}) for index in group["params"]] for group in saved],
    )
