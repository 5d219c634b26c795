"""The update rules. docs/optimizers.md gives their equations."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gradserve._arrays import as_number
from gradserve.errors import InvalidArgumentError

# A rule's name and its options, as the protocol spells them.
Rule = tuple[str, dict[str, float]]


def flatten_options(options: Mapping[str, Any]) -> dict[str, float]:
    flat = dict(options)
    if "betas" in flat:
        try:
            flat["beta1"], flat["beta2"] = flat.pop("betas")
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"betas is {options['betas']!r}; expected a pair") from error
    return {name: as_number(name, value) for name, value in flat.items()}


@dataclass(frozen=True)
class Optimizer:
    """An update rule with its options. `maximize` climbs the gradient."""

    _: KW_ONLY
    maximize: bool = False


def rule_of(optimizer: Optimizer) -> Rule:
    if not isinstance(optimizer, Optimizer):
        raise InvalidArgumentError(f"the optimizer is {optimizer!r}; expected one like gs.Adam()")
    return type(optimizer).__name__.lower(), flatten_options(vars(optimizer))


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent, with momentum and Nesterov's variant as in `torch.optim.SGD`."""

    lr: float = 1e-3
    momentum: float = 0
    dampening: float = 0
    nesterov: bool = False
    weight_decay: float = 0


@dataclass(frozen=True)
class AdaGrad(Optimizer):
    """Divides by the root of the summed squares. `eps_in_sqrt=False` gives PyTorch's form."""

    lr: float = 1e-2
    eps: float = 1e-8
    initial_accumulator: float = 0
    eps_in_sqrt: bool = True
    weight_decay: float = 0
    lr_decay: float = 0


@dataclass(frozen=True)
class RMSProp(Optimizer):
    """Divides by the root of the mean square. `eps_in_sqrt=False` gives PyTorch's form."""

    lr: float = 1e-2
    rho: float = 0.9
    eps: float = 1e-8
    momentum: float = 0
    centered: bool = False
    initial_accumulator: float = 0
    eps_in_sqrt: bool = True
    weight_decay: float = 0


@dataclass(frozen=True)
class Adadelta(Optimizer):
    """As `torch.optim.Adadelta`."""

    lr: float = 1
    rho: float = 0.9
    eps: float = 1e-6
    weight_decay: float = 0


@dataclass(frozen=True)
class Adam(Optimizer):
    """As `torch.optim.Adam`, or with `eps_before_correction` as `SparseAdam`."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    amsgrad: bool = False
    weight_decay: float = 0
    eps_before_correction: bool = False


@dataclass(frozen=True)
class AdamW(Adam):
    """As `torch.optim.AdamW`: Adam with decoupled weight decay."""

    weight_decay: float = 1e-2


@dataclass(frozen=True)
class Lion(Optimizer):
    """Steps by the sign of the momentum, with decoupled weight decay."""

    lr: float = 1e-4
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0


@dataclass(frozen=True)
class FTRL(Optimizer):
    """FTRL-Proximal, as in Keras. With `l1`, most weights are exactly zero."""

    lr: float = 1e-3
    l1: float = 0
    l2: float = 0
    beta: float = 0
    initial_accumulator: float = 0.1
    weight_decay: float = 0


@dataclass(frozen=True)
class RowAdaGrad(Optimizer):
    """For tables: AdaGrad with one accumulator a row, which halves their memory."""

    lr: float = 1e-2
    eps: float = 1e-8
    weight_decay: float = 0


@dataclass(frozen=True)
class Assign(Optimizer):
    """What is pushed becomes the tensor. For values that are kept but not learned."""


@dataclass(frozen=True)
class Group:
    """The tensors in `names` take `optimizer` in place of the session's."""

    optimizer: Optimizer
    names: Iterable[str]
