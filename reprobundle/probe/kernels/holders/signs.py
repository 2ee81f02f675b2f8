"""Notice the work of kernels that the dispatcher does not see, by what they do to tensors.

A tensor whose pointer is taken is watched. While a library that can launch kernels is loaded, every tensor is, since
native code takes pointers unseen. An ordinary model has neither, and pays for nothing.
"""

from __future__ import annotations

import itertools
import sys
from dataclasses import dataclass
from typing import Any, Callable, Iterable

import torch

from ...base.hooks import Function, instruments_off, wrap
from ...base.places import frames, package_of
from ...ops.operators import Operator
from ...ops.rules.rule import Kind
from ...ops.tensors import StorageNotes, is_plain, tensors_in
from ...recording import foreign
from ..context import KernelContext
from .snapshot import fingerprint

# They take pointers to launch what is seen anyway, or to tell tensors apart.
_SEEN_PACKAGES = ("torch", "triton")
_LAUNCHING_PART_OF_TORCH = "torch.cuda._utils"


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


@dataclass(frozen=True)
class _Seen:
    when: int
    checksum: torch.Tensor | None  # None while nothing has written it


class UnseenWrites:
    """`on_write` is told since when a kernel may have run, and whether a tensor changed or was only used unset."""

    def __init__(self, on_write: Callable[[int, bool], None], on_pointer: Callable[[torch.Tensor], None]) -> None:
        self.clock = itertools.count(1)
        self.libraries: list[str] | None = []
        self._on_write, self._on_pointer = on_write, on_pointer
        self._notes: StorageNotes[_Seen] = StorageNotes()
        self._allocated: StorageNotes[bool] = StorageNotes()
        self._imported = 0

    def install(self, context: KernelContext) -> None:
        context.early_listeners.append(self._before_operator)
        context.call_listeners.append(self._after_operator)
        wrap(torch.Tensor, "data_ptr", self._take_pointer)
        for name in ("__repr__", "__format__", "tolist"):
            wrap(torch.Tensor, name, self._read_by_python)

    @property
    def is_watching(self) -> bool:
        return self.libraries != [] or bool(self._notes)

    def _look_for_libraries(self) -> None:
        if self.libraries == [] and len(sys.modules) != self._imported:
            self._imported, self.libraries = len(sys.modules), foreign.loaded_owners()
            foreign.extensions.are_watched = bool(self.libraries)

    def check(self, tensors: Iterable[torch.Tensor], is_read: bool) -> None:
        for tensor in _on_gpu(tensors) if self.is_watching else ():
            seen = self._notes.get(tensor)
            if seen is None:
                self._remember(tensor)
            elif seen.checksum is None:
                if is_read:
                    self._remember(tensor)
                    self._on_write(seen.when, False)
            elif not torch.equal(seen.checksum, self._remember(tensor, always=True)):
                self._on_write(seen.when, True)

    def check_returned(self, tensors: Iterable[torch.Tensor], since: int) -> None:
        """A library may also return memory of its own, which no operator has made."""
        for tensor in _on_gpu(tensors):
            if self.libraries and self._notes.get(tensor) is None and not isinstance(tensor, torch.nn.Parameter):
                self._on_write(since, False)
            self.check([tensor], is_read=True)

    def accept(self, tensors: Iterable[torch.Tensor]) -> None:
        """Something that was seen has written these."""
        if self.is_watching:
            for tensor in _on_gpu(tensors):
                self._remember(tensor)

    def _remember(self, tensor: torch.Tensor, always: bool = False) -> Any:
        if not (always or self.libraries):
            return self._notes.drop(tensor)
        checksum = fingerprint(tensor)
        self._notes.put(tensor, _Seen(next(self.clock), checksum))
        return checksum

    def _before_operator(self, operator: Operator, args: Any, kwargs: Any) -> None:
        self._look_for_libraries()
        if not self.is_watching or operator.rule.reads_shape_only:
            return
        if operator.kind is Kind.NO_COMPUTE and operator.name != "_local_scalar_dense":
            return
        arguments = operator.bind(args, kwargs)
        for name, value in arguments.items():
            # An index or a collective may be what first fills a tensor.
            is_filled = name in operator.written and operator.kind is not Kind.ELEMENTWISE
            is_ignored = name in operator.write_only or (name == "self" and arguments.get("beta") == 0)
            self.check(tensors_in(value), not (is_filled or is_ignored or operator.kind is Kind.CUSTOM))

    def _after_operator(self, operator: Operator, args: Any, kwargs: Any, returned: Any) -> None:
        if operator.rule.allocates:
            for tensor in _on_gpu(tensors_in(returned)):
                if self.libraries == []:
                    self._allocated.put(tensor, True)
                else:
                    self._notes.put(tensor, _Seen(next(self.clock), None))
        elif not self.is_watching:
            return
        elif operator.kind is Kind.CUSTOM:  # a collective's schema does not say what it writes
            self.accept(tensors_in((args, kwargs, returned)))
        elif operator.kind is not Kind.NO_COMPUTE:
            arguments = operator.bind(args, kwargs) if operator.written else {}
            self.accept(tensors_in(([arguments[name] for name in operator.written], returned)))

    def _take_pointer(self, original: Function, tensor: torch.Tensor) -> Any:
        if not instruments_off and tensor.is_cuda and _is_for_a_kernel():
            with instruments_off:
                self._look_for_libraries()
                for each in _on_gpu([tensor]):
                    self.check([each], is_read=False)
                    # A kernel may write the very bytes that the allocator left there, so no checksum would tell.
                    if self._allocated.get(each) and not (each.is_inference() or each._version):
                        self._notes.put(each, _Seen(next(self.clock), None))
                    self._allocated.drop(each)
                    if self._notes.get(each) is None:
                        self._remember(each, always=True)
                    self._on_pointer(each)
        return original(tensor)

    def _read_by_python(self, original: Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if self.is_watching and not instruments_off:
            with instruments_off:
                self.check([tensor], is_read=True)
        return original(tensor, *args, **kwargs)


def _on_gpu(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    found = [tensor for tensor in tensors if tensor.is_cuda and is_plain(tensor) and tensor.numel()]
    return [] if found and is_capturing() else found


def _is_for_a_kernel() -> bool:
    for frame in frames():
        # Triton reads a launch's arguments in generated code, which belongs to no package.
        if package_of(frame) and frame.f_code.co_name != "__cuda_array_interface__":
            return package_of(frame) not in _SEEN_PACKAGES or frame.f_globals["__name__"] == _LAUNCHING_PART_OF_TORCH
    return False
