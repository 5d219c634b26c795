"""The way in to a server."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy.typing as npt

from gradserve import _native
from gradserve._arrays import Upload, as_choice, as_name, as_number, as_path
from gradserve.controls import Durability, Schedule, controls_to_json
from gradserve.info import SessionInfo, parse_info
from gradserve.modes import Mode
from gradserve.optimizers import Group, Optimizer, Rule, rule_of
from gradserve.session import Session, group_tensors
from gradserve.tables import Table, tables_to_json

IfExists = Literal["join", "error", "replace"]
Role = Literal["worker", "reader"]
Wire = Literal["float32", "bfloat16", "int8"]
Address = str | Sequence[str]


def _session(name: str) -> str:
    return as_name("the session's name", name)


class Client:
    """Servers that have answered. Threads may share it; each session has its own connection."""

    def __init__(self, address: str, native: _native.Client) -> None:
        self.address = address
        self._native = native

    def open(
        self,
        name: str,
        params: Mapping[str, npt.ArrayLike] | None = None,
        optimizer: Optimizer | None = None,
        *,
        tables: Mapping[str, Table] | None = None,
        groups: Mapping[str, Group] | None = None,
        mode: Mode | None = None,
        durability: Durability | None = None,
        clip_norm: float | None = None,
        schedule: Schedule | None = None,
        if_exists: IfExists = "join",
        role: Role = "worker",
        wire: Wire = "float32",
    ) -> Session:
        """Creates a session, or joins one whose settings and shapes agree with those given.

        Args:
            name: With nothing else, joins the session by name alone.
            params: The initial values. A worker that joins must `pull()` the session's.
            optimizer: The rule for tensors that are in none of `groups`, and for tables with none.
            mode: `Async()` for a new session if left out.
            durability: What an acknowledged step survives. "log", the default: a killed server.
                "fsync": a power cut. "checkpoint": only a clean stop.
            clip_norm: Scales each update's gradients down to this global L2 norm.
            schedule: Moves the learning rate by the global step.
            if_exists: "replace" starts afresh, and is refused while other workers are connected.
            role: A reader can only pull, and is never waited for.
            wire: How this worker's steps travel. "bfloat16" halves the bytes. "int8" sends
                gradients in a byte each, and gets parameters as bfloat16. Other calls stay exact.
        """
        rules, tensors = group_tensors(params or {}, groups or {})
        if optimizer is not None:
            rules[""] = rule_of(optimizer)
        reader = as_choice("role", role, Role) == 2
        controls = controls_to_json(mode, durability, clip_norm, schedule)
        keyed = tables_to_json(tables, rules)
        return self._open(
            name, rules, tensors, controls, if_exists, reader=reader, tables=keyed, wire=wire
        )

    def sessions(self) -> list[SessionInfo]:
        """Every session, by name."""
        return [parse_info(text) for text in self._native.list()]

    def info(self, name: str) -> SessionInfo:
        """Describes a session without joining it."""
        return parse_info(self._native.describe(_session(name)))

    def remove(self, name: str) -> None:
        """Deletes a session. Its workers get `NotFoundError` from then on."""
        self._native.remove(_session(name))

    def restore(self, name: str, tag: str) -> None:
        """Takes a session back to a tagged checkpoint. Its workers get `WentBackError` once."""
        self._native.restore(_session(name), as_name("the tag", tag))

    def delete_tag(self, name: str, tag: str) -> None:
        """Deletes a tagged checkpoint."""
        self._native.delete_tag(_session(name), as_name("the tag", tag))

    def import_file(
        self,
        name: str,
        path: str | os.PathLike[str],
        optimizer: Optimizer | None = None,
        *,
        mode: Mode | None = None,
        durability: Durability | None = None,
        overwrite: bool = False,
    ) -> None:
        """Creates a session from a safetensors file.

        Args:
            optimizer: Needed for a file that gradserve did not write. Otherwise it takes the place
                of the file's optimizer and state.
            overwrite: Load the file into a session that exists, and keep its settings.
        """
        rules = {} if optimizer is None else {"": rule_of(optimizer)}
        controls = controls_to_json(mode, durability)
        name = _session(name)
        self._native.import_file(name, as_path(path), rules, controls, bool(overwrite))

    def _check_joinable(
        self,
        name: str,
        rules: dict[str, Rule],
        tensors: Sequence[Upload] = (),
        scheduled: Sequence[str] = (),
    ) -> None:
        """Raises `MismatchError` unless these agree with the session's."""
        self._open(name, rules, tensors, "", reader=True, scheduled=scheduled).close()

    def _open(
        self,
        name: str,
        rules: dict[str, Rule],
        tensors: Sequence[Upload],
        controls: str,
        if_exists: IfExists = "join",
        *,
        reader: bool = False,
        load: Sequence[Upload] = (),
        step: int = 0,
        scheduled: Sequence[str] = (),
        tables: Sequence[str] = (),
        wire: Wire = "float32",
    ) -> Session:
        native = self._native.open(
            _session(name),
            rules,
            controls,
            tensors,
            as_choice("if_exists", if_exists, IfExists),
            reader,
            load,
            step,
            scheduled,
            tables,
            as_choice("wire", wire, Wire),
        )
        return Session(name, native, self._native)


def connect(
    address: Address = "127.0.0.1:7470",
    *,
    credentials: str | os.PathLike[str] | None = None,
    timeout: float = 10,
    reconnect_timeout: float = 120,
) -> Client:
    """Reaches the server at HOST:PORT. A list, or commas, shard each new session over several.

    Args:
        credentials: The file for a server that needs a token. By default, GRADSERVE_CREDENTIALS.
        timeout: How many seconds to keep trying.
        reconnect_timeout: How many seconds a later call keeps reconnecting and resending after it
            has lost the server. A change that is resent is applied once.
    """
    listed = (
        address if isinstance(address, Sequence) and not isinstance(address, str) else [address]
    )
    address = ",".join(as_name("the address", each) for each in listed)
    native = _native.connect(
        address,
        as_number("timeout", timeout),
        as_number("reconnect_timeout", reconnect_timeout),
        None if credentials is None else as_path(credentials),
    )
    return Client(address, native)
