"""Follow up on a wrong call: repeat it, try its other paths, and keep it as evidence."""

from __future__ import annotations

import functools
import os
from dataclasses import asdict, replace
from typing import Any

import torch

from ...base.log import Log
from ...base.plan import Plan
from ...ops.tensors import map_tensors, tensors_in, widen
from ...recording.ledger import CallSite, Ledger
from ...system.this_process import at_fork
from ..call import Call, Judgement
from ..judging.judge import judge
from . import evidence
from .snapshot import identical, run_again
from .worker import Worker

_REPEATS_OF_A_FAULT = 10
_MOST_EVIDENCE = 3
_MOST_MARGINAL_EVIDENCE = 1


class FaultReporter:
    """Marginal faults are reported and kept apart from gross ones, so that they never take their place."""

    def __init__(self, plan: Plan, log: Log, ledger: Ledger, worker: Worker) -> None:
        self.gross_faults = 0
        self._log = log
        self._ledger = ledger
        self._worker = worker
        self._extracted = plan.extract
        self._extracts_marginal = any(each.get("marginal") for each in plan.suspects)
        self._evidence_room = {} if plan.has("switch") else {False: _MOST_EVIDENCE, True: _MOST_MARGINAL_EVIDENCE}
        self._details: dict[tuple[str, str, bool], str] = {}
        at_fork(after_in_child=self._details.clear)

    def report(self, call: Call, call_site: CallSite, judgement: Judgement) -> None:
        marginal = judgement.is_marginal
        self.gross_faults += not marginal
        if call_site.operator == self._extracted and marginal == self._extracts_marginal:
            evidence.Extractor(self._log).keep(replace(call, outputs={}), call_site.arguments)
            self._log.notify("cut", by_steps=False)
            os._exit(0)  # the run has done its job
        accused = replace(call_site, device="cpu") if judgement.blames_cpu else call_site
        known = self._details.get((accused.operator, accused.device, marginal))
        if known is not None:
            self._ledger.note("wrong", accused, known, marginal)
            return
        assert judgement.fault is not None
        fault, reason = judgement.fault, None
        notes: list[str] = []
        if not judgement.blames_cpu and not call.operator.is_random(call.arguments):
            notes, reason = self._second_opinions(call, call_site)
        if notes and call_site.device == "gpu" and not fault.confirmed_by:
            # The GPU's other path and the CPU share no code, and they agree.
            fault = replace(fault, confirmed_by="the GPU's own result when the call is repeated or rearranged")
        kept = self._worker.do(lambda: self._keep(call, judgement, call_site))
        self._details[accused.operator, accused.device, marginal] = "; ".join(notes)
        self._ledger.note("wrong", accused, "; ".join(notes), marginal, fault=asdict(fault), stored=kept, reason=reason)

    def count_again(self, call_site: CallSite, marginal: bool) -> None:
        """One more hit for an operator that is accused already."""
        self._ledger.note("wrong", call_site, self._details[call_site.operator, call_site.device, marginal], marginal)

    def _second_opinions(self, call: Call, call_site: CallSite) -> tuple[list[str], str | None]:
        """Whether the fault comes back, and which other paths through the same operator get it right."""

        def is_right(variant: Call) -> bool:
            again = run_again(variant, call_site.arguments)
            return again is not None and self._worker.do(lambda: judge(again)).kind == "ok"

        repeats = [run_again(call, call_site.arguments) for _ in range(_REPEATS_OF_A_FAULT)]
        right = sum(
            again is not None
            and not identical(again, call)
            and self._worker.do(functools.partial(judge, again)).kind == "ok"
            for again in repeats
        )
        how_often = "right in all" if right == len(repeats) else f"wrong in {len(repeats) - right} of"
        notes = [f"{how_often} {len(repeats)} repeats of the call"] if right else []
        if right == 0:
            contiguous = map_tensors(lambda tensor: tensor.clone(memory_format=torch.contiguous_format), call.arguments)
            wide = map_tensors(widen, call.arguments)
            if not all(tensor.is_contiguous() for tensor in tensors_in(call.arguments)) and is_right(
                replace(call, arguments=contiguous)
            ):
                notes = ["right on contiguous inputs"]
            elif call.float_inputs and is_right(replace(call, arguments=wide)):
                notes = ["right in float64"]
        return notes, "intermittent" if right else None

    def _keep(self, call: Call, judgement: Judgement, call_site: CallSite) -> dict[str, Any] | None:
        small = evidence.shrink(call, judgement) if self._evidence_room.get(judgement.is_marginal) else None
        if small is None:
            return None
        self._evidence_room[judgement.is_marginal] -= 1
        return evidence.store(*small, call_site.arguments, self._log)
