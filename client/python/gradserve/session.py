"""A worker's or a reader's handle on one session."""

import os
import weakref
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any, Literal, SupportsFloat, overload

import numpy as np
import numpy.typing as npt

from gradserve import _native
from gradserve._arrays import (
    Array,
    Upload,
    as_count,
    as_dict,
    as_float32,
    as_name,
    as_names,
    as_optional_number,
    as_path,
)
from gradserve._background import Background
from gradserve.errors import InvalidArgumentError
from gradserve.info import SessionInfo, parse_info
from gradserve.optimizers import Group, Rule, flatten_options, rule_of
from gradserve.tables import Lookup, Rows, Table, as_keys, parse_records, tables_to_json

Arrays = Mapping[str, npt.ArrayLike]
Values = Mapping[str, npt.ArrayLike | Rows]


def _copy(name: str, values: npt.ArrayLike | Rows) -> Array | Rows:
    if isinstance(values, Rows):
        return Rows(*(array.copy() for array in values._checked(name)))
    return as_float32(name, values, copy=True)


def group_tensors(
    params: Arrays, groups: Mapping[str, Group]
) -> tuple[dict[str, Rule], list[Upload]]:
    tensors = {name: Upload(name, values) for name, values in as_dict("params", params).items()}
    for group_name, group in groups.items():
        for name in as_names(group.names):
            if name not in tensors or tensors[name].group:
                cause = "another group lists too" if name in tensors else "is not in params"
                raise InvalidArgumentError(f"group {group_name!r} lists {name!r}, which {cause}")
            tensors[name] = tensors[name]._replace(group=group_name)
    return {name: rule_of(group.optimizer) for name, group in groups.items()}, [*tensors.values()]


