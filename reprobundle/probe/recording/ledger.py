"""Count a run's operator calls, and report each notable thing the first time that it happens."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, Callable, Generic, TypeVar

import torch

from ..base.log import Log
from ..base.sampling import MOST_READINGS
from ..ops.calls import Arguments, device_of
from ..ops.context import Context
from ..ops.tensors import is_plain, layout, tensor_list, tensors_in
from ..system.this_process import at_fork

_MOST_LAYOUTS = 12
Value = TypeVar("Value")


class computed_once(Generic[Value]):
    """`functools.cached_property` without the lock that it takes before Python 3.12."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._name = compute, compute.__name__

    def __get__(self, instance: Any, owner: Any = None) -> Value:
        instance.__dict__[self._name] = value = self._compute(instance)
        return value


@dataclass
class CallSite:
    """One operator call, described. Most are never reported, so where it was made is found out only when asked."""

    operator: str
    device: str
    locate: Callable[[], Context]
    arguments: Arguments

    @computed_once
    def context(self) -> Context:
        return self.locate()

    @computed_once
    def tensors(self) -> list[torch.Tensor]:
        return tensor_list(self.arguments)

    @computed_once
    def plain_tensors(self) -> list[torch.Tensor]:
        return [tensor for tensor in self.tensors if is_plain(tensor)]

    def as_fields(self) -> dict[str, Any]:
        named = [(name, tensor) for name, value in self.arguments.items() for tensor in tensors_in(value)]
        inputs = [layout(name, tensor) for name, tensor in named[:_MOST_LAYOUTS]]
        fields = {"operator": self.operator, "device": self.device, **self.context, "inputs": inputs}
        return {**fields, "gpu_index": (self.device == "gpu" and device_of(self.arguments).index) or 0}


class Ledger:
    def __init__(self, log: Log) -> None:
        self._log = log
        # Settles the operator calls that have been made, and whose check has not been read yet.
        self.catch_up: Callable[[], None] = lambda: None
        self._start()
        at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._hits: Counter[tuple[str, str, str, str, bool]] = Counter()
        self.calls: Counter[tuple[str, str]] = Counter()
        self.audited = 0
        self.screened = 0
        self.known_gross_faults = 0  # without the calls whose check is still unread
        self._readings: dict[int, dict[str, Any]] = {}
        self._stretch = 1

    @property
    def gross_faults(self) -> int:
        """Among all the calls so far. Asking may wait for the GPU."""
        self.catch_up()
        return self.known_gross_faults

    def count_audited(self, call_site: CallSite, times_bound: float) -> None:
        """Keep the worst call of each stretch. Stretches double in length whenever there are too many."""
        if self.audited // self._stretch == MOST_READINGS:
            self._stretch *= 2
            ascending = sorted(self._readings.values(), key=lambda reading: reading["times_bound"])
            self._readings = {reading["call"] // self._stretch: reading for reading in ascending}
        worst = self._readings.get(self.audited // self._stretch)
        if worst is None or times_bound > worst["times_bound"]:
            self._readings[self.audited // self._stretch] = {
                "call": self.audited,
                "operator": call_site.operator,
                "module": call_site.context["module"],
                "times_bound": times_bound,
            }
        self.audited += 1

    def has(self, kind: str, call_site: CallSite, detail: str = "", marginal: bool = False) -> bool:
        return (kind, call_site.operator, call_site.device, detail, marginal) in self._hits

    def note(self, kind: str, call_site: CallSite, detail: str = "", marginal: bool = False, **more: Any) -> None:
        key = kind, call_site.operator, call_site.device, detail, marginal
        if key not in self._hits:
            self._log.emit("observed", kind=kind, detail=detail, **call_site.as_fields(), **more)
        self._hits[key] += 1
        self.known_gross_faults += kind == "wrong" and not marginal

    def withdraw(self, kind: str, call_site: CallSite, detail: str) -> None:
        """Take back one hit. An observation that is left with none is not kept."""
        key = kind, call_site.operator, call_site.device, detail, False
        if self._hits.get(key):
            self._hits[key] -= 1

    def tally(self, side: str, final: bool) -> dict[str, Any]:
        return {
            "calls": sum(count for (_, device), count in self.calls.items() if device == side),
            "audited": self.audited,
            "screened": self.screened,
            "counts": [[hits, self.calls[operator, device]] for (_, operator, device, *_), hits in self._hits.items()],
            "readings": [reading for _, reading in sorted(self._readings.items())] if final else [],
        }
