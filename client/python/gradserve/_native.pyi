import builtins
from collections.abc import Mapping, Sequence

import numpy.typing as npt

from gradserve._arrays import Array, Upload
from gradserve.optimizers import Rule
from gradserve.tables import Lookup, Rows

class Replica:
    fingerprints: list[int]
    def append(
        self, name: str, shape: Sequence[int], wire: int, watched: int, size: int, dormant: bool, /
    ) -> None: ...
    def remember(self, positions: Sequence[int], /) -> None: ...
    def edited(self, also: list[int], /) -> list[int]: ...

class Session:
    created: bool
    version: int
    global_step: int
    diverged: bool
    dropped: bool
    partly_applied: bool
    setbacks: int
    worker: str
    def step(
        self,
        gradients: Mapping[str, npt.ArrayLike | Rows],
        out: dict[str, Array] | None,
        weight: float | None,
        loss: float | None,
        skip: bool,
        lookups: Sequence[Lookup],
        /,
    ) -> dict[str, Array]: ...
    def lookup(self, lookups: Sequence[Lookup], /) -> None: ...
    def row_shape(self, name: str, /) -> list[int]: ...
    def table(self, name: str, /) -> tuple[str, Array]: ...
    def load(self, params: dict[str, npt.ArrayLike | Rows], if_version: int | None, /) -> None: ...
    def pull(
        self, names: list[str], out: dict[str, Array] | None, if_newer_than: int | None, /
    ) -> dict[str, Array] | None: ...
    def state(self, names: list[str], /) -> list[tuple[str, Array, str, int]]: ...
    def edit(
        self,
        rules: dict[str, Rule],
        add: Sequence[Upload],
        tables: Sequence[str],
        load: Sequence[Upload],
        step: int | None,
        if_version: int | None,
        /,
    ) -> int: ...
    def set(self, group: str | None, options: list[tuple[str, float]], /) -> None: ...
    def describe(self) -> str: ...
    def step_replica(
        self,
        replica: Replica,
        gradients: list[int],
        owners: object,
        rows: dict[str, Rows],
        lookups: Sequence[Lookup],
        rules: dict[str, Rule],
        version: int,
        weight: float | None,
        loss: float | None,
        skip: bool,
        /,
    ) -> list[int]: ...
    def pull_replica(self, replica: Replica, /) -> list[int]: ...
    def export(self, path: str, state: bool, /) -> None: ...
    def close(self) -> None: ...
    def abandon(self) -> None: ...

class Client:
    def open(
        self,
        name: str,
        rules: dict[str, Rule],
        settings: str,
        tensors: Sequence[Upload],
        if_exists: int,
        reader: bool,
        load: Sequence[Upload],
        step: int,
        scheduled: Sequence[str],
        tables: Sequence[str],
        wire: int,
        /,
    ) -> Session: ...
    def list(self) -> builtins.list[str]: ...
    def describe(self, name: str, /) -> str: ...
    def set(self, name: str, settings: str, /) -> None: ...
    def checkpoint(self, name: str, tag: str, /) -> int: ...
    def delete_tag(self, name: str, tag: str, /) -> None: ...
    def restore(self, name: str, tag: str, /) -> None: ...
    def import_file(
        self, name: str, path: str, rules: dict[str, Rule], settings: str, overwrite: bool, /
    ) -> None: ...
    def remove(self, name: str, /) -> None: ...

def connect(
    address: str, timeout: float, reconnect_timeout: float, credentials: str | None, /
) -> Client: ...
