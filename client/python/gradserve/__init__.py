"""A parameter server: workers push gradients, and get the updated parameters back.

    with gs.LocalServer() as server:
        session = gs.connect(server.address).open("demo", params={"w": w}, optimizer=gs.Adam())
        params = session.step({"w": gradient})

For PyTorch, see `gradserve.torch.RemoteOptimizer`.
"""

import importlib
from typing import TYPE_CHECKING

from gradserve.client import Client, connect
from gradserve.controls import Schedule
from gradserve.errors import (
    AccessError,
    AlreadyExistsError,
    BadValueError,
    DamagedError,
    Error,
    InUseError,
    InvalidArgumentError,
    MismatchError,
    MovedOnError,
    NotFoundError,
    PartlyAppliedError,
    ResourceExhaustedError,
    SessionLostError,
    TimedOutError,
    UnavailableError,
    UnsupportedError,
    WentBackError,
)
from gradserve.info import SessionInfo, TableInfo, TensorInfo
from gradserve.local_server import LocalServer
from gradserve.modes import Async, Mode, Solo, Stale, Sync
from gradserve.optimizers import (
    FTRL,
    SGD,
    Adadelta,
    AdaGrad,
    Adam,
    AdamW,
    Assign,
    Group,
    Lion,
    Optimizer,
    RMSProp,
    RowAdaGrad,
)
from gradserve.session import Session
from gradserve.tables import Rows, Table

__all__ = [
    "FTRL",
    "SGD",
    "AccessError",
    "AdaGrad",
    "Adadelta",
    "Adam",
    "AdamW",
    "AlreadyExistsError",
    "Assign",
    "Async",
    "BadValueError",
    "Client",
    "DamagedError",
    "Error",
    "Group",
    "InUseError",
    "InvalidArgumentError",
    "Lion",
    "LocalServer",
    "MismatchError",
    "Mode",
    "MovedOnError",
    "NotFoundError",
    "Optimizer",
    "PartlyAppliedError",
    "RMSProp",
    "ResourceExhaustedError",
    "RowAdaGrad",
    "Rows",
    "Schedule",
    "Session",
    "SessionInfo",
    "SessionLostError",
    "Solo",
    "Stale",
    "Sync",
    "Table",
    "TableInfo",
    "TensorInfo",
    "TimedOutError",
    "UnavailableError",
    "UnsupportedError",
    "WentBackError",
    "connect",
]

if TYPE_CHECKING:
    from gradserve import torch as torch
else:

    def __getattr__(name: str) -> object:
        # PyTorch is optional, and slow to import.
        if name == "torch":
            return importlib.import_module("gradserve.torch")
        raise AttributeError(f"module 'gradserve' has no attribute {name!r}")
