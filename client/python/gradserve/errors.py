"""Every failure is an `Error`. A call that a server refuses changes nothing there."""


class Error(Exception):
    """The base of gradserve's errors."""


class InvalidArgumentError(Error, ValueError):
    """A name, shape, type or option is wrong."""


class BadValueError(InvalidArgumentError):
    """A tensor holds a NaN, an infinity or a magnitude past 2**50."""


class UnsupportedError(Error):
    """The PyTorch adapter cannot reproduce something exactly, and so refuses it."""


class NotFoundError(Error):
    """The session does not exist, or no longer does."""


class AlreadyExistsError(Error):
    """The session exists, and `if_exists="error"` was given."""


class MismatchError(Error):
    """The settings, the tensors or the list of shards differ from those of the session."""


class InUseError(Error):
    """Other workers are connected to the session."""


class MovedOnError(Error):
    """Another worker has updated the session, and overwriting it would lose that update."""


class SessionLostError(Error):
    """The session was replaced, or has forgotten this worker. Open it again."""


class WentBackError(Error):
    """After a restore or a crash, the session has lost changes seen here. Pull, and carry on."""


class PartlyAppliedError(Error):
    """Some shards applied the change, and another refused it or was lost, as the message says."""


class DamagedError(Error):
    """Stored files are damaged. The message says which, and how to proceed."""


class TimedOutError(Error, TimeoutError):
    """Too few workers came for the first round, or a push stalled."""


class ResourceExhaustedError(Error):
    """The server is short of memory, a disk is full, or a limit was reached."""


class AccessError(Error):
    """The credentials are missing or wrong, or allow only reading."""


class UnavailableError(Error, ConnectionError):
    """The server stayed out of reach. A change in flight was applied whole or not at all."""


_BY_CAUSE: dict[str, type[Error]] = {
    "REASON_BAD_VALUE": BadValueError,
    "REASON_MISMATCH": MismatchError,
    "REASON_REPLACED": SessionLostError,
    "REASON_UNKNOWN_WORKER": SessionLostError,
    "REASON_IN_USE": InUseError,
    "REASON_MOVED_ON": MovedOnError,
    "REASON_WENT_BACK": WentBackError,
    "REASON_WRONG_SHARD": MismatchError,
    "REASON_PARTLY_APPLIED": PartlyAppliedError,
    "DATA_LOSS": DamagedError,
    "DEADLINE_EXCEEDED": TimedOutError,
    "INVALID_ARGUMENT": InvalidArgumentError,
    "NOT_FOUND": NotFoundError,
    "ALREADY_EXISTS": AlreadyExistsError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "UNAVAILABLE": UnavailableError,
    "UNAUTHENTICATED": AccessError,
    "PERMISSION_DENIED": AccessError,
}


def from_status(code: str, reason: str, message: str) -> Error:
    """The error for a gRPC status code and one of the protocol's reasons."""
    return _BY_CAUSE.get(reason, _BY_CAUSE.get(code, Error))(message)
