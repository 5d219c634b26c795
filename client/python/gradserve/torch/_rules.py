"""torch.optim's parameter groups, as the server's rules."""

from typing import Any

import torch

from gradserve.errors import UnsupportedError
from gradserve.optimizers import Rule, flatten_options

ParamGroup = dict[str, Any]

_COMMON = ("lr", "weight_decay", "maximize")
# The keys of a group that decide its update.
KEYS: dict[type, tuple[str, ...]] = {
    torch.optim.SGD: (*_COMMON, "momentum", "dampening", "nesterov"),
    torch.optim.Adagrad: (*_COMMON, "eps", "lr_decay"),
    torch.optim.RMSprop: (*_COMMON, "eps", "alpha", "momentum", "centered"),
    torch.optim.Adadelta: (*_COMMON, "eps", "rho"),
    torch.optim.Adam: (*_COMMON, "eps", "betas", "amsgrad"),
    torch.optim.AdamW: (*_COMMON, "eps", "betas", "amsgrad"),
    torch.optim.SparseAdam: ("lr", "maximize", "eps", "betas"),
}
# The options that torch's schedulers move.
SCHEDULED = ("lr", "momentum", "beta1")
# Those that no key of a group sets.
FIXED = ("initial_accumulator", "eps_in_sqrt", "eps_before_correction")


def check_supported(optimizer: torch.optim.Optimizer) -> None:
    # A subclass may step differently.
    if type(optimizer) not in KEYS:
        supported = ", ".join(kind.__name__ for kind in KEYS)
        kind = f"{type(optimizer).__module__}.{type(optimizer).__qualname__}"
        raise UnsupportedError(f"cannot run {kind} on the server; it has torch.optim's {supported}")


def rule_of_group(optimizer: torch.optim.Optimizer, group: ParamGroup) -> Rule:
    if group.get("differentiable"):
        raise UnsupportedError("differentiable=True needs autograd, which the server lacks")
    name = "adamw" if group.get("decoupled_weight_decay") else type(optimizer).__name__.lower()
    options = flatten_options({key: group[key] for key in KEYS[type(optimizer)]})
    if name == "adagrad":
        # PyTorch ignores a group's own value.
        options["initial_accumulator"] = optimizer.defaults["initial_accumulator_value"]
    if name == "rmsprop":
        options["rho"] = options.pop("alpha")
    if name in ("adagrad", "rmsprop"):
        options["eps_in_sqrt"] = False
    if name == "sparseadam":
        return "adam", options | {"eps_before_correction": True}
    return name, options


def takes_sparse(optimizer: torch.optim.Optimizer, group: ParamGroup) -> bool:
    """Whether PyTorch itself would step on a sparse gradient."""
    kinds = (torch.optim.SGD, torch.optim.Adagrad, torch.optim.SparseAdam)
    return type(optimizer) in kinds and not group.get("weight_decay")


def accumulators_of(rule: Rule) -> list[str]:
    """The names of a rule's state, which are the same in PyTorch and on the server."""
    name, options = rule
    always = {
        "sgd": [],
        "adagrad": ["sum"],
        "rmsprop": ["square_avg"],
        "adadelta": ["square_avg", "acc_delta"],
    }.get(name, ["exp_avg", "exp_avg_sq"])
    optional = {"momentum": "momentum_buffer", "centered": "grad_avg", "amsgrad": "max_exp_avg_sq"}
    return always + [state for option, state in optional.items() if options.get(option)]


def set_option(group: ParamGroup, name: str, value: float) -> None:
    """Sets the group's key for an option as the server names it."""
    if name in ("beta1", "beta2"):
        first, second = group["betas"]
        group["betas"] = (value, second) if name == "beta1" else (first, value)
    else:
        group["alpha" if name == "rho" and "alpha" in group else name] = value
