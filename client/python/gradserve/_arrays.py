"""What callers pass in, on its way to the binding."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsFloat, TypeVar, get_args

import numpy as np
import numpy.typing as npt

from gradserve.errors import InvalidArgumentError

Array = npt.NDArray[np.float32]
T = TypeVar("T")


class Upload(NamedTuple):
    """A tensor or an accumulator, with the fields of the protocol's `Tensor`."""

    name: str
    values: npt.ArrayLike
    group: str = ""
    accumulator: str = ""
    steps: int | None = None
    aliases: Sequence[str] = ()


def as_float32(name: str, values: npt.ArrayLike, *, copy: bool = False) -> Array:
    try:
        array = np.asarray(values)
        # A value that overflows becomes infinite, which the server refuses by name.
        with np.errstate(over="ignore"):
            copy = copy or not array.flags.aligned
            return array.astype(np.float32, order="C", casting="same_kind", copy=copy)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"tensor {name!r} is not an array of reals: {error}") from error


def as_dict(what: str, arrays: Mapping[str, T]) -> dict[str, T]:
    if type(arrays) is dict:
        return arrays
    if isinstance(arrays, Mapping):
        return dict(arrays)
    raise InvalidArgumentError(f"{what} is a {type(arrays).__name__}; expected arrays by name")


def as_number(what: str, value: SupportsFloat) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"{what} is {value!r}; expected a number") from error


def as_optional_number(what: str, value: SupportsFloat | None) -> float | None:
    return None if value is None else as_number(what, value)


def as_count(what: str, value: Any) -> int:
    if hasattr(value, "__index__") and 0 <= value < 2**63:
        return operator.index(value)
    raise InvalidArgumentError(f"{what} is {value!r}; expected a whole number from 0 up")


def as_name(what: str, name: str) -> str:
    if isinstance(name, str):
        return name
    raise InvalidArgumentError(f"{what} is {name!r}; expected a str")


def as_names(names: Iterable[str] | None) -> list[str]:
    """No names at all, to the binding, means every tensor."""
    if names is None:
        return []
    listed = [names] if isinstance(names, str) else [as_name("a name", name) for name in names]
    if not listed:
        raise InvalidArgumentError("names is empty; pass None for every tensor")
    return listed


def as_choice(what: str, value: str, literal: object) -> int:
    """The choice's number in the protocol's enum, which has the order of `literal`, from 1."""
    choices = get_args(literal)
    if value not in choices:
        raise InvalidArgumentError(f"{what} is {value!r}; expected one of {', '.join(choices)}")
    return choices.index(value) + 1


def as_path(path: str | os.PathLike[str]) -> str:
    return as_name("the path", os.fspath(path) if isinstance(path, os.PathLike) else path)
