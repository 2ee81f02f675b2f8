"""Audit the calls of a running script: send each to the screen or the judge, and note what they find."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from dataclasses import replace
from typing import Any, Callable, Hashable

import torch

from ...base.hooks import instruments_off
from ...base.log import Log
from ...base.places import library_caller
from ...base.plan import Plan
from ...ops.calls import CPU, Arguments, Outputs, copy_to, current_stream_id, device_of, outputs_of
from ...ops.dispatch_modes import records_a_graph
from ...ops.operators import Operator
from ...ops.rules.rule import Kind
from ...ops.tensors import is_inexact, is_plain, tensors_in
from ...recording.foreign import extensions
from ...recording.ledger import CallSite, Ledger
from ...recording.results import ResultRecorder
from ...system.this_process import at_fork
from ..call import BEYOND_MEASURE, Call, Judgement, brief
from ..judging.judge import judge
from ..judging.noise import attempt
from ..labels import Loss
from ..reference import evaluate
from .batch import Batch, Waiting, most_bytes
from .decisions import decision_in
from .fault_reporter import FaultReporter
from .overwriting import overwrite, run_rounded
from .pieces import pieces_of
from .plans import CallPlan, plan_for
from .repeats import CALLS_REPEATED, Repeats
from .schedule import MOST_SIGNATURES, Schedule, is_large_result, signature
from .screen import Screen, undisturbed
from .snapshot import (
    after_call,
    observe,
    observe_on_device,
    observed,
    observed_on_device,
    why_unauditable,
)
from .trail import Trail
from .worker import Worker

# After this many, a call of the same signature that fails the screen counts as one more hit. Marginal
# faults are counted apart, and only a call that is marginal on its own device adds to them.
_MOST_CONFIRMATIONS = 3
# Only the audit of the script as written is ever held against another machine's.
_CHANGES_WITH_A_TRAIL = ("unscreened", "claim_gpu")
_NOT_DENSE = "its result is not an ordinary dense tensor"


class Auditor:
    def __init__(self, plan: Plan, log: Log, ledger: Ledger, recorder: ResultRecorder) -> None:
        self._ledger = ledger
        self._recorder = recorder
        self._side = plan.side if plan.instrument == "audit" else None
        self._rounds_exactly = plan.has("exact_rounding")
        self._replaced = plan.targets("replace")
        self._worker = Worker()
        self._fault_reporter = FaultReporter(plan, log, ledger, self._worker)
        self._screens = not (plan.has("unscreened") or self._rounds_exactly)
        self._schedule = Schedule()
        self._screen = Screen(self._worker)
        self._repeats = Repeats(ledger, self._screen, self._worker, self._fault_reporter)
        self._batch = Batch()
        self._plans: dict[Hashable, CallPlan | None] = {}
        self._confirmed: dict[Hashable, list[float]] = {}
        self._marginal: Counter[Hashable] = Counter()
        self._seen_nan = self._is_ending = False
        as_written = all(kind in _CHANGES_WITH_A_TRAIL for kind, _ in plan.changes)
        self._trail = Trail(log) if self._side and as_written else None
        ledger.catch_up = self.catch_up
        at_fork(after_in_child=self._confirmed.clear)
        at_fork(after_in_child=self._marginal.clear)
        if self._trail:
            log.at_exit(self._trail.report)

    def run(self, operator: Operator, call_site: CallSite, execute: Callable[[], Any]) -> Any:
        returned = self._run(operator, call_site, execute)
        if self._trail:
            self._trail.add(operator, call_site, returned)
        return returned

    def _run(self, operator: Operator, call_site: CallSite, execute: Callable[[], Any]) -> Any:
        audited, replaced = call_site.device == self._side, operator.full_name in self._replaced
        if not (audited or replaced):
            if not self._rounds_exactly or operator.kind is Kind.EXACT or operator.is_random(call_site.arguments):
                return execute()
            if call_site.device == "cpu" and _is_plain_formula(operator, call_site):
                return run_rounded(operator, call_site.arguments, execute, self._worker)
        if self._screens and audited and not replaced and _can_screen(call_site):
            key = signature(operator, call_site.arguments)
            turn = self._schedule.count(key)
            if self._schedule.wants_judge(operator, call_site.arguments, turn):
                return self._run_judged(operator, call_site, execute, key, turn)
            # An extension's kernel may run at any time, and write astray into the copies of a waiting call.
            plan = None if extensions.are_watched else self._plans.get(key)
            if plan and not operator.is_random(call_site.arguments):
                return self._run_planned(plan, call_site, execute, key)
            return self._run_screened(operator, call_site, execute, key, turn)
        self.catch_up()
        returned, call = observe(operator, call_site.arguments, execute)
        if call is None:
            if audited:
                self._ledger.note("unaudited", call_site, why_unauditable(operator, call_site.arguments) or _NOT_DENSE)
            return returned

        outputs = {**call_site.arguments, **outputs_of(operator, call_site.arguments, returned)}
        if audited or self._rounds_exactly:
            judgement = self._worker.do(lambda: judge(call), call)
            if audited:
                self._record(call, call_site, judgement)
            if self._rounds_exactly and operator.kind is not Kind.EXACT:
                overwrite(outputs, judgement.reference)
        if replaced:
            overwrite(outputs, self._worker.do(lambda: attempt(lambda: evaluate(call))))
        return returned

    def _run_judged(
        self, operator: Operator, call_site: CallSite, execute: Callable[[], Any], key: Hashable, turn: int
    ) -> Any:
        self.catch_up()
        live = call_site.arguments
        before = copy_to(live, CPU)
        returned = execute()
        if is_large_result(returned) and not operator.written:
            inputs = copy_to(before, CPU, like=live)
            self._screen_now(observed_on_device(operator, live, inputs, returned), call_site, key, turn)
        elif call := observed(operator, live, before, returned):
            self._record(call, call_site, self._worker.do(functools.partial(judge, call), call))
        else:
            self._ledger.note("unaudited", call_site, _NOT_DENSE)
        return returned

    def _run_screened(
        self, operator: Operator, call_site: CallSite, execute: Callable[[], Any], key: Hashable, turn: int
    ) -> Any:
        self.catch_up()
        returned, call = observe_on_device(operator, call_site.arguments, execute)
        self._screen_now(call, call_site, key, turn)
        return returned

    def _screen_now(self, call: Call, call_site: CallSite, key: Hashable, turn: int) -> None:
        if not all(map(is_plain, call.outputs.values())):
            self._ledger.note("unaudited", call_site, _NOT_DENSE)
        elif judgement := self._settle(call, call_site, key):
            if judgement.compared and call_site.device == "gpu" and turn <= CALLS_REPEATED:
                self._repeats.of_screened(call, call_site, key, judgement.compared)
            self._note_decision(call_site, attempt(lambda: {"made": decision_in(call)}))
            if judgement.compared and turn >= CALLS_REPEATED and key not in self._plans:
                self._plan(call, key, judgement.compared)

    def _settle(self, call: Call, call_site: CallSite, key: Hashable, relaxed: bool | None = None) -> Judgement | None:
        """Screen a call, and judge it if need be. Give the screen's judgement if that cleared it."""
        judgement = self._screen.check(call, key, self._marginal[key] >= _MOST_CONFIRMATIONS, relaxed)
        if judgement is None and len(self._confirmed.get(key, ())) >= _MOST_CONFIRMATIONS:
            self._ledger.count_audited(call_site, min(self._confirmed[key]))
            self._fault_reporter.count_again(call_site, marginal=False)
        elif judgement is None:
            self._confirm(call, call_site, key, relaxed)
        elif judgement.times_bound > 1:
            self._ledger.count_audited(call_site, _times_bound(judgement))
            self._fault_reporter.count_again(call_site, marginal=True)
        else:
            self._ledger.screened += 1
            self._note(call_site, judgement)
            return judgement
        return None

    def _plan(self, call: Call, key: Hashable, compared: tuple[str, ...]) -> None:
        if len(self._plans) >= MOST_SIGNATURES:
            self._plans.clear()
        self._plans[key] = None
        # Decisions are recorded in the order in which they were made.
        decides = call.operator.rule.decision_margin and attempt(lambda: decision_in(call))
        if not (decides or key in self._confirmed) and pieces_of(call) is None:
            with contextlib.suppress(Exception), undisturbed(call.operator):  # no memory is left
                self._plans[key] = plan = plan_for(call, compared, most_bytes(device_of(call.arguments)) // 2)
                if plan:
                    plan.tolerate(self._screen.tolerance(key))

    def _run_planned(self, plan: CallPlan, call_site: CallSite, execute: Callable[[], Any], key: Hashable) -> Any:
        stream = current_stream_id(plan.device)
        if not self._batch.has_room(plan, stream):
            self.catch_up()
        try:
            inputs = plan.copy_inputs(call_site.arguments)
        except RuntimeError:  # no memory is left
            self._plans[key] = None
            return self._run_screened(plan.operator, call_site, execute, key, CALLS_REPEATED + 1)
        returned = execute()
        outputs = outputs_of(plan.operator, call_site.arguments, returned)
        self._batch.add(plan, key, call_site.context, stream, inputs, outputs)
        if self._is_ending:
            self.catch_up()
        return returned

    def catch_up(self) -> None:
        """Settle the calls whose errors are still unread, in the order in which they were made."""
        if not self._batch.waiting or (self._side == "gpu" and torch.cuda.is_current_stream_capturing()):
            return
        if records_a_graph():
            return
        with instruments_off, torch.no_grad():
            for waiting, times_bound in self._batch.read():
                plan = waiting.plan
                call_site = CallSite(plan.operator.full_name, self._side or "", waiting.context.copy, {})
                if times_bound <= 1:
                    self._ledger.screened += 1
                    self._ledger.count_audited(call_site, brief(times_bound))
                    self._note_precision(call_site, plan.low_precision)
                else:
                    self._settle_late(waiting, call_site)

    def finish(self) -> None:
        """Scripts still compute as the interpreter exits."""
        self._is_ending = True
        self.catch_up()

    def _settle_late(self, waiting: Waiting, call_site: CallSite) -> None:
        key = waiting.key
        try:
            call = waiting.as_it_was()
            self._settle(call, replace(call_site, arguments=call.arguments), key, call.relaxed)
        except Exception:  # the audit must never be what ends a run
            self._ledger.note("unaudited", call_site, "its device failed or ran out of memory before it was checked")
        waiting.plan.tolerate(self._screen.tolerance(key))
        if key in self._confirmed or waiting.large is None:
            self._plans[key] = None

    def _confirm(self, live: Call, call_site: CallSite, key: Hashable, relaxed: bool | None) -> None:
        call = after_call(live.operator, call_site.arguments, copy_to(live.arguments, CPU), live.outputs, relaxed)
        judgement = self._worker.do(lambda: judge(call), call)
        self._record(call, call_site, judgement)
        if judgement.kind == "ok":
            self._screen.learn(live, key, judgement)
        elif judgement.kind == "unspecified":
            self._screen.leave_open(live, key, judgement.detail)
        elif judgement.is_marginal and not judgement.blames_cpu:
            self._marginal[key] += 1
        elif judgement.kind == "wrong" and not judgement.blames_cpu:
            self._confirmed.setdefault(key, []).append(_times_bound(judgement))

    def run_composite(self, operator: Operator, call_site: CallSite, execute: Callable[[], Any]) -> Any:
        """Check that a composite updated its running statistics. The operators inside it are audited as they run."""
        audited, replaced = call_site.device == self._side, operator.full_name in self._replaced
        with instruments_off:
            if audited and self._screens and not replaced:
                # What the whole does with its statistics depends on their layout, and not on their values.
                audited = self._is_new_composite(operator, call_site.arguments)
            skip = not (audited or replaced) or why_unauditable(operator, call_site.arguments)
            if skip:
                before = None
            else:
                self.catch_up()
                before = copy_to(call_site.arguments, CPU)
        faults = self._fault_reporter.gross_faults
        returned = execute()
        if before is not None:
            self.catch_up()
        if before is not None and faults == self._fault_reporter.gross_faults:
            with instruments_off, torch.no_grad():
                outputs = outputs_of(operator, call_site.arguments, None)
                call = after_call(operator, call_site.arguments, before, outputs)
                judgement = self._worker.do(lambda: judge(call), call)
                if audited and judgement.kind == "wrong":
                    self._ledger.calls[call_site.operator, call_site.device] += 1
                    self._ledger.count_audited(call_site, _times_bound(judgement))
                    self._fault_reporter.report(call, call_site, judgement)
                if replaced:
                    unversioned = {name: tensor.data for name, tensor in outputs.items()}
                    overwrite(unversioned, self._worker.do(lambda: attempt(lambda: evaluate(call))))
        return returned

    def _is_new_composite(self, operator: Operator, arguments: Arguments) -> bool:
        statistics = {name: arguments[name] for name in (*operator.written, "weight")}
        unusual = any(not tensor.is_contiguous() for tensor in tensors_in(statistics))
        turn = self._schedule.count(signature(operator, arguments))
        return self._schedule.wants_judge(operator, arguments, turn) or (unusual and turn == 1)

    def _record(self, call: Call, call_site: CallSite, judgement: Judgement) -> None:
        self._note(call_site, judgement)
        if judgement.kind == "wrong":
            self._fault_reporter.report(call, call_site, judgement)
        if (judgement.kind == "ok" or judgement.is_marginal) and call_site.device == "gpu":
            self._repeats.of_judged(call, call_site)
        if not self._seen_nan and self._worker.do(lambda: _gives_nan(call), call):
            self._seen_nan = True
            self._ledger.note("nan", call_site)
        if call.operator.rule.decision_margin:
            self._note_decision(call_site, self._worker.do(lambda: attempt(lambda: {"made": decision_in(call)}), call))

    def _note(self, call_site: CallSite, judgement: Judgement) -> None:
        if judgement.kind != "unaudited":
            self._ledger.count_audited(call_site, _times_bound(judgement))
        if judgement.kind in ("unaudited", "unspecified"):
            self._ledger.note(judgement.kind, call_site, judgement.detail, reason=judgement.reason)
        self._note_precision(call_site, judgement.low_precision)

    def _note_precision(self, call_site: CallSite, loss: Loss | None) -> None:
        if loss:
            self._ledger.note("low_precision", call_site, loss.detail, reason=loss.reason)

    def _note_decision(self, call_site: CallSite, found: Outputs) -> None:
        for role, values in zip(("decision", "margin"), found.get("made") or ()):
            self._recorder.record(values, call_site.operator, library_caller(), role)


def _can_screen(call_site: CallSite) -> bool:
    is_captured = call_site.device == "gpu" and torch.cuda.is_current_stream_capturing()
    return len(call_site.plain_tensors) == len(call_site.tensors) and not is_captured


def _is_plain_formula(operator: Operator, call_site: CallSite) -> bool:
    is_formula = operator.kind is Kind.ELEMENTWISE and not (operator.draws or operator.rule.choice)
    return is_formula and _can_screen(call_site)


def _times_bound(judgement: Judgement) -> float:
    return brief(judgement.fault.times_bound or BEYOND_MEASURE if judgement.fault else judgement.times_bound)


def _gives_nan(call: Call) -> bool:
    first = list(call.outputs.values())[: None if call.operator.rule.is_backward else 1]
    return any(is_inexact(each.dtype) and each.element_size() > 1 and bool(each.isnan().any()) for each in first)
