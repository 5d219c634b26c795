"""How the pushes of several workers are combined. docs/workers.md has the details."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Async:
    """Each push is applied as it arrives, unless it missed more than `max_staleness` updates."""

    max_staleness: int | None = None


@dataclass(frozen=True)
class Solo:
    """One worker pushes. Another is refused for as long as that one is connected."""


@dataclass(frozen=True)
class Sync:
    """One update a round, from the weighted mean of the workers' gradients.

    Attributes:
        workers: The first round waits until this many have joined. Later ones wait for whoever is
            there.
        quorum: Close a round shortly after this many have pushed.
        timeout: Seconds from a round's first push until it closes without the rest.
    """

    workers: int
    quorum: int | None = None
    timeout: float = 600


@dataclass(frozen=True)
class Stale:
    """A worker waits while it is more than `slack` steps ahead of the slowest, up to `timeout`."""

    slack: int
    timeout: float = 600


Mode = Async | Solo | Sync | Stale

# As the protocol spells them.
MODES: dict[str, type[Mode]] = {"asynchronous": Async, "solo": Solo, "sync": Sync, "stale": Stale}
