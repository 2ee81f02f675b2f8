"""Notice a call that shares memory with another stream's and does not wait for it. Only an experiment proves a race.

Each stream has a clock that counts its calls, and knows how far the other streams were when it last waited for them.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Dict, Iterable

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..base.hooks import Function, instruments_off, wrap
from ..ops.calls import current_stream_id, filled_outputs
from ..ops.operators import Operator
from ..ops.tensors import StorageNotes, is_plain, storage_id, storage_of, tensors_in
from .ledger import CallSite, Ledger

Clock = Dict[int, int]


@dataclass
class _Uses:
    """The last write and read of a storage on each stream. Its memory belongs to the stream `owner`."""

    owner: int
    writes: Clock = field(default_factory=dict)
    reads: Clock = field(default_factory=dict)
    recorded: bool = False


@dataclass
class _Borrowed:
    storage: StorageWeakRef
    uses: _Uses
    stream: int
    time: int
    call_site: CallSite


class Streams:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._clocks: dict[int, Clock] = defaultdict(dict)
        self._host: Clock = {}  # what has finished for certain
        self._events: weakref.WeakKeyDictionary[Any, Clock] = weakref.WeakKeyDictionary()
        self._uses: StorageNotes[_Uses] = StorageNotes()
        self._borrowed: dict[int, _Borrowed] = {}

    def install(self) -> None:
        """Waiting for a stream goes through an event."""
        for owner, name, handler in (
            (torch.cuda.Event, "record", self._on_record),
            (torch.cuda.Event, "wait", self._on_wait),
            (torch.cuda.Event, "synchronize", lambda event: _advance(self._host, self._events.get(event, {}))),
            (torch.cuda.Stream, "synchronize", lambda stream: _advance(self._host, self._clocks[_key(stream)])),
            (torch.cuda, "synchronize", self._on_synchronize),
            (torch.Tensor, "record_stream", self._on_record_stream),
        ):
            wrap(owner, name, _after(handler))

    def check(self, operator: Operator, call_site: CallSite, returned: Any) -> None:
        stream, arguments = _key(None), call_site.arguments
        clock = self._clocks[stream]
        clock[stream] = now = clock.get(stream, 0) + 1
        is_alone = len(self._clocks) == 1  # as in most scripts: there is nothing to wait for, only uses to remember
        if not is_alone:
            _advance(clock, self._host)
            self._check_freed(stream, clock)
        if is_alone and not operator.written:
            for tensor in _on_gpu(call_site.plain_tensors):
                self._uses_of(tensor, stream).reads[stream] = now
        else:
            for name, value in arguments.items():
                for tensor in _on_gpu(filter(is_plain, tensors_in(value))):
                    self._use(tensor, stream, call_site, writes=name in operator.written)
        outputs = _on_gpu(filled_outputs(returned))
        for tensor in outputs:
            if self._uses.get(tensor) is None:
                self._uses.put(tensor, _Uses(stream, {stream: now}, {}))
        if not outputs and returned is not None and not arguments.get("non_blocking"):  # the host waited for a value
            _advance(self._host, clock)

    def _uses_of(self, tensor: torch.Tensor, stream: int) -> _Uses:
        uses = self._uses.get(tensor)
        if uses is None:
            self._uses.put(tensor, uses := _Uses(stream))
        return uses

    def _use(self, tensor: torch.Tensor, stream: int, call_site: CallSite, writes: bool) -> None:
        uses, clock = self._uses_of(tensor, stream), self._clocks[stream]
        earlier = [*uses.writes.items(), *(uses.reads.items() if writes else ())]
        if any(time > clock.get(other, 0) for other, time in earlier):
            self._ledger.note("unsynchronised", call_site, "memory that another stream uses", reason="other_stream")
        (uses.writes if writes else uses.reads)[stream] = clock[stream]
        if stream != uses.owner:
            kept = CallSite(call_site.operator, call_site.device, call_site.context.copy, {})
            borrowed = _Borrowed(StorageWeakRef(storage_of(tensor)), uses, stream, clock[stream], kept)
            self._borrowed[storage_id(tensor)] = borrowed

    def _check_freed(self, stream: int, clock: Clock) -> None:
        """Freed memory goes straight back to its owner, whose next tensor may overwrite it."""
        for key, each in list(self._borrowed.items()):
            if each.uses.owner != stream:
                continue
            is_safe = each.uses.recorded or each.time <= clock.get(each.stream, 0)
            if not is_safe and each.storage.expired():
                self._ledger.note("unsynchronised", each.call_site, "memory that is freed in use", reason="freed_early")
            if is_safe or each.storage.expired():
                del self._borrowed[key]

    def _on_record(self, event: Any, stream: Any = None) -> None:
        self._events[event] = dict(self._clocks[_key(stream)])

    def _on_wait(self, event: Any, stream: Any = None) -> None:
        _advance(self._clocks[_key(stream)], self._events.get(event, {}))

    def _on_synchronize(self, device: Any = None) -> None:
        for clock in self._clocks.values():
            _advance(self._host, clock)

    def _on_record_stream(self, tensor: torch.Tensor, *_: Any, **__: Any) -> None:
        uses = self._uses.get(tensor) if is_plain(tensor) else None
        if uses:
            uses.recorded = True


def _after(handler: Function) -> Function:
    def around(original: Function, *args: Any, **kwargs: Any) -> Any:
        returned = original(*args, **kwargs)
        if not instruments_off:
            handler(*args, **kwargs)
        return returned

    return around


def _key(stream: Any) -> int:
    return current_stream_id() if stream is None else int(stream.cuda_stream)


def _on_gpu(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor for tensor in tensors if tensor.is_cuda and tensor.numel()]


def _advance(clock: Clock, other: Clock) -> None:
    for stream, time in other.items():
        clock[stream] = max(clock.get(stream, 0), time)
