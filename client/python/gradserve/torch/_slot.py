"""One of a model's tensors, and the host memory through which it travels."""

from collections.abc import Mapping
from typing import Literal, SupportsFloat

import torch

from gradserve._arrays import Upload, as_number
from gradserve.errors import UnsupportedError

# The server's group for tensors that the optimizer does not train.
KEPT = "buffers"
# Stands for infinity in a buffer, such as an attention mask.
_INFINITY = 2.0**49
_PARAMETER_TYPES = (torch.float32, torch.bfloat16, torch.float16)
_LAYOUTS = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def as_loss(loss: SupportsFloat | None) -> float | None:
    if loss is None:
        return None
    return as_number("loss", loss.detach() if isinstance(loss, torch.Tensor) else loss)


class Slot:
    """A parameter or a buffer.

    Attributes:
        local: The tensor's memory, as of `bind`.
        host: Its bytes in host memory: `local` itself where that is possible.
        wire: Its values as row-major float32: `host` itself where that is possible. For a
            half-precision parameter this is the master copy.
    """

    def __init__(
        self, names: list[str], owner: Mapping[str, torch.Tensor | None], key: str, is_buffer: bool
    ) -> None:
        # A module may replace its buffer, so the tensor is looked up each time.
        self.owner, self.key = owner, key
        self.name, *self.aliases = names
        self.is_buffer = is_buffer
        self.group = KEPT
        self.is_proxy = False  # It stands for a table, and its gradient is not pushed.
        self.sparse: Literal["rows", "dense"] | None = None  # How to push a sparse gradient.
        self.had_sparse = False
        self.lively = False  # Frozen, but known to be edited through `.data`.
        self.wire = self.host = torch.empty(0)
        self.staging: torch.Tensor | None = None
        self.shape = _real(self.tensor).shape
        self.size = self.shape.numel()
        self.counter = self.tensor._version

    @property
    def tensor(self) -> torch.Tensor:
        tensor = self.owner[self.key]
        if tensor is None:
            raise UnsupportedError(f"buffer {self.name!r} has become None")
        return tensor

    def bind(self) -> None:
        """Looks at the tensor afresh, since `model.to()` may have moved it."""
        tensor = self.tensor
        self._check(tensor)
        master = self.wire if self.wire is not self.host else None
        self.bound = tensor.detach()
        self.local = self.host = _real(self.bound)
        # The server never updates these, and they may be huge, so they are checked only in turn.
        frozen = not self.is_buffer and (self.group == KEPT or not tensor.requires_grad)
        self.dormant = frozen and not self.lively
        dense = any(self.local.is_contiguous(memory_format=layout) for layout in _LAYOUTS)
        if not (self.local.is_cpu and dense):
            self.host = self._host_memory(self.local.dtype).copy_(self.local)
        plain = self.host.dtype == torch.float32 and self.host.is_contiguous()
        if plain and not (self.is_buffer and (self.host.abs() >= _INFINITY).any()):
            self.wire = self.host
        elif master is None:
            self.wire = self._encoded()
            self._check_exact()
        self.direct = self.wire is self.local

    def fetch(self) -> None:
        """Starts to bring `host` up to date. A CUDA stream must be synchronized afterwards."""
        self.host.copy_(self.local, non_blocking=self.local.is_cuda)

    def stage(self, gradient: torch.Tensor) -> int:
        """As `fetch`, for a gradient. Returns its address in host memory."""
        if gradient.layout != torch.strided:
            if self.by_rows(gradient):
                return 0
            gradient = gradient.to_dense()
        if gradient.shape != self.shape:
            raise UnsupportedError(f"the gradient of {self.name!r} has shape {[*gradient.shape]}")
        if self.staging is None:
            self.staging = self._host_memory(torch.float32)
        return self.staging.copy_(gradient.detach(), non_blocking=gradient.is_cuda).data_ptr()

    def by_rows(self, gradient: torch.Tensor) -> bool:
        """Whether a sparse gradient is pushed as rows, and not made dense."""
        if self.sparse is None or gradient.layout != torch.sparse_coo or gradient.sparse_dim() != 1:
            raise UnsupportedError(
                f"the gradient of {self.name!r} is sparse; expected one of rows, and SparseAdam, "
                "or SGD or Adagrad with no weight_decay"
            )
        self.had_sparse = True
        return self.sparse == "rows"

    def encode(self) -> None:
        """Brings `wire` up to date with `host`."""
        if self.wire is self.host:
            return
        if self.is_buffer:
            self._encode_into(self.wire)
        else:
            # A master keeps its extra bits wherever the edit left its value alone.
            unchanged = self.wire.to(self.host.dtype) == self.host
            self.wire.copy_(torch.where(unchanged, self.wire, self.host))

    def decode(self) -> None:
        """Brings the tensor up to date with `wire`."""
        if self.wire is not self.host and not self.is_buffer:
            self.host.copy_(self.wire)
        elif self.wire is not self.host:
            # Wherever the server has what we would send, ours is at least as exact.
            changed = self.wire != self._encoded()
            values = torch.where(self.wire.abs() >= _INFINITY, self.wire * torch.inf, self.wire)
            values = values if self.host.is_floating_point() else values.round()
            self.host.copy_(torch.where(changed, values.to(self.host.dtype), self.host))
        if self.host is not self.local:
            self.local.copy_(self.host, non_blocking=self.local.is_cuda)

    def upload(self) -> Upload:
        return Upload(self.name, self.wire.numpy(), self.group, aliases=self.aliases)

    def _host_memory(self, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(self.shape, dtype=dtype, device="cpu", pin_memory=self.local.is_cuda)

    def _encoded(self) -> torch.Tensor:
        return self._encode_into(torch.empty(self.shape, dtype=torch.float32, device="cpu"))

    def _encode_into(self, wire: torch.Tensor) -> torch.Tensor:
        wire.copy_(self.host)
        clamp = self.is_buffer and self.host.is_floating_point()
        return wire.clamp_(-_INFINITY, _INFINITY) if clamp else wire

    def _check(self, tensor: torch.Tensor) -> None:
        if not self.is_buffer and tensor.dtype not in _PARAMETER_TYPES:
            cause = (
                f"is {tensor.dtype}; expected float32, bfloat16 or float16, as after model.float()"
            )
        elif type(tensor.data) is not torch.Tensor or tensor.layout != torch.strided:
            cause = "is not a plain dense tensor"
        elif tensor.is_meta or tensor.is_quantized:
            cause = "is quantized or has no values"
        elif _real(tensor).shape != self.shape:
            cause = f"has changed its shape from {list(self.shape)} to {list(tensor.shape)}"
        else:
            return
        raise UnsupportedError(f"{self.name!r} {cause}")

    def _check_exact(self) -> None:
        if self.host.is_floating_point() or self.host.dim() == 0:  # A counter may round.
            return
        if not torch.equal(self.wire.to(self.host.dtype), self.host):
            raise UnsupportedError(
                f"buffer {self.name!r} holds integers that float32 cannot; register it with "
                "persistent=False to keep it off the server"
            )
