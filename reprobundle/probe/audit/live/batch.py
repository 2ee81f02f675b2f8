"""Calls whose quick test is queued on their device, and is read for many of them at once."""

from __future__ import annotations

import functools
import math
from collections import deque
from typing import Any, Hashable, NamedTuple

import torch

from ...ops.calls import CPU, Outputs, current_stream_id
from ...ops.context import Context
from ...system.this_process import at_fork
from ..call import Call
from .plans import CallPlan, Copies
from .quick_test import SAMPLE, Comparison, Errors, error_of, errors_together, times_bound
from .screen import undisturbed

_MOST_CALLS = 512
# The copies of the waiting calls may take this much memory. On a CPU, more would only push them out of its caches.
_MOST_BYTES_ON_CPU, _MOST_BYTES_ON_GPU, _SHARE_OF_GPU = 1 << 23, 1 << 31, 1 / 64


class Waiting(NamedTuple):
    """It holds none of the script's own tensors."""

    plan: CallPlan
    key: Hashable
    context: Context
    inputs: Copies
    outputs: Outputs
    relaxed: bool  # the script may change its switches before the call is judged
    small: list[Comparison]
    large: list[Errors] | None  # None if no reference could be computed

    def as_it_was(self) -> Call:
        arguments = self.plan.arguments_as_they_were(self.inputs)
        return Call(self.plan.operator, arguments, self.outputs, self.plan.architecture, self.relaxed)


@functools.lru_cache(maxsize=None)
def most_bytes(device: torch.device) -> int:
    if device == CPU:
        return _MOST_BYTES_ON_CPU
    return min(_MOST_BYTES_ON_GPU, int(torch.cuda.get_device_properties(device).total_memory * _SHARE_OF_GPU))


class Batch:
    def __init__(self) -> None:
        self._start()
        at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self.waiting: deque[Waiting] = deque()
        self._bytes = 0
        self._streams: dict[tuple[torch.device, int], Any] = {}

    def has_room(self, plan: CallPlan, stream: int) -> bool:
        """Work on one stream ends before that on another begins, or a race in the script could pass for a fault."""
        if not self.waiting:
            return True
        fits = len(self.waiting) < _MOST_CALLS and self._bytes + plan.bytes <= most_bytes(plan.device)
        return fits and (plan.device, stream) in self._streams

    def add(
        self, plan: CallPlan, key: Hashable, context: Context, stream: int, inputs: Copies, outputs: Outputs
    ) -> None:
        kept = {name: outputs[name].clone() for name in plan.kept_outputs}
        small: list[Comparison] = []
        large: list[Errors] | None = []
        try:
            with undisturbed(plan.operator), plan.threads():
                reference, scale = plan.reference(inputs.wide)
                for name, test in plan.tests.items():
                    each = Comparison(test, reference[name], kept[name], scale)
                    if 0 < each.actual.numel() <= SAMPLE and each.actual.shape == each.reference.shape:
                        small.append(each)
                    elif large is not None:
                        large.append(error_of(each))
        except Exception:  # no memory for it, or these values are outside the operator's domain
            small, large = [], None
        if (plan.device, stream) not in self._streams:
            self._streams[plan.device, stream] = None if plan.device == CPU else torch.cuda.current_stream(plan.device)
        self._bytes += plan.bytes
        self.waiting.append(Waiting(plan, key, context, inputs, kept, plan.is_relaxed(), small, large))

    def read(self) -> list[tuple[Waiting, float]]:
        """Empty it. Each call comes with its largest error over the bound, which is infinite if it is unknown."""
        calls, streams, self._bytes, self._streams = [], self._streams, 0, {}
        try:
            while True:  # another thread may be adding, or reading too
                calls.append(self.waiting.popleft())
        except IndexError:
            pass
        try:
            for (device, number), stream in streams.items():
                if number != current_stream_id(device):
                    stream.synchronize()
            return list(zip(calls, _worst(calls)))
        except Exception:  # no memory is left, or the GPU has failed
            return [(call, math.inf) for call in calls]


def _worst(calls: list[Waiting]) -> list[float]:
    owners = [number for number, call in enumerate(calls) for _ in call.small]
    together = errors_together([each for call in calls for each in call.small])
    queued = [([owners[position] for position in positions], errors) for positions, errors in together]
    queued += [([number], errors) for number, call in enumerate(calls) for errors in call.large or ()]
    worst = [math.inf if call.large is None else 0.0 for call in calls]
    for (numbers, _), ratios in zip(queued, times_bound([errors for _, errors in queued])):
        for number, ratio in zip(numbers, ratios):
            worst[number] = max(worst[number], ratio)
    return worst
