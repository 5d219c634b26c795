"""The model's copy of a session's tensors."""

from collections.abc import Iterable, Sequence

import torch
from torch import float32

from gradserve import _native
from gradserve._arrays import Upload
from gradserve.tables import Rows
from gradserve.torch._slot import KEPT, Slot


class Replica:
    """Knows where each tensor is, and whether it has changed since the server last agreed with it.

    Tensors are known by their position in `slots`. The loops over all of them run on every step,
    so they keep to list comprehensions.
    """

    def __init__(self, slots: list[Slot]) -> None:
        self.slots: list[Slot] = []
        self.native = _native.Replica()
        self._turn = 0
        self._echoes: dict[int, bytes] = {}
        self.extend(slots)

    def extend(self, slots: list[Slot]) -> range:
        """Takes in those slots that are new, and the others' groups. Returns the new positions."""
        for slot in slots:  # First, since it may refuse one.
            slot.bind()
        known = len(self.slots)
        held = set(self.slots)
        self.slots += [slot for slot in slots if slot not in held]
        self._bind([])
        added = range(known, len(self.slots))
        self.agree(added)
        return added

    def release(self, slots: set[Slot]) -> None:
        """Leaves these tensors to another optimizer."""
        pairs = zip(self.slots, self.native.fingerprints, strict=True)
        kept = [(slot, fingerprint) for slot, fingerprint in pairs if slot not in slots]
        self.slots = [slot for slot, _ in kept]
        self._bind([])
        self.native.fingerprints = [fingerprint for _, fingerprint in kept]

    def edited(self, thorough: bool = False) -> list[int]:
        """The tensors that have changed here. Call it first: it notices any that have moved."""
        moved = [
            slot
            for slot, owner, key, bound in self._bindings
            if (tensor := owner[key]) is None or not tensor.is_set_to(bound)
        ]
        moved += [s for _, s, t in self._dormant if t.requires_grad and s.group != KEPT]
        if moved:
            self._bind(moved)
        due = []
        if self._dormant:
            self._turn = (self._turn + 1) % len(self._dormant)
            due = [
                i
                for turn, (i, slot, tensor) in enumerate(self._dormant)
                if thorough or moved or turn == self._turn or tensor._version != slot.counter
            ]
        if self._copied:
            wanted = set(due)
            for i, slot in self._copied:
                if not slot.dormant or i in wanted:
                    slot.fetch()
            self._synchronize()
        edited = self.native.edited(due)
        for i in due:
            self.slots[i].counter = self.slots[i].tensor._version
        if due and (lively := [self.slots[i] for i in edited if self.slots[i].dormant]):
            # Such as a teacher model's average. Its other tensors will have changed too.
            for slot in lively:
                slot.lively = True
            self._bind(lively)
            return self.edited(thorough=True)
        return edited

    def gradients(
        self, buffers: list[int], instead: dict[Slot, torch.Tensor] | None
    ) -> tuple[list[int], dict[str, Rows], object]:
        """The address of what to push for each tensor, sparse rows, and what keeps them alive."""
        if instead is None:
            gradients = [None if tensor is None else tensor.grad for tensor in self._trained]
        else:
            gradients = [instead.get(slot) for slot in self.slots]
        addresses = [
            0
            if g is None
            else g.data_ptr()
            if g.dtype is float32
            and g.is_cpu
            and g.layout is torch.strided
            and g.is_contiguous()
            and g.numel() == slot.size
            else slot.stage(g)
            for slot, g in zip(self.slots, gradients, strict=True)
        ]
        rows = {}
        if 0 in addresses:
            rows = {
                slot.name: Rows(
                    g._indices()[0].cpu().numpy(), g._values().detach().cpu().float().numpy()
                )
                for slot, g, address in zip(self.slots, gradients, addresses, strict=True)
                if address == 0 and g is not None and g.is_sparse
            }
        for i in buffers:
            self.slots[i].encode()
            addresses[i] = self.slots[i].wire.data_ptr()
        self._echoes = {
            i: self.slots[i].wire.numpy().tobytes() for i in buffers if not self.slots[i].direct
        }
        if self._streams:
            self._synchronize()
        return addresses, rows, (gradients, self)

    def uploads(self, positions: Iterable[int]) -> list[Upload]:
        slots = [self.slots[i] for i in positions]
        for slot in slots:
            slot.encode()
        return [slot.upload() for slot in slots]

    def received(self, positions: Sequence[int]) -> None:
        """Puts the values that have arrived in these tensors' `wire` into the model."""
        slots, echoes = self.slots, self._echoes
        if self._indirect:
            for i in self._indirect.intersection(positions):
                # A buffer mostly comes back as it was sent.
                if i not in echoes or echoes.pop(i) != slots[i].wire.numpy().tobytes():
                    slots[i].decode()
        # Autograd must know, as it does of any other update in place.
        torch.autograd.graph.increment_version(
            [slots[i].local for i in positions if not slots[i].is_buffer]
        )
        self.agree(positions)

    def agree(self, positions: Sequence[int]) -> None:
        """Notes that the server has these tensors as they are now."""
        self.native.remember(positions)

    def _bind(self, changed: list[Slot]) -> None:
        for slot in changed:
            slot.bind()
        fingerprints = self.native.fingerprints
        self.native = _native.Replica()
        for slot in self.slots:
            wire, host = slot.wire.data_ptr(), slot.host.data_ptr()
            self.native.append(slot.name, slot.shape, wire, host, slot.host.nbytes, slot.dormant)
        self.native.fingerprints = fingerprints

        numbered = list(enumerate(self.slots))
        self._bindings = [(slot, slot.owner, slot.key, slot.bound) for slot in self.slots]
        self._trained = [None if s.group == KEPT or s.is_proxy else s.tensor for s in self.slots]
        self._dormant = [(i, slot, slot.tensor) for i, slot in numbered if slot.dormant]
        self._copied = [(i, slot) for i, slot in numbered if slot.host is not slot.local]
        self._indirect = {i for i, slot in numbered if not slot.direct}
        self._streams = {slot.local.device for slot in self.slots if slot.local.is_cuda}
        self._echoes = {}

    def _synchronize(self) -> None:
        for device in self._streams:
            torch.cuda.current_stream(device).synchronize()
