"""A call of a module or an autograd Function, as it was before it ran."""

from __future__ import annotations

from collections import Counter
from typing import Any, Dict

import torch

from ...ops.calls import extent
from ...ops.tensors import is_plain, storage_id, storage_of
from .structure import Copier, Slot, UncopyableError

Tensors = Dict[str, torch.Tensor]
_SMALL_PARAMETER, _ROOM_ON_A_DEVICE = 1 << 16, 1 << 25


def fingerprint(tensor: torch.Tensor) -> torch.Tensor:
    """A checksum of all the memory behind it, left on its device."""
    memory = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage_of(tensor))
    words = 0 if memory.data_ptr() % 8 else len(memory) // 8 * 8  # another library's memory may start anywhere
    total = memory[:words].view(torch.int64).sum() if words else memory.sum()
    return total + memory[words:].sum() if 0 < words < len(memory) else total


def is_readable(tensor: torch.Tensor) -> bool:
    """FSDP frees the memory under a tensor, and a kernel that read it would end the GPU's context."""
    return is_plain(tensor) and (
        not tensor.numel() or extent(tensor)[1] * tensor.element_size() <= storage_of(tensor).nbytes()
    )


def on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True)


def size_of(tensors: Tensors) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors.values())


def autocast_dtype(device: str) -> torch.dtype | None:
    if torch.__version__ >= (2, 4):
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if device == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


class Snapshot:
    """`parts` are the holder as `self`, and its `args` and `kwargs`. A tensor's name is its path from one of those.

    Up to `room` bytes are copied now. Weights and the rest stay where they are, with a checksum, until they are needed.
    """

    def __init__(self, parts: dict[str, Any], room: int, device: str = "cuda") -> None:
        live: Tensors = {}

        def set_aside(name: str, tensor: torch.Tensor) -> Slot:
            live[name] = tensor
            return Slot(name)

        copier = Copier(set_aside)
        self._parts = copier.copy(parts)
        if type(self._parts["self"]) is not type(parts["self"]):
            raise UncopyableError("it cannot be copied")
        if not all(map(is_readable, live.values())):
            raise UncopyableError("it takes a tensor that is not in ordinary dense memory")
        self.settings, self.modules, self.has_hooks = copier.settings, copier.modules, copier.met_hooks
        self.size = size_of(live)
        self.with_grad = torch.is_grad_enabled()
        self.autocast = autocast_dtype(device)
        self.differentiable = {name for name, tensor in live.items() if tensor.requires_grad}
        self.parameters = {name for name, tensor in live.items() if isinstance(tensor, torch.nn.Parameter)}
        users = Counter(storage_id(tensor) for tensor in live.values())
        self.overlapping = {name for name, tensor in live.items() if users[storage_id(tensor)] > 1}
        self._copies: Tensors = {}
        self._left: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        stays_on_device = room <= _ROOM_ON_A_DEVICE  # most snapshots are never used, and need not wait for the GPU
        for name, tensor in sorted(live.items(), key=lambda each: each[0].startswith("self.")):
            size = tensor.numel() * tensor.element_size()
            if size <= room and not (name in self.parameters and size > _SMALL_PARAMETER):
                self._copies[name] = tensor.detach().clone() if stays_on_device else on_cpu(tensor)
                room -= size
            else:
                self._left[name] = tensor.detach(), fingerprint(tensor)
        # For the caller to take at once, since they would keep the script's graph alive.
        self.live = live

    def tensors(self) -> Tensors:
        """On the CPU, and not to be changed."""
        if not all(
            is_readable(each) and torch.equal(fingerprint(each), before) for each, before in self._left.values()
        ):
            raise UncopyableError("it changes a tensor that is too large to copy")
        self._copies = {name: on_cpu(each) if each.is_cuda else each for name, each in self._copies.items()}
        return {**self._copies, **{name: on_cpu(tensor) for name, (tensor, _) in self._left.items()}}

    def is_left(self, name: str, tensor: torch.Tensor) -> bool:
        """Whether this very tensor was not copied."""
        return name in self._left and storage_id(self._left[name][0]) == storage_id(tensor)

    def parts_with(self, tensors: Tensors) -> dict[str, Any]:
        return Copier(lambda _, slot: tensors[slot.name]).copy(self._parts)
