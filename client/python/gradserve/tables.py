"""Keyed tables, and the rows that travel to and from them. docs/sparse.md has the details."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from gradserve._arrays import Array, as_choice, as_count, as_dict, as_float32, as_name, as_number
from gradserve.errors import InvalidArgumentError
from gradserve.optimizers import Optimizer, Rule, rule_of

Init = Literal["zeros", "uniform", "normal"]
Keys = npt.NDArray[np.uint64]


@dataclass(frozen=True)
class Table:
    """Rows of `dim` floats under any 64-bit keys. A row is stored once it is pushed.

    Attributes:
        optimizer: Takes the place of the session's, in a group that has the table's name.
        init, scale, seed: A row starts at zero, uniform in (-scale, scale), or normal with that
            deviation, as a function of the seed and its key. The default seed hashes the name.
        admit_after: Store a key only once this many updates have had it.
        expire_after: Drop a row that none of this many steps has had.
        max_rows: Beyond this many, drop the rows that have been idle longest.
    """

    dim: int
    optimizer: Optimizer | None = None
    _: KW_ONLY
    init: Init = "zeros"
    scale: float = 0.01
    seed: int | None = None
    admit_after: int = 1
    expire_after: int | None = None
    max_rows: int | None = None


def table_to_json(name: str, table: Table, rules: dict[str, Rule], group: str = "") -> str:
    """The protocol's `Table`. Adds the table's own rule, if it has one, to `rules`."""
    if not isinstance(table, Table):
        raise InvalidArgumentError(f"table {name!r} is {table!r}; expected a gs.Table")
    fields: dict[str, Any] = {
        "name": as_name("a table's name", name),
        "group": group if table.optimizer is None else name,
        "init": as_choice("init", table.init, Init),
        "scale": as_number("scale", table.scale),
    }
    for option in ("dim", "seed", "admit_after", "expire_after", "max_rows"):
        if (value := getattr(table, option)) is not None:
            fields[option] = as_count(option, value)
    if table.optimizer is not None:
        if name in rules:
            raise InvalidArgumentError(f"table {name!r} has an optimizer and the name of a group")
        rules[name] = rule_of(table.optimizer)
    return json.dumps(fields)


def tables_to_json(tables: Mapping[str, Table] | None, rules: dict[str, Rule]) -> list[str]:
    return [table_to_json(*entry, rules) for entry in as_dict("tables", tables or {}).items()]


def as_keys(name: str, keys: npt.ArrayLike) -> Keys:
    """A negative key is the same as its 64 bits read as unsigned."""
    try:
        array = np.asarray(keys)
        if array.dtype.kind in "fO" and isinstance(keys, Sequence):  # Python's ints may span both.
            array = np.asarray(keys, object)
            if all(isinstance(k, int | np.integer) and -(2**63) <= k < 2**64 for k in array.flat):
                array = np.array([int(k) % 2**64 for k in array.flat], "u8").reshape(array.shape)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"the keys of {name!r} are not an array: {error}") from error
    if array.dtype.kind not in "iu":
        raise InvalidArgumentError(
            f"the keys of {name!r} are {array.dtype}; expected 64-bit integers"
        )
    array = array.view(np.uint64) if array.dtype == np.int64 else array
    return array.astype(np.uint64, order="C", copy=not array.flags.aligned)


@dataclass(frozen=True, eq=False)
class Rows:
    """A row of `values` for each of `keys`: of a table, or of a tensor along its first dimension.

    `keys` may have any shape, which that of `values` starts with.
    """

    keys: npt.ArrayLike
    values: npt.ArrayLike

    def _checked(self, name: str) -> tuple[Keys, Array]:
        keys, values = as_keys(name, self.keys), as_float32(name, self.values)
        if values.shape[: keys.ndim] != keys.shape:
            raise InvalidArgumentError(
                f"the rows of {name!r} have shape {[*values.shape]}, and their keys {[*keys.shape]}"
            )
        return keys, values


class Lookup(NamedTuple):
    """Keys, and the arrays that the binding fills."""

    name: str
    keys: Keys
    values: Array
    found: npt.NDArray[np.bool_]

    @classmethod
    def of(cls, name: str, keys: npt.ArrayLike, row_shape: Sequence[int]) -> "Lookup":
        keys = as_keys(name, keys)
        values = np.empty((*keys.shape, *row_shape), np.float32)
        return cls(name, keys, values, np.empty(keys.shape, np.bool_))


def parse_records(description: str, floats: Array) -> dict[str, npt.NDArray[Any]]:
    """A table's rows, as a column for each field of their records."""
    table = json.loads(description)
    fields: list[Any] = [("keys", "u8"), ("steps", "u4"), ("idle", "u4")]
    fields += [("values", "f4", (table["dim"],))]
    fields += [(each["name"], "f4", (each["width"],)) for each in table["held"]["accumulators"]]
    records = np.frombuffer(floats.data, np.dtype(fields), int(table["held"]["rows"]))
    return {field[0]: records[field[0]] for field in fields}
