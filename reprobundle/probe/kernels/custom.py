"""Audit custom operators: the calls inside one that is written in Python, and the whole against its CPU path."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Callable, Hashable

import torch

from ..audit.call import BEYOND_MEASURE, Call, Judgement, brief
from ..audit.judging.judge import judge
from ..audit.judging.noise import attempt
from ..audit.live.schedule import Schedule, signature
from ..audit.live.snapshot import after_call
from ..audit.live.worker import Worker
from ..audit.reference import evaluate
from ..base.access import file_events_off
from ..ops.calls import CPU, Arguments, Outputs, copy_to, outputs_of
from ..ops.operators import Operator
from ..ops.tensors import is_expanded, is_plain, map_tensors, raw_bytes, tensors_in
from ..recording.ledger import CallSite
from ..system.aside import NoAnswerError, run_aside
from . import quantised
from .bodies import Body
from .context import KernelContext
from .registered import implementations
from .registered.cpu_path import CpuPath, Outcome
from .registered.implementations import Implementation, backend_of, callers_autocast, implementation_for
from .registered.reproducer import scripts_for

# Where all the calls inside are audited, the whole is compared in an operator's first calls, and then ever more rarely.
_FIRST_CALLS = 16
_MOST_ELEMENTS = 1 << 26
_MOST_SECONDS = 120
_NO_CPU_PATH = "a custom operator with no other implementation"


@dataclass
class _History:
    """Of one operator on one device. The keys are kinds of call."""

    calls: int = 0
    turns: Counter[Hashable] = field(default_factory=Counter)
    unseen: set[Hashable] = field(default_factory=set)  # the body did work that no call showed
    alike: set[Hashable] = field(default_factory=set)  # the CPU makes the very same calls
    has_unjudged_launch: bool = False
    given_up: str | None = None


class CustomOperators:
    def __init__(self, context: KernelContext) -> None:
        self._context = context
        self._rounds_exactly = context.plan.has("exact_rounding")
        self._schedule = Schedule()
        self._histories: defaultdict[tuple[str, str], _History] = defaultdict(_History)
        implementations.remember_functions()

    @functools.cached_property
    def _worker(self) -> Worker:
        return Worker()

    def run(self, operator: Operator, call_site: CallSite, execute: Callable[[], Any]) -> Any:
        context, arguments = self._context, call_site.arguments
        backend = backend_of(arguments) if all(map(is_plain, tensors_in(arguments))) else None
        tested = implementation_for(operator, backend) if backend else None
        is_captured = call_site.device == "gpu" and torch.cuda.is_current_stream_capturing()
        has_work = context.audits(call_site) or context.replaces(call_site) or self._rounds_exactly
        if operator.rule.converts_quantised and has_work and not is_captured:
            return self._audit_quantised(operator, call_site, execute())
        if tested and has_work and not is_captured:
            return self._audit(tested, call_site, execute)
        returned = self._execute(tested, call_site, execute, None)
        if context.audits(call_site):
            why = "it was captured in a CUDA graph" if is_captured else "a custom operator without plain tensors"
            context.ledger.note("unaudited", call_site, why)
        return returned

    def _audit_quantised(self, operator: Operator, call_site: CallSite, returned: torch.Tensor) -> torch.Tensor:
        call = attempt(lambda: {"plain": quantised.as_plain_call(operator, call_site.arguments, returned)}).get("plain")
        judgement = self._worker.do(lambda: judge(call)) if call else Judgement("unaudited", "its levels are packed")
        if self._context.audits(call_site):
            if judgement.fault:
                fault = replace(judgement.fault, confirmed_by="its definition, written out")
                self._accuse(call_site, replace(judgement, fault=fault), list)
            self._note(call_site, judgement, all_seen=False)
        if call and judgement.fault and self._context.replaces(call_site):
            return quantised.with_reference(returned, self._worker.do(lambda: evaluate(call))["0"])
        return returned

    def _looks_inside(self, tested: Implementation) -> bool:
        """A trace needs the call whole, since it may crash in a kernel that no call inside shows."""
        plan = self._context.plan
        is_moved = tested.operator.full_name in plan.targets("on_cpu")
        return tested.is_python and plan.instrument not in ("trace", "nonfinite") and not is_moved

    def _execute(
        self, tested: Implementation | None, call_site: CallSite, execute: Callable[[], Any], body: Body | None
    ) -> Any:
        if tested is None or not self._looks_inside(tested):
            return execute()
        watching = body.following(self._context) if body else self._context.watching()
        with callers_autocast(tested.operator) as casts, watching:
            returned = tested.operator.invoke(call_site.arguments, tested.call)
        if body:
            body.is_unrepeatable |= casts  # the CPU casts other operators than a GPU does
        return returned

    def _audit(self, tested: Implementation, call_site: CallSite, execute: Callable[[], Any]) -> Any:
        context, operator, arguments = self._context, tested.operator, call_site.arguments
        history = self._histories[operator.full_name, call_site.device]
        kind, turn = _kind_of(arguments), self._schedule.count(signature(operator, arguments))
        history.turns[kind] += 1
        history.calls += 1
        body = Body(tensors_in(arguments), checks_memory=_is_due(turn)) if self._looks_inside(tested) else None
        is_due = history.calls <= _FIRST_CALLS or _is_due(history.turns[kind])
        is_needed = (
            body is None or kind in history.unseen or history.has_unjudged_launch or self._substitutes(call_site)
        )
        cpu = implementation_for(operator, "CPU")
        obstacle = _NO_CPU_PATH if kind in history.alike else history.given_up or self._obstacle(tested, cpu, call_site)
        before = copy_to(arguments, CPU) if (is_due or is_needed) and not obstacle else None
        faults = None if before is None else context.ledger.gross_faults
        returned = self._execute(tested, call_site, execute, body)
        if body:
            body.finish(returned, tensors_in([arguments[name] for name in operator.written]))
            history.unseen.update([kind] if body.has_unseen_work else [])
            history.has_unjudged_launch |= any(launch.unaudited for launch in body.launches)
        all_seen = body is not None and kind not in history.unseen
        judgement = Judgement("unaudited", obstacle or "a custom operator that runs a kernel of its own")
        is_comparable = not (body and body.is_unrepeatable) and all(map(is_plain, tensors_in(returned)))
        # A wrong call inside has been accused already, and the whole would only repeat that.
        if cpu and before is not None and is_comparable and faults == context.ledger.gross_faults:
            call = _as_call(operator, arguments, before, returned)
            seen = body.names if body and cpu == tested and call_site.device == "gpu" else None
            path = CpuPath(call, seen, only_aten=all_seen and not (body and body.launches))
            outcome = self._compare(path, cpu, self._substitutes(call_site), history)
            history.alike.update([] if outcome.judgement else [kind])
            judgement = outcome.judgement or Judgement("unaudited", _NO_CPU_PATH)
            if context.audits(call_site) and judgement.fault:
                self._accuse(call_site, judgement, lambda: scripts_for(call, outcome, tested, cpu))
            if context.replaces(call_site) or judgement.kind == "ok":
                returned = _with_outputs(call.operator, arguments, returned, outcome.outputs())
        if context.audits(call_site):
            self._note(call_site, judgement, all_seen)
            for launch in body.launches if body and judgement.kind == "ok" else ():
                context.ledger.withdraw("unaudited", launch.call_site, launch.unaudited or "")
        return returned

    def _substitutes(self, call_site: CallSite) -> bool:
        return self._context.replaces(call_site) or self._rounds_exactly

    def _obstacle(self, tested: Implementation, cpu: Implementation | None, call_site: CallSite) -> str | None:
        """Why the CPU's implementation is not to be run, if it is not."""
        operator, arguments = tested.operator, call_site.arguments
        if cpu is None:
            return _NO_CPU_PATH
        if cpu == tested and not cpu.is_python and cpu.key != "CPU":
            return _NO_CPU_PATH
        if cpu.is_python and call_site.device == "cpu":
            # Rounding exactly must give both devices the same values.
            has_twin = implementation_for(operator, "CUDA") not in (cpu, None)
            return None if self._rounds_exactly and has_twin else _NO_CPU_PATH
        if not cpu.is_python and not implementations.is_plain_computation(operator):
            return _NO_CPU_PATH
        if operator.is_random(arguments) or any(map(_is_an_object, arguments.values())):
            return "a custom operator that may keep state or draw random numbers"
        if sum(tensor.numel() for tensor in tensors_in(arguments)) > _MOST_ELEMENTS:
            return "a custom operator whose inputs are too large for its CPU implementation"
        return None

    def _compare(self, path: CpuPath, cpu: Implementation, with_values: bool, history: _History) -> Outcome:
        if not cpu.is_python:
            return self._worker.do(lambda: path.outcome(with_values))

        def in_the_fork() -> Outcome:
            torch.set_num_threads(1)  # a fork has no pool of threads
            return path.outcome(with_values)

        def aside() -> Outcome:
            with file_events_off:
                return run_aside(in_the_fork, _MOST_SECONDS)

        try:
            return self._worker.do(aside)
        except NoAnswerError as error:
            history.given_up = f"its CPU implementation could not be run apart: {error}"
            return Outcome(Judgement("unaudited", history.given_up))

    def _accuse(self, call_site: CallSite, judgement: Judgement, write_scripts: Callable[[], list[str]]) -> None:
        assert judgement.fault is not None
        ledger, marginal = self._context.ledger, judgement.is_marginal
        scripts = (
            [] if ledger.has("wrong", call_site, "", marginal) else self._worker.do(lambda: _or_none(write_scripts))
        )
        ledger.note("wrong", call_site, "", marginal, fault=asdict(judgement.fault), scripts=scripts)

    def _note(self, call_site: CallSite, judgement: Judgement, all_seen: bool) -> None:
        ledger = self._context.ledger
        if judgement.kind == "unaudited" and not all_seen:
            ledger.note("unaudited", call_site, judgement.detail)
            return
        times_bound = judgement.fault.times_bound or BEYOND_MEASURE if judgement.fault else judgement.times_bound
        ledger.count_audited(call_site, brief(times_bound))
        if judgement.kind == "unspecified":
            ledger.note("unspecified", call_site, judgement.detail)
        if judgement.low_precision:
            ledger.note(
                "low_precision", call_site, judgement.low_precision.detail, reason=judgement.low_precision.reason
            )