class Session:
    """Made by `Client.open`. Threads may share it, and their calls take turns.

    Arrays that are float32 and C-ordered are sent without a copy; others are converted. An array
    that a call returned never changes afterwards. Ctrl-C interrupts any wait, and the change in
    flight is then applied whole or not at all.
    """

    def __init__(self, name: str, native: _native.Session, client: _native.Client) -> None:
        self.name = name
        self._client = client
        self._native = native
        self._background = Background(native)
        weakref.finalize(self, self._background.finalize)

    @property
    def created(self) -> bool:
        """Whether `open` made the session, and did not join it."""
        return self._native.created

    @property
    def version(self) -> int:
        """The number of updates in the values that this worker last received."""
        return self._native.version

    @property
    def global_step(self) -> int:
        """The number of optimizer steps in the values that this worker last received."""
        return self._native.global_step

    @property
    def diverged(self) -> bool:
        """Whether a parameter has saturated at 2**50."""
        return self._native.diverged

    @property
    def dropped(self) -> bool:
        """Whether the last step's gradients came too late, and were not applied on every shard."""
        return self._native.dropped

    @property
    def partly_applied(self) -> bool:
        """Whether some shards dropped the last step's gradients, and the others applied them."""
        return self._native.partly_applied

    @property
    def worker(self) -> str:
        """The id under which the server, and other workers' warnings, know this worker."""
        return self._native.worker

    def step(
        self,
        gradients: Values,
        *,
        weight: SupportsFloat | None = None,
        loss: SupportsFloat | None = None,
        out: Mapping[str, Array] | None = None,
        lookup: Arrays | None = None,
    ) -> dict[str, Array]:
        """Pushes gradients, and returns the parameters as they are just after this update.

        Args:
            gradients: Arrays or `Rows`, by name. What is left out is left alone.
            weight: How many samples the gradients are the mean of.
            loss: Shown to operators.
            out: Arrays to fill and return in place of new ones. Only these tensors are fetched.
            lookup: Keys by name, such as the next batch's. The result has their rows by that name.
        """
        self._background.wait()
        return self._step(
            as_dict("gradients", gradients),
            None if out is None else as_dict("out", out),
            as_optional_number("weight", weight),
            as_optional_number("loss", loss),
            lookup,
        )

    def skip(self) -> dict[str, Array]:
        """As `step`, for a worker that has no gradient this time. The others go on without it."""
        self._background.wait()
        return self._native.step({}, None, None, None, True, ())

    def submit(
        self,
        gradients: Values,
        *,
        weight: SupportsFloat | None = None,
        loss: SupportsFloat | None = None,
        lookup: Arrays | None = None,
    ) -> Future[dict[str, Array]]:
        """Starts a `step` on a copy of the gradients. Later calls run after it."""
        copies = {n: _copy(n, g) for n, g in as_dict("gradients", gradients).items()}
        keys = {n: as_keys(n, k).copy() for n, k in as_dict("lookup", lookup or {}).items()}
        weight = as_optional_number("weight", weight)
        loss = as_optional_number("loss", loss)
        return self._background.submit(lambda: self._step(copies, None, weight, loss, keys))

    @overload
    def lookup(self, name: str, keys: npt.ArrayLike) -> Array: ...

    @overload
    def lookup(
        self, name: str, keys: npt.ArrayLike, *, return_found: Literal[True]
    ) -> tuple[Array, npt.NDArray[np.bool_]]: ...

    def lookup(
        self, name: str, keys: npt.ArrayLike, *, return_found: bool = False
    ) -> Array | tuple[Array, npt.NDArray[np.bool_]]:
        """Returns a row for each key, of a table or a tensor. It stores nothing.

        With `return_found`, also whether each row is stored, and is not an initial value.
        """
        self._background.wait()
        wanted = self._lookup(name, keys)
        self._native.lookup([wanted])
        return (wanted.values, wanted.found) if return_found else wanted.values

    def table(self, name: str) -> dict[str, npt.NDArray[Any]]:
        """Every stored row at one version: its "keys", "values", "steps" and accumulators."""
        self._background.wait()
        return parse_records(*self._native.table(as_name("the table's name", name)))

    @overload
    def pull(
        self, names: Iterable[str] | None = None, *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]: ...

    @overload
    def pull(
        self,
        names: Iterable[str] | None = None,
        *,
        if_newer_than: int | None,
        out: Mapping[str, Array] | None = None,
    ) -> dict[str, Array] | None: ...

    def pull(
        self,
        names: Iterable[str] | None = None,
        *,
        if_newer_than: int | None = None,
        out: Mapping[str, Array] | None = None,
    ) -> dict[str, Array] | None:
        """Returns the parameters, or None if the session is not past version `if_newer_than`."""
        if names is not None and out is not None:
            raise InvalidArgumentError("out names the tensors already; expected names or out")
        self._background.wait()
        return self._native.pull(
            as_names(names),
            None if out is None else as_dict("out", out),
            None if if_newer_than is None else as_count("if_newer_than", if_newer_than),
        )

    def state(self, names: Iterable[str] | None = None) -> dict[str, dict[str, Any]]:
        """Each tensor's accumulators by name, and its "step" count, all from one version."""
        self._background.wait()
        state: dict[str, dict[str, Any]] = {}
        for name, values, accumulator, steps in self._native.state(as_names(names)):
            state.setdefault(name, {"step": steps})
            if accumulator:
                state[name][accumulator] = values
        return state

    def set(self, *, group: str | None = None, **options: Any) -> None:
        """Changes options, such as `lr=0.01`: in one group, or wherever the session has them.

        `clip_norm` and the options of the mode and the schedule can be set too.
        """
        self._background.wait()
        self._native.set(group, [*flatten_options(options).items()])

    def add(
        self,
        params: Arrays | None = None,
        *,
        tables: Mapping[str, Table] | None = None,
        groups: Mapping[str, Group] | None = None,
    ) -> None:
        """Adds tensors and tables. One that the session has already keeps its values."""
        rules, tensors = group_tensors(params or {}, groups or {})
        added = tables_to_json(tables, rules)
        held = self.info().groups
        new = {name: rule for name, rule in rules.items() if name not in held}
        self._native.edit(new, tensors, added, (), None, None)

    def load(self, params: Values, *, if_version: int | None = None) -> None:
        """Overwrites tensors, or `Rows` of tables.

        With `if_version`, raises `MovedOnError` at any other version.
        """
        self._background.wait()
        version = None if if_version is None else as_count("if_version", if_version)
        self._native.load(as_dict("params", params), version)

    def checkpoint(self, tag: str = "") -> int:
        """Saves the session now, and returns the step. A tag keeps it for `Client.restore`."""
        self._background.wait()
        return self._client.checkpoint(self.name, as_name("the tag", tag))

    def export(self, path: str | os.PathLike[str], *, state: bool = False) -> None:
        """Writes the parameters to a safetensors file here. `state` adds the optimizer's."""
        self._background.wait()
        self._native.export(as_path(path), bool(state))

    def info(self) -> SessionInfo:
        """Describes the session as it is now."""
        self._background.wait()
        return parse_info(self._native.describe())

    def close(self) -> None:
        """Finishes the submitted steps, and leaves. The session stays on the server."""
        self._background.close()

    def _lookup(self, name: str, keys: npt.ArrayLike) -> Lookup:
        return Lookup.of(name, keys, self._native.row_shape(as_name("the table's name", name)))

    def _step(
        self,
        gradients: Values,
        out: dict[str, Array] | None,
        weight: float | None,
        loss: float | None,
        lookup: Arrays | None,
    ) -> dict[str, Array]:
        if not lookup:
            return self._native.step(gradients, out, weight, loss, False, ())
        wanted = [self._lookup(*entry) for entry in as_dict("lookup", lookup).items()]
        params = self._native.step(gradients, out, weight, loss, False, wanted)
        return params | {each.name: each.values for each in wanted}

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._background.close(interrupted=isinstance(error, KeyboardInterrupt))
