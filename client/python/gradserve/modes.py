"""How the pushes of several workers are combined."""

from dataclasses import dataclass
from typing import Any

from gradserve.errors import InvalidArgumentError


@dataclass(frozen=True)
class Async:
    """Each push is applied as it arrives."""


@dataclass(frozen=True)
class Solo:
    """One worker pushes. Another is refused for as long as that one is connected."""


Mode = Async | Solo

_FIELDS: dict[type, str] = {Async: "asynchronous", Solo: "solo"}


def mode_to_json(mode: Mode) -> dict[str, Any]:
    if type(mode) not in _FIELDS:
        raise InvalidArgumentError(f"the mode is {mode!r}; expected one like gs.Async()")
    return {_FIELDS[type(mode)]: {}}


def mode_from_json(fields: dict[str, Any]) -> Mode:
    return Solo() if "solo" in fields else Async()
