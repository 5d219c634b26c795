"""The model's copy of a session's tensors."""

from collections.abc import Iterable, Sequence

import torch
from torch import float32

from gradserve import _native
from gradserve._arrays import Upload
from gradserve.torch._slot import KEPT, Slot


class Replica:
    """Knows where each tensor is, and whether it has changed since the server last agreed with it.

    Tensors are known by their position in `slots`. The loops over all of them run on every step,
    so they keep to list comprehensions.
    """

    def __init__(self, slots: list[Slot]) -> None:
        self.slots: list[Slot] = []
        self.native = _native.Replica()
        self._counters: dict[int, int] = {}
        self._echoes: dict[int, bytes] = {}
        self.extend(slots)

    def extend(self, slots: list[Slot]) -> range:
        """Takes in those slots that are new, and the others' groups. Returns the new positions."""
        known = len(self.slots)
        held = set(self.slots)
        self.slots += [slot for slot in slots if slot not in held]
        self._bind(slots)
        added = range(known, len(self.slots))
        self.agree(added)
        return added

    def edited(self) -> list[int]:
        """The tensors that have changed here. Call it first: it notices any that have moved."""
        tensors = [owner[key] for owner, key in self._keys]
        addresses = [tensor is not None and tensor.data_ptr() for tensor in tensors]
        if addresses != self._addresses:
            pairs = zip(self.slots, addresses, self._addresses, strict=True)
            self._bind([slot for slot, now, before in pairs if now != before])
        if woken := [s for _, s, t in self._dormant if t.requires_grad and s.group != KEPT]:
            self._bind(woken)
        edited = [i for i, _, tensor in self._dormant if tensor._version != self._counters.get(i)]
        if self._copied:
            for i, slot in self._copied:
                if not slot.dormant or i in edited:
                    slot.fetch()
            self._synchronize()
        return edited + self.native.edited()

    def gradients(self, buffers: list[int]) -> tuple[list[int], object]:
        """The address of what to push for each tensor, and what keeps that memory alive."""
        gradients = [None if tensor is None else tensor.grad for tensor in self._trained]
        addresses = [
            0
            if g is None
            else g.data_ptr()
            if g.dtype is float32 and g.is_cpu and g.layout is torch.strided and g.is_contiguous()
            else slot.stage(g)
            for slot, g in zip(self.slots, gradients, strict=True)
        ]
        for i in buffers:
            self.slots[i].encode()
            addresses[i] = self.slots[i].wire.data_ptr()
        self._echoes = {
            i: self.slots[i].wire.numpy().tobytes() for i in buffers if not self.slots[i].direct
        }
        if self._streams:
            self._synchronize()
        return addresses, (gradients, self)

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
        if self._dormant:
            agreed = set(positions)
            self._counters |= {i: tensor._version for i, _, tensor in self._dormant if i in agreed}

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
        self._keys = [(slot.owner, slot.key) for slot in self.slots]
        self._addresses = [slot.tensor.data_ptr() for slot in self.slots]
        self._trained = [None if slot.group == KEPT else slot.tensor for slot in self.slots]
        self._dormant = [(i, slot, slot.tensor) for i, slot in numbered if slot.dormant]
        self._copied = [(i, slot) for i, slot in numbered if slot.host is not slot.local]
        self._indirect = {i for i, slot in numbered if not slot.direct}
        self._streams = {slot.local.device for slot in self.slots if slot.local.is_cuda}
        self._echoes = {}

    def _synchronize(self) -> None:
        for device in self._streams:
            torch.cuda.current_stream(device).synchronize()
