"""Keep a few numbers about what each operator call gave, by which another machine's run can be held against this one.

They are computed where the output lies and fetched when the run ends, so no call waits for the GPU.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import struct
import sys
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch

from ...base.hooks import instruments_off
from ...base.log import Log
from ...base.places import Line, users_line
from ...base.sampling import HIGHEST_FILL, TRAIL_IN_FULL, TRAIL_PROJECTIONS
from ...ops.calls import CPU, Arguments, current_stream_id
from ...ops.context import is_in_backward
from ...ops.operators import Operator
from ...ops.rules.rule import Kind
from ...ops.tensors import StorageNotes, dtype_name, fills_storage, is_plain, joined, tensors_in
from ...ops.threads import one_thread_if_small
from ...recording.ledger import CallSite
from ...system.this_process import at_fork

# After the full part, only lines that started late are followed, such as the evaluation after a training loop.
_MOST_FOR_A_NEW_LINE, _MOST_ENTRIES = 1_500, 6_000
_MOST_ELEMENTS = 1 << 16
# Samples are measured together, once they have this many elements. On a CPU, more would not fit its caches.
_AT_ONCE_ON_CPU, _AT_ONCE_ON_GPU = 1 << 16, 1 << 21
_MOST_GRADIENTS = 3
_COPIES = {"_to_copy": "self", "clone": "self", "copy": "src", "lift_fresh_copy": "self"}


@dataclass
class _Entry:
    site: dict[str, Any]
    dtype: str
    size: tuple[int, int]  # the elements, and the length of the last dimension
    measures: list[float] | None = None
    overwritten: bool = False


@dataclass
class _Samples:
    """Copies that were taken on one stream, by their length."""

    groups: dict[int, list[tuple[_Entry, torch.Tensor]]] = field(default_factory=dict)
    elements: int = 0


class Trail:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._start()
        at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._entries: list[_Entry] = []
        self._early_lines: set[Line] = set()
        self._late_lines: Counter[Line] = Counter()
        self._unread_draws: StorageNotes[_Entry] = StorageNotes()
        self._weights: dict[torch.device, torch.Tensor] = {}
        self._samples: dict[tuple[torch.device, int], _Samples] = defaultdict(_Samples)
        self._measured: list[tuple[list[_Entry], torch.Tensor]] = []

    def add(self, operator: Operator, call_site: CallSite, returned: Any) -> None:
        if len(self._entries) >= _MOST_ENTRIES or not self._is_followed(call_site):
            return
        if call_site.device == "gpu" and torch.cuda.is_current_stream_capturing():
            return
        arguments = call_site.arguments
        outputs = _telling_outputs(operator, arguments, returned)
        source = arguments.get(_COPIES.get(operator.name, ""))
        # A device or a layout needs copies that another does not, and they change no value.
        is_copy = isinstance(source, torch.Tensor) and all(each.dtype == source.dtype for each in outputs)
        if self._unread_draws:
            self._follow_draws(operator, arguments, outputs, source if is_copy else None)
        for output in () if is_copy else outputs:
            with contextlib.suppress(RuntimeError):  # no memory is left, or the dtype cannot be converted
                self._entries.append(self._entry(operator, call_site, output))
                if operator.draws:
                    self._unread_draws.put(output, self._entries[-1])

    def report(self) -> None:
        with instruments_off, contextlib.suppress(RuntimeError):  # after a GPU's fault nothing can be fetched
            self._fetch()
        for entry in self._entries:
            if entry.measures is None:
                break
            if not entry.overwritten:
                numbers = [*entry.size, *entry.measures]
                span = self._log.store(struct.pack(f"<{len(numbers)}d", *numbers))
                fields = {"site": entry.site, "dtype": entry.dtype, "shape": [len(numbers)]}
                self._log.emit("value", **fields, stored="float64", span=span, digest=0)

    def _is_followed(self, call_site: CallSite) -> bool:
        line, kept = _running_line(call_site), len(self._entries)
        if kept < TRAIL_IN_FULL - _MOST_FOR_A_NEW_LINE:
            self._early_lines.add(line)
        elif line not in self._early_lines:
            self._late_lines[line] += 1
        return kept < TRAIL_IN_FULL or 0 < self._late_lines[line] <= _MOST_FOR_A_NEW_LINE

    def _follow_draws(
        self, operator: Operator, arguments: Arguments, outputs: list[torch.Tensor], copied: torch.Tensor | None
    ) -> None:
        """Weights are drawn and then loaded over. Such a draw differs between machines, and nothing comes of it."""
        moved = self._unread_draws.get(copied) if copied is not None and is_plain(copied) else None
        for name, value in {} if operator.rule.reads_shape_only else arguments.items():
            for tensor in filter(is_plain, tensors_in(value)):
                draw = self._unread_draws.get(tensor)
                if draw is not None:
                    draw.overwritten = name in operator.write_only and fills_storage(tensor)
                    self._unread_draws.drop(tensor)
        if moved is not None and outputs:
            self._unread_draws.put(outputs[0], moved)

    def _entry(self, operator: Operator, call_site: CallSite, output: torch.Tensor) -> _Entry:
        context = call_site.context
        site = {
            "place": context["place"],
            "via": context["module"] or "",
            "how": call_site.operator,
            "role": "operator",
        }
        values = torch.view_as_real(output.detach().resolve_conj()) if output.is_complex() else output.detach()
        count = values.numel()
        entry = _Entry(site, dtype_name(values.dtype), (count, values.shape[-1] if values.dim() else 1))
        step = -(-count // _MOST_ELEMENTS)
        while math.gcd(step, count) > 1:  # or some columns would never be taken
            step += 1
        sample = values if step == 1 else values.reshape(-1)[::step]
        # Each attention kernel builds its mask with a fill of its own, such as -inf or the least float16.
        may_be_mask = operator.kind is Kind.EXACT and output.is_floating_point() and output.element_size() > 1
        with one_thread_if_small(_MOST_ELEMENTS) if sample.is_cpu else contextlib.nullcontext():
            self._keep(entry, sample.clamp(min=HIGHEST_FILL) if may_be_mask else sample)
        return entry

    def _keep(self, entry: _Entry, sample: torch.Tensor) -> None:
        sample = sample.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        device = sample.device
        samples = self._samples[device, current_stream_id(device)]
        samples.groups.setdefault(sample.numel(), []).append((entry, sample))
        samples.elements += sample.numel()
        if samples.elements >= (_AT_ONCE_ON_CPU if device == CPU else _AT_ONCE_ON_GPU):
            self._measure(samples)

    def _measure(self, samples: _Samples) -> None:
        """How many are not finite, the norm of the rest, and their sums under fixed random weights.

        Two tensors' weighted sums are about as far apart as the tensors are, wherever their difference lies. No matrix
        product computes them, since that is the kernel most often under suspicion.
        """
        groups, samples.groups, samples.elements = samples.groups, {}, 0
        for length, group in groups.items():
            wide = joined([sample for _, sample in group]).view(-1, 1, length)
            finite = wide.nan_to_num(0.0, 0.0, 0.0)
            sums = (self._weights_on(wide.device)[:, :length] * finite).sum(2)
            columns = [(wide != finite).sum(2, dtype=torch.float64), finite.square().sum(2).sqrt(), sums]
            self._measured.append(([entry for entry, _ in group], torch.cat(columns, 1)))

    def _weights_on(self, device: torch.device) -> torch.Tensor:
        """From 0.5 to 1.5 in size. No generator of torch's gives them, since they must be the same in every release."""
        if device not in self._weights:
            noise = bytearray(hashlib.shake_128(b"trail").digest(TRAIL_PROJECTIONS * _MOST_ELEMENTS))
            centred = (torch.frombuffer(noise, dtype=torch.int8).double() + 0.5) / 128
            self._weights[device] = (centred + centred.sign() / 2).reshape(TRAIL_PROJECTIONS, -1).to(device)
        return self._weights[device]

    def _fetch(self) -> None:
        # The CPU's come first, since they can be read whatever has become of a GPU.
        for device in sorted({device for device, _ in self._samples}, key=CPU.__ne__):
            if device != CPU:
                torch.cuda.synchronize(device)  # for the script's other streams
            for samples in [samples for (where, _), samples in self._samples.items() if where == device]:
                self._measure(samples)
            here = [(entries, rows) for entries, rows in self._measured if rows.device == device]
            numbers = torch.cat([rows for _, rows in here]).tolist() if here else []
            for entry, row in zip((entry for entries, _ in here for entry in entries), numbers):
                entry.measures = row


def _running_line(call_site: CallSite) -> Line:
    """In this thread alone. That is usually the call's place, which saves a second walk up the stack."""
    if threading.get_ident() != threading.main_thread().ident or is_in_backward():
        return users_line(sys._getframe(1))
    place = call_site.context["place"]
    return place and (place["file"], place["line"])


def _telling_outputs(operator: Operator, arguments: Arguments, returned: Any) -> list[torch.Tensor]:
    """The others are statistics and workspaces, which each device fills in its own way."""
    given = list(tensors_in(returned)) or list(tensors_in([arguments[name] for name in operator.written]))
    if operator.rule.is_backward:
        given = given[:_MOST_GRADIENTS]
    elif len(given) != 2 or given[1].dtype != torch.int64 or "pool" in operator.name:
        given = given[:1]  # but keep the indices of a sort or a maximum
    return [each for each in given if is_plain(each) and each.numel()]