def _or_none(write_scripts: Callable[[], list[str]]) -> list[str]:
    try:
        return write_scripts()
    except Exception:  # the finding stands without a reproducer
        return []


def _kind_of(arguments: Arguments) -> Hashable:
    """Coarser than a signature, since a sequence that grows has a new one at every step."""
    switches = (value for value in arguments.values() if isinstance(value, (bool, str, torch.dtype)))
    return *switches, *((tensor.dtype, *map(int.bit_length, tensor.shape)) for tensor in tensors_in(arguments))


def _is_due(turn: int) -> bool:
    """The 1st, 2nd, 4th, 8th and so on."""
    return turn & (turn - 1) == 0


def _is_an_object(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_is_an_object, value))
    plain = (torch.Tensor, torch.dtype, torch.device, torch.layout, torch.memory_format, int, float, complex, str)
    return value is not None and not isinstance(value, plain)


def _as_call(operator: Operator, live: Arguments, before: Arguments, returned: Any) -> Call:
    """Many schemas leave out that an argument is written."""
    changed = [
        name
        for name, value in live.items()
        if name in operator.written
        or any(raw_bytes(now) != raw_bytes(then) for now, then in zip(tensors_in(value), tensors_in(before[name])))
    ]
    operator = replace(operator, written=tuple(changed), write_only=())
    return after_call(operator, live, before, outputs_of(operator, live, returned))


def _with_outputs(operator: Operator, live: Arguments, returned: Any, reference: Outputs) -> Any:
    """Put the reference's values in place. A result of another size is swapped for a new tensor."""
    swapped = {}
    for name, target in outputs_of(operator, live, returned).items():
        values = reference.get(name)
        if values is not None and values.shape == target.shape and not is_expanded(target):
            target.copy_(values)
        elif values is not None:
            swapped[id(target)] = values.to(target.device)
    return map_tensors(lambda tensor: swapped.get(id(tensor), tensor), returned)
