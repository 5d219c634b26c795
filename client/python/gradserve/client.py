"""The way in to a server."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy.typing as npt

from gradserve import _native
from gradserve._arrays import Upload, as_name, as_number
from gradserve.errors import InvalidArgumentError
from gradserve.info import SessionInfo, parse_info
from gradserve.modes import Mode, mode_to_json
from gradserve.optimizers import Group, Optimizer, Rule, rule_of
from gradserve.session import Session, group_tensors

IfExists = Literal["join", "error", "replace"]


def _position(what: str, value: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise InvalidArgumentError(f"{what} is {value!r}; expected one of {', '.join(choices)}")
    return choices.index(value)


class Client:
    """A server that has answered. Threads may share it; each session has its own connection."""

    def __init__(self, address: str, native: _native.Client) -> None:
        self.address = address
        self._native = native

    def open(
        self,
        name: str,
        params: Mapping[str, npt.ArrayLike] | None = None,
        optimizer: Optimizer | None = None,
        *,
        groups: Mapping[str, Group] | None = None,
        mode: Mode | None = None,
        if_exists: IfExists = "join",
        role: Literal["worker", "reader"] = "worker",
    ) -> Session:
        """Creates a session, or joins one whose settings and shapes agree with those given.

        Args:
            name: With nothing else, joins the session by name alone.
            params: The initial values. A worker that joins must `pull()` the session's.
            optimizer: The rule for tensors that are in none of `groups`.
            mode: `Async()` for a new session if left out.
            if_exists: "replace" starts afresh, and is refused while other workers are connected.
            role: A reader can only pull, and is never waited for.
        """
        rules, tensors = group_tensors(params or {}, groups or {})
        if optimizer is not None:
            rules[""] = rule_of(optimizer)
        reader = _position("role", role, ("worker", "reader")) == 1
        return self._open(name, rules, tensors, mode=mode, if_exists=if_exists, reader=reader)

    def sessions(self) -> list[SessionInfo]:
        """Every session, by name."""
        return [parse_info(text) for text in self._native.list()]

    def info(self, name: str) -> SessionInfo:
        """Describes a session without joining it."""
        return parse_info(self._native.describe(as_name("the session's name", name)))

    def remove(self, name: str) -> None:
        """Deletes a session. Its workers get `NotFoundError` from then on."""
        self._native.remove(as_name("the session's name", name))

    def _open(
        self,
        name: str,
        rules: dict[str, Rule],
        tensors: Sequence[Upload],
        *,
        mode: Mode | None,
        if_exists: IfExists,
        reader: bool = False,
        load: Sequence[Upload] = (),
        step: int = 0,
        scheduled: Sequence[str] = (),
    ) -> Session:
        settings: dict[str, Any] = {} if mode is None else {"mode": mode_to_json(mode)}
        native = self._native.open(
            as_name("the session's name", name),
            rules,
            json.dumps(settings),
            tensors,
            1 + _position("if_exists", if_exists, ("join", "error", "replace")),
            reader,
            load,
            step,
            scheduled,
        )
        return Session(name, native)


def connect(
    address: str = "127.0.0.1:7470", *, timeout: float = 10, reconnect_timeout: float = 120
) -> Client:
    """Reaches the server at HOST:PORT.

    Args:
        timeout: How many seconds to keep trying.
        reconnect_timeout: How many seconds a later call keeps reconnecting and resending after it
            has lost the server. A change that is resent is applied once.
    """
    native = _native.connect(
        as_name("the address", address),
        as_number("timeout", timeout),
        as_number("reconnect_timeout", reconnect_timeout),
    )
    return Client(address, native)
