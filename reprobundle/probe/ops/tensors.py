"""Tensor plumbing that works on every supported torch, without NumPy."""

from __future__ import annotations

import ctypes
import functools
import operator
from typing import Any, Callable, Generic, Iterator, Sequence, TypeVar

import torch
from torch.multiprocessing.reductions import StorageWeakRef

Note = TypeVar("Note")
HALF_TYPES = (torch.float16, torch.bfloat16)
FLOAT8_TYPES = frozenset(getattr(torch, name) for name in dir(torch) if name.startswith("float8_"))
_NO_TENSORS = frozenset((int, float, bool, str, type(None), torch.dtype, torch.device))


@functools.lru_cache(maxsize=None)
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).replace("torch.", "")


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def wide_dtype(dtype: torch.dtype, floats: torch.dtype = torch.float64) -> torch.dtype:
    if dtype.is_floating_point:
        return dtype if dtype == torch.float64 else floats
    return torch.complex128 if dtype.is_complex else dtype


def widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(wide_dtype(tensor.dtype))


def same_values(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether they are equal in the dtype of `other`, taking NaN to equal NaN."""
    one = one.to(other.dtype)
    return one.shape == other.shape and bool(((one == other) | (one.isnan() & other.isnan())).all())


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its values lie in ordinary strided memory."""
    is_subclass = type(tensor) is not torch.Tensor and type(tensor) is not torch.nn.Parameter
    wrapped = is_subclass and torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    special = tensor.is_quantized or tensor.is_nested or tensor.is_meta or tensor.layout != torch.strided
    return not (wrapped or special or torch._C._functorch.is_functorch_wrapped_tensor(tensor))


def is_expanded(tensor: torch.Tensor) -> bool:
    """Whether several of its elements are one place in memory."""
    return any(step == 0 and size > 1 for size, step in zip(tensor.shape, tensor.stride()))


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) in _NO_TENSORS:  # most arguments, and isinstance is slow to say no to them
                continue
            if isinstance(item, torch.Tensor):
                yield item
            else:
                yield from tensors_in(item)
    elif type(value) not in _NO_TENSORS and isinstance(value, torch.Tensor):
        yield value


def tensor_list(arguments: dict[str, Any]) -> list[torch.Tensor]:
    """As `tensors_in`, and quicker."""
    found = []
    for value in arguments.values():
        kind = type(value)
        if kind is torch.Tensor:
            found.append(value)
        elif kind not in _NO_TENSORS:
            found += tensors_in(value)
    return found


def joined(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Their elements, end to end. A single tensor may come back as a view."""
    return torch._C._nn.flatten_dense_tensors(tensors)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)(map_tensors(function, item) for item in value)
    if type(value) is dict:
        return {key: map_tensors(function, item) for key, item in value.items()}
    return value


storage_of: Callable[[torch.Tensor], Any] = operator.methodcaller(
    "untyped_storage" if hasattr(torch.Tensor, "untyped_storage") else "_storage"
)


def storage_id(tensor: torch.Tensor) -> int:
    return storage_of(tensor)._cdata


def fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.numel() * tensor.element_size() >= storage_of(tensor).nbytes()


class StorageNotes(Generic[Note]):
    """Notes on the memory behind tensors, which do not keep that memory alive."""

    def __init__(self) -> None:
        # The weak reference also keeps a storage's id from being reused.
        self._notes: dict[int, tuple[StorageWeakRef, Note]] = {}
        self._sweep_at = 1024

    def __bool__(self) -> bool:
        return bool(self._notes)

    def is_on_any(self, tensors: list[torch.Tensor]) -> bool:
        return not self._notes.keys().isdisjoint(map(storage_id, tensors))

    def put(self, tensor: torch.Tensor, note: Note) -> None:
        if len(self._notes) >= self._sweep_at:
            self._notes = {key: entry for key, entry in self._notes.items() if not entry[0].expired()}
            self._sweep_at = 1024 + 2 * len(self._notes)
        storage = storage_of(tensor)
        self._notes[storage._cdata] = StorageWeakRef(storage), note

    def get(self, tensor: torch.Tensor) -> Note | None:
        entry = self._notes.get(storage_of(tensor)._cdata)
        return entry[1] if entry else None

    def drop(self, tensor: torch.Tensor) -> None:
        self._notes.pop(storage_id(tensor), None)


def raw_bytes(tensor: torch.Tensor) -> bytes:
    dense = tensor
    if not (tensor.is_cpu and tensor.is_contiguous() and tensor.data_ptr()) or tensor.is_conj() or tensor.is_neg():
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    length = dense.numel() * dense.element_size()
    return bytes((ctypes.c_char * length).from_address(dense.data_ptr())) if length else b""


def layout(name: str, tensor: torch.Tensor) -> dict[str, Any]:
    plain = is_plain(tensor)
    return {
        "name": name,
        "dtype": dtype_name(tensor.dtype),
        "shape": [] if tensor.is_nested else list(tensor.shape),
        "strides": list(tensor.stride()) if plain else [],
    }
