"""Judge each holder of a kernel against its own CPU path. Work that one cannot judge goes to the call around it."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any, Hashable

import torch

from ...audit.call import Fault, brief
from ...ops.context import Context
from ...ops.tensors import is_expanded
from ...recording import foreign
from ...recording.ledger import CallSite, Ledger
from ..context import KernelContext
from . import gradients
from .held import HeldCall, Pass, Work, describe_fault, name_of_culprit, site_named
from .judging import Given, Outcome, Precision, judge
from .schedule import Schedule
from .signs import UnseenWrites
from .snapshot import Snapshot, Tensors, is_readable, on_cpu
from .uses import Uses

# Every call is judged until this many bytes have been. After that, the 1st, 16th, 256th and so on of each holder is.
_BYTES_JUDGED_IN_FULL, _LEAST_BYTES_OF_A_CALL = 1 << 31, 1 << 19
_TURNS = frozenset(16**power for power in range(8))
# A module takes on the work of a module inside it only if it is this small.
_MOST_BYTES_AROUND = 1 << 28
_SKIPPED = "only some of its calls were held against its CPU path"
_BESIDE_A_FAULT = "a call inside it is wrong"
_UNFOLLOWED = "its backward pass could not be followed"


@dataclass(frozen=True)
class _Judged:
    """What the backward pass needs of a call. It holds none of the script's graph."""

    kind: Hashable
    name: str
    context: Context
    snapshot: Snapshot
    work: Work
    precision: Precision


@dataclass
class _Accusation:
    """A pass is accused once, however many of its outputs are wrong."""

    ledger: Ledger
    site: CallSite | None
    kernels: list[str]
    is_backward: bool
    is_made: bool = False

    def __call__(self, fault: Fault) -> None:
        if self.site and not self.is_made:
            self.is_made = not fault.marginal
            detail = describe_fault(self.site.operator, self.kernels, fault.output if self.is_backward else None)
            fault = replace(fault, against="cpu_path")
            self.ledger.note("wrong", self.site, detail, fault.marginal, fault=asdict(fault))


