"""Which tensors go to the server, and under which names."""

from collections.abc import Container

import torch

from gradserve.errors import UnsupportedError
from gradserve.torch._rules import ParamGroup
from gradserve.torch._slot import Slot


def _parameter_slot(names: list[str], parameter: torch.Tensor) -> Slot:
    if isinstance(parameter, torch.nn.UninitializedParameter):
        raise UnsupportedError(f"{names[0]!r} is lazy; run the model once before wrapping")
    return Slot(names, {"": parameter}, "", is_buffer=False)


def model_slots(model: torch.nn.Module, elsewhere: Container[int]) -> dict[int, Slot]:
    """The tensors of the model's state_dict by `id`, except for those in `elsewhere`."""
    names: dict[int, list[str]] = {}
    for name, value in model.state_dict(keep_vars=True).items():
        # A session stays the same with and without torch.compile.
        names.setdefault(id(value), []).append(name.replace("_orig_mod.", ""))
    slots = {
        id(parameter): _parameter_slot(names[id(parameter)], parameter)
        for parameter in model.parameters()
        if id(parameter) in names and id(parameter) not in elsewhere
    }
    for module in model.modules():
        for key, buffer in module._buffers.items():
            if buffer is not None and id(buffer) in names and id(buffer) not in slots:
                slots[id(buffer)] = Slot(names[id(buffer)], module._buffers, key, is_buffer=True)
    return slots


def group_slots(group: ParamGroup, index: int, known: dict[int, Slot]) -> list[Slot]:
    """The slots of a group's parameters: those in `known`, or else new ones."""
    if len({id(parameter) for parameter in group["params"]}) != len(group["params"]):
        raise UnsupportedError(f"group {index} lists a parameter twice, so PyTorch steps it twice")
    names = group.get("param_names") or [f"{index}.{i}" for i in range(len(group["params"]))]
    slots = []
    for name, parameter in zip(names, group["params"], strict=True):
        slot = known.get(id(parameter)) or _parameter_slot([name], parameter)
        if slot.is_buffer:
            raise UnsupportedError(f"{slot.name!r} is both a buffer and in the optimizer")
        slots.append(slot)
    return slots
