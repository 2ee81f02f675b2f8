"""Follow the calls inside an operator, to learn whether they account for all that it did."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Iterable, Iterator

import torch

from ..base.hooks import Flag
from ..ops.operators import Operator
from ..ops.rules.rule import Kind
from ..ops.tensors import StorageNotes, is_plain, storage_id, storage_of, tensors_in
from ..ranks.routes import is_collective
from .context import KernelContext, Launch

# While this is set, an unseen kernel is the operator's to answer for, and not its module's.
inside_body = Flag()


class Body:
    """A kernel that bypasses the dispatcher shows by its traces: memory that is used although no call wrote it.

    With `checks_memory`, it also shows as memory that changed between two calls.
    """

    def __init__(self, given: Iterable[torch.Tensor], checks_memory: bool) -> None:
        self.names: list[str] = []
        self.has_unseen_work = False
        self.launches: list[Launch] = []
        # It draws random numbers or talks to other ranks, so no second run can be held against it.
        self.is_unrepeatable = False
        self._thread = threading.get_ident()
        self._checks_memory = checks_memory
        self._written: set[int] = set()
        self._is_filled: StorageNotes[bool] = StorageNotes()
        self._checksums: StorageNotes[torch.Tensor] = StorageNotes()
        self._given = list(filter(is_plain, given))
        self._take(self._given)

    @contextlib.contextmanager
    def following(self, context: KernelContext) -> Iterator[None]:
        pairs: list[tuple[list[Any], Any]] = [
            (context.early_listeners, self._before_call),
            (context.call_listeners, self._after_call),
            (context.launch_listeners, self._after_launch),
        ]
        for listeners, listener in pairs:
            listeners.append(listener)
        try:
            with inside_body, context.watching():
                yield
        finally:
            for listeners, listener in pairs:
                listeners.remove(listener)

    def finish(self, returned: Any, mutated: Iterable[torch.Tensor] = ()) -> None:
        """`mutated` are the arguments that the operator says it writes."""
        results = [tensor for tensor in tensors_in(returned) if is_plain(tensor) and tensor.numel()]
        self._check([*results, *self._given])
        targets = {storage_id(tensor) for tensor in mutated if is_plain(tensor) and tensor.numel()}
        is_idle = bool(targets) and not targets & self._written
        self.has_unseen_work |= is_idle or any(self._is_filled.get(tensor) is None for tensor in results)

    def _before_call(self, operator: Operator, args: Any, kwargs: Any) -> None:
        if threading.get_ident() != self._thread or operator.kind is Kind.NO_COMPUTE:
            return
        arguments = operator.bind(args, kwargs)
        self.is_unrepeatable |= operator.is_random(arguments) or is_collective(operator)
        if not operator.rule.reads_shape_only:
            written = [tensor for name in operator.written for tensor in tensors_in(arguments[name])]
            # A call may fill part of what it is given, and a custom operator need not say which that is.
            filled = tensors_in(arguments) if operator.kind is Kind.CUSTOM else written
            self._check(tensors_in(arguments), filled)

    def _after_call(self, operator: Operator, args: Any, kwargs: Any, returned: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        results = list(filter(is_plain, tensors_in(returned)))
        if operator.kind is not Kind.NO_COMPUTE:
            self.names.append(operator.name)
            arguments = operator.bind(args, kwargs)
            changed = arguments if operator.kind is Kind.CUSTOM else [arguments[name] for name in operator.written]
            self._wrote([*results, *tensors_in(changed)])
        elif operator.rule.allocates:
            for tensor in results:
                self._is_filled.put(tensor, False)
        elif operator.name == "lift_fresh":
            self._take([tensor for tensor in results if not _is_borrowed(tensor)])

    def _after_launch(self, launch: Launch) -> None:
        if threading.get_ident() == self._thread:
            self.launches.append(launch)
            self._wrote(tensors_in(launch.call_site.arguments))

    def _wrote(self, tensors: Iterable[torch.Tensor]) -> None:
        plain = list(filter(is_plain, tensors))
        self._written.update(map(storage_id, plain))
        self._take(plain)

    def _take(self, tensors: list[torch.Tensor]) -> None:
        for tensor in tensors:
            self._is_filled.put(tensor, True)
            if self._checks_memory:
                self._checksums.put(tensor, _checksum(tensor))

    def _check(self, tensors: Iterable[torch.Tensor], being_filled: Iterable[torch.Tensor] = ()) -> None:
        excused = {storage_id(tensor) for tensor in being_filled if is_plain(tensor)}
        for tensor in (each for each in tensors if is_plain(each) and each.numel()):
            is_filled, checksum = self._is_filled.get(tensor), self._checksums.get(tensor)
            is_blank = is_filled is False and storage_id(tensor) not in excused
            has_changed = checksum is not None and not torch.equal(checksum, _checksum(tensor))
            self.has_unseen_work |= is_blank or has_changed or (is_filled is None and _is_borrowed(tensor))


def _is_borrowed(tensor: torch.Tensor) -> bool:
    """Whether another library, such as CuPy or NumPy, owns its memory."""
    return not getattr(storage_of(tensor), "resizable", lambda: True)()


def _checksum(tensor: torch.Tensor) -> torch.Tensor:
    memory = tensor.new_empty(0, dtype=torch.uint8).set_(storage_of(tensor))
    whole = len(memory) // 8 * 8 if memory.data_ptr() % 8 == 0 else 0
    words = memory[:whole].view(torch.int64) if whole else memory[:0].long()
    return words.sum() + memory[whole:].sum()