class AgainstCpuPath:
    def __init__(self, context: KernelContext, writes: UnseenWrites, uses: Uses) -> None:
        self._context = context
        self._ledger = context.ledger
        self._writes = writes
        self._uses = uses
        self._is_audit = context.plan.instrument == "audit"
        self._replaced = context.plan.targets("replace")
        self._schedule = Schedule()
        self._refusals: dict[Hashable, str] = {}
        self._turns: Counter[Hashable] = Counter()
        self._bytes_left = _BYTES_JUDGED_IN_FULL

    def room_for(self, call: HeldCall) -> int | None:
        if call.kind in self._refusals:
            call.obstacle = self._refusals[call.kind]
            return None
        if call.kind in self._schedule.holders and not self._replaced:
            where = id(call.holder), id(call.outer and call.outer.holder)
            self._turns[where] += 1
            if self._bytes_left < 0 and self._turns[where] not in _TURNS:
                return None
        return self._schedule.room_for(call)

    def abandon(self, call: HeldCall) -> None:
        if work := call.whole_work():
            self._pass_up(call, work, call.obstacle or "it raised an error")

    def finish(self, call: HeldCall, result: Any) -> None:
        if not (call.forward.work or call.passed_up):
            if call.snapshot and not call.is_module:  # its backward pass may hold one
                self._follow(call, call.tensors_after(result), Work())
            return
        work, snapshot = call.whole_work(), call.snapshot
        self._schedule.holders.add(call.kind)
        if snapshot and snapshot.size > _MOST_BYTES_AROUND and work.has_left_a_module:
            self._refusals[call.kind], snapshot = "it is too large", None
        if self._holds_a_fault(call.forward):
            return self._give_up(work, _BESIDE_A_FAULT)
        if snapshot is None:
            return self._pass_up(call, work, call.obstacle or _SKIPPED)

        after = call.tensors_after(result)
        # Only what the CPU path changes is compared, and it changes no weight and nothing too large to copy.
        changeable = {
            name: each for name, each in after.items() if is_readable(each) and not snapshot.is_left(name, each)
        }
        given = {name: Given(tuple(each.shape), on_cpu(each)) for name, each in changeable.items()}
        outcome = judge(snapshot, given, None, call.precision)
        if outcome.kind == "no_reference":
            self._refusals[call.kind] = outcome.detail
            return self._pass_up(call, work, outcome.detail)
        self._bytes_left -= max(snapshot.size, _LEAST_BYTES_OF_A_CALL)
        arguments = {name: each for name, each in call.inputs.items() if not name.startswith("self.")}
        site = self._conclude(outcome, work, work, call.name, call.locate(), arguments)
        results = [name for name in given if name.startswith("result")]
        accuse = _Accusation(self._ledger, site, work.kernels, is_backward=False)
        for fault in outcome.faults:
            if len(results) > 1 and fault.output in results:
                self._uses.when_used(after[fault.output], functools.partial(accuse, fault))
            else:
                accuse(fault)
        if self._is_replaced(work, call.name) and not snapshot.has_hooks:
            self._overwrite(changeable, outcome.reference)
        if self._replaced or (outcome.kind != "undecided" and not accuse.is_made):
            self._follow(call, after, work)
        return None

    def _holds_a_fault(self, running: Pass) -> bool:
        return self._ledger.gross_faults > running.faults_before

    def _is_replaced(self, work: Work, name: str) -> bool:
        return bool(work) and not self._replaced.isdisjoint([name, *work.kernels, *work.holders])

    def _overwrite(self, outputs: Tensors, reference: Tensors) -> None:
        for name, values in reference.items():
            if not is_expanded(outputs[name]):
                outputs[name].data.copy_(values.to(outputs[name].dtype))
        self._writes.accept(outputs[name] for name in reference)

    def _follow(self, call: HeldCall, outputs: Tensors, work: Work) -> None:
        snapshot = call.snapshot
        if not (snapshot and snapshot.with_grad and call.edges):
            return
        if not gradients.CAN_FOLLOW:
            return self._give_up(work, _UNFOLLOWED) if work.has_extension else None
        judged = _Judged(call.kind, call.name, call.locate(), snapshot, work, call.precision)

        def start() -> Pass:
            return Pass(next(self._writes.clock), self._ledger.known_gross_faults)

        def end(running: Pass, cotangents: Tensors | None, found: Tensors) -> None:
            self._judge_backward(judged, running, cotangents, found)

        def stand_in(running: Pass, cotangents: Tensors, name: str, gradient: torch.Tensor) -> torch.Tensor | None:
            if not self._is_replaced(_both_passes(judged, running), judged.name) or snapshot.has_hooks:
                return None
            given = {name: Given(tuple(gradient.shape), on_cpu(gradient))}
            return judge(snapshot, given, cotangents, judged.precision).reference.get(name)

        backward = gradients.Backward(self._writes, start, end, stand_in if self._replaced else None)
        return backward.attach(call.edges, outputs, call.first_node, snapshot.autocast is not None)

    def _judge_backward(self, judged: _Judged, running: Pass, cotangents: Tensors | None, found: Tensors) -> None:
        both = _both_passes(judged, running)
        if not both:
            return
        self._schedule.holders.add(judged.kind)
        own = replace(running.work, holders=both.holders)
        own.extensions = Counter([next(iter(both.holders))] * own.has_extension)
        if not self._is_audit or cotangents == {}:
            return
        if self._holds_a_fault(running):
            self._give_up(own, _BESIDE_A_FAULT)
        elif cotangents is None or not found:
            self._give_up(own, _UNFOLLOWED)
        else:
            given = {name: Given(tuple(each.shape), each) for name, each in found.items()}
            outcome = judge(judged.snapshot, given, cotangents, judged.precision)
            site = self._conclude(outcome, own, both, judged.name, judged.context, {})
            for fault in outcome.faults[:1]:
                _Accusation(self._ledger, site, both.kernels, is_backward=True)(fault)

    def _conclude(
        self, outcome: Outcome, work: Work, suspects: Work, holder: str, context: Context, arguments: Tensors
    ) -> CallSite | None:
        """Count `work`, which is this pass's, as judged. Give the one to accuse, of all that may be behind a fault."""
        if not self._is_audit:
            return None
        if outcome.kind not in ("right", "wrong"):
            self._give_up(work, outcome.detail)
            return None
        name, times_bound = name_of_culprit(suspects, holder), brief(outcome.times_bound)
        context = next(iter(suspects.holders.values())) if len(suspects.holders) == 1 else context
        site = site_named(name, context, arguments)
        foreign.extensions.were_judged |= work.has_extension
        if name not in suspects.kernels:
            self._context.count(site)
            self._ledger.count_audited(site, times_bound)
        for kernel, why in work.launches.elements():
            if why:
                self._ledger.withdraw("unaudited", site_named(kernel, context), why)
                self._ledger.count_audited(site_named(kernel, context), times_bound)
        return site

    def _pass_up(self, call: HeldCall, work: Work, why: str) -> None:
        work.obstacle = work.obstacle or why
        work.has_left_a_module |= call.is_module
        if call.outer:
            call.outer.passed_up.add(work)
        else:
            self._give_up(work, work.obstacle)

    def _give_up(self, work: Work, why: str) -> None:
        """A launch that nothing judged is already noted under its own name."""
        if not self._is_audit:
            return
        for name, calls in work.extensions.items():
            for _ in range(calls):
                self._context.count(site_named(name, work.holders[name]))
                self._ledger.note("unaudited", site_named(name, work.holders[name]), f"it runs an extension, and {why}")
        for name, context in work.holders.items() if work else ():
            self._ledger.note("no_cpu_path", site_named(name, context))


def _both_passes(judged: _Judged, running: Pass) -> Work:
    """A backward kernel reads what the forward one saved, so either may be what makes a gradient wrong."""
    both = Work()
    both.add(judged.work)
    both.add(running.work)
    both.holders = both.holders or {judged.name: judged.context}
    return both
