"""Modules whose rows live in a table on the server."""

from typing import Any, Literal

import torch
from torch.nn import functional

from gradserve.errors import Error, InvalidArgumentError, MismatchError, UnsupportedError
from gradserve.optimizers import Optimizer
from gradserve.session import Session
from gradserve.tables import Init, Lookup, Rows, Table

# Of length 1. Scaling keeps this direction, and clipping each value does not.
_DIRECTION = torch.tensor([0.6, 0.8])


class TableModule(torch.nn.Module):
    """What `Embedding` and `EmbeddingBag` share.

    Attributes:
        proxy: A small parameter that stands for the table. Its gradient has the norm of the
            rows', and theirs follow it. So `zero_grad`, `clip_grad_norm_`, `GradScaler`, freezing
            and `to()` all act on the table.
    """

    def __init__(
        self,
        name: str,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        init: Init = "normal",
        scale: float = 1,
        **options: Any,
    ) -> None:
        super().__init__()
        self.name = name
        self.table = Table(dim, optimizer, init=init, scale=scale, **options)
        self.proxy = torch.nn.Parameter(torch.zeros(2))
        self._session: Session | None = None
        self._pending: tuple[torch.Tensor, torch.Tensor] | None = None  # Keys and gradients.
        self._norm = 0.0
        self._wanted: torch.Tensor | None = None
        self._fetched: Lookup | None = None

    def attach(self, session: Session) -> None:
        """Reads rows from `session`, as to serve a model. `RemoteOptimizer` does this itself."""
        self._session, self._fetched = session, None

    def prefetch(self, keys: torch.Tensor) -> None:
        """Has the next `optimizer.step()` bring back these rows, which saves a trip."""
        self._wanted = keys.flatten().cpu().long().unique()

    def extra_repr(self) -> str:
        return f"{self.name!r}, {self.table.dim}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_session": None, "_pending": None, "_fetched": None}

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _rows(self, keys: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each key's position, and the rows that the positions refer to."""
        if self._session is None:
            raise Error(
                f"table {self.name!r} has no session; give RemoteOptimizer the model and an "
                "optimizer of all its parameters, or call attach(session)"
            )
        if keys.is_floating_point() or keys.dtype == torch.bool:
            raise InvalidArgumentError(
                f"the keys of {self.name!r} are {keys.dtype}; expected integers"
            )
        unique, positions = keys.cpu().long().unique(return_inverse=True)
        values = self._prefetched(unique)
        if values is None:
            values = torch.from_numpy(self._session.lookup(self.name, unique.numpy()))
        if values.shape[1:] != (self.table.dim,):
            raise MismatchError(f"the session's {self.name!r} does not have dim {self.table.dim}")
        rows = values.to(self.proxy)
        if self.proxy.requires_grad and torch.is_grad_enabled():
            rows.requires_grad_().register_post_accumulate_grad_hook(
                lambda leaf: self._accumulate(unique, leaf)
            )
        return positions.to(rows.device), rows

    def _prefetched(self, unique: torch.Tensor) -> torch.Tensor | None:
        if self._fetched is None or len(self._fetched.keys) == 0:
            return None
        keys = torch.from_numpy(self._fetched.keys.view("i8"))
        places = torch.searchsorted(keys, unique).clamp_(max=len(keys) - 1)
        return (
            torch.from_numpy(self._fetched.values)[places] if keys[places].equal(unique) else None
        )

    def _accumulate(self, keys: torch.Tensor, leaf: torch.Tensor) -> None:
        assert leaf.grad is not None
        gradient, leaf.grad = leaf.grad.detach().to("cpu", torch.float32), None
        if (earlier := self._scaled()) is not None:
            keys, positions = torch.cat([earlier[0], keys]).unique(return_inverse=True)
            both = torch.cat([earlier[1], gradient])
            gradient = both.new_zeros(len(keys), both.shape[1]).index_add_(0, positions, both)
        self._pending = keys, gradient
        self.proxy.grad = (torch.linalg.vector_norm(gradient) * _DIRECTION).to(self.proxy)
        self._norm = self.proxy.grad[1].item()

    def _scaled(self) -> tuple[torch.Tensor, torch.Tensor] | None:
        """The pending gradients, after whatever has been done to the proxy's."""
        other, norm = (0, None) if self.proxy.grad is None else self.proxy.grad.tolist()
        if self._pending is None or norm is None or (norm == 0 and self._norm != 0):
            return None
        keys, gradient = self._pending
        if norm == self._norm or self._norm == 0:
            return keys, gradient
        if abs(other - 0.75 * norm) > 0.03 * abs(norm) + 1e-7:
            raise UnsupportedError(f"table {self.name!r} cannot be clipped by value; clip by norm")
        return keys, gradient * (norm / self._norm)

    def _gradient(self) -> Rows | None:
        scaled = self._scaled()
        return None if scaled is None else Rows(scaled[0].numpy(), scaled[1].numpy())

    def _take_wanted(self) -> Lookup | None:
        wanted, self._wanted, self._fetched = self._wanted, None, None
        return None if wanted is None else Lookup.of(self.name, wanted.numpy(), [self.table.dim])


class Embedding(TableModule):
    """As `torch.nn.Embedding`, for any 64-bit keys, with no vocabulary given in advance.

    Pass the model to `RemoteOptimizer` as `model=`, and its `step()` trains the rows too.

    Args:
        name: The table's name. To share a table, use one module in both places.
        optimizer: The table's rule. Without one it takes that of its parameter group.
        init, scale, options: As in `gradserve.Table`, but with PyTorch's standard normal.
    """

    def forward(self, keys: torch.Tensor) -> torch.Tensor:
        """A row for each key."""
        return functional.embedding(*self._rows(keys))


class EmbeddingBag(TableModule):
    """As `torch.nn.EmbeddingBag`. The other arguments are those of `Embedding`."""

    def __init__(
        self,
        name: str,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        mode: Literal["mean", "sum", "max"] = "mean",
        include_last_offset: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(name, dim, optimizer, **options)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self,
        keys: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """One vector for each bag of keys."""
        positions, rows = self._rows(keys)
        return functional.embedding_bag(
            positions,
            rows,
            offsets=None if offsets is None else offsets.long(),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
        )
