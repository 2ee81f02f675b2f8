"""Run a GPU's call again on the same inputs. A result that changes is judged too: a race also differs from itself."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import replace
from typing import Any, Hashable

import torch

from ...ops.calls import CPU, copy_to, outputs_of
from ...ops.rules.rule import Kind
from ...ops.tensors import same_values, tensors_in
from ...recording.ledger import CallSite, Ledger
from ..call import Call
from ..judging.judge import judge
from ..judging.noise import attempt
from .fault_reporter import FaultReporter
from .screen import Screen
from .snapshot import after_call, clone_mutated_inputs, identical, run_again
from .worker import Worker

CALLS_REPEATED = 3
_REPEATS = 2


class Repeats:
    def __init__(self, ledger: Ledger, screen: Screen, worker: Worker, fault_reporter: FaultReporter) -> None:
        self._ledger = ledger
        self._screen = screen
        self._worker = worker
        self._fault_reporter = fault_reporter
        self._repeated: Counter[Any] = Counter()

    def of_judged(self, call: Call, call_site: CallSite) -> None:
        operator = call.operator
        if operator.kind in (Kind.EXACT, Kind.ELEMENTWISE) or operator.is_random(call.arguments):
            return
        shapes = (operator.full_name, *(tensor.shape for tensor in tensors_in(call.arguments)))
        self._repeated[shapes] += 1
        if self._repeated[shapes] > CALLS_REPEATED:
            return
        for _ in range(_REPEATS):
            again = run_again(call, call_site.arguments)
            if again is None or identical(again, call):
                continue
            judgement = self._worker.do(functools.partial(judge, again))
            if judgement.kind == "wrong":
                self._fault_reporter.report(again, call_site, judgement)
            elif not identical(again, call, judgement.reference):
                self._ledger.note("varies", call_site)
            return

    def of_screened(self, call: Call, call_site: CallSite, key: Hashable, names: tuple[str, ...]) -> None:
        operator = call.operator
        if operator.kind in (Kind.EXACT, Kind.ELEMENTWISE) or self._ledger.has("varies", call_site):
            return
        if operator.write_only:
            return  # it would write into the script's own tensor
        arguments = clone_mutated_inputs(operator, call.arguments)
        outputs = attempt(lambda: outputs_of(operator, arguments, operator.invoke(arguments)))
        if not outputs or all(_is_repeated(outputs[name], call.outputs[name]) for name in names if name in outputs):
            return
        faults, again = self._fault_reporter.gross_faults, replace(call, outputs=outputs)
        if self._screen.check(again, key) is None:
            copied = after_call(operator, call_site.arguments, copy_to(call.arguments, CPU), outputs)
            judgement = self._worker.do(lambda: judge(copied))
            if judgement.kind == "wrong":
                self._fault_reporter.report(copied, call_site, judgement)
        if faults == self._fault_reporter.gross_faults:
            self._ledger.note("varies", call_site)


def _is_repeated(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(one, other) or same_values(one, other)
