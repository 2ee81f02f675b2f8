"""Follow the operators that take functions as arguments, such as flex_attention and cond."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import asdict
from types import FunctionType
from typing import Any, Hashable

import torch

from ..audit.call import BEYOND_MEASURE, Call, Judgement, brief
from ..audit.judging.judge import judge
from ..audit.judging.noise import attempt
from ..audit.live.snapshot import after_call, with_relaxation
from ..audit.live.worker import Worker
from ..audit.reference import evaluate
from ..base.hooks import Function, instruments_off
from ..ops.calls import outputs_of
from ..ops.tensors import is_plain, map_tensors, tensors_in
from ..recording.ledger import CallSite
from . import flex
from .bodies import Body
from .context import KernelContext

# The calls inside are always audited. Of the calls of about one size, these are also judged whole.
_TURNS = frozenset(16**power for power in range(16))


class HigherOrderOperators:
    def __init__(self, context: KernelContext) -> None:
        self._context = context
        self._turns: Counter[Hashable] = Counter()

    @functools.cached_property
    def _worker(self) -> Worker:
        return Worker()

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        context, name = self._context, operator.name()
        with instruments_off:
            names = flex.ARGUMENT_NAMES.get(name, ())
            arguments = dict(zip(names, args)) if len(names) == len(args) else {"args": [*args, *kwargs.values()]}
            call_site = context.call_site(f"higher_order.{name}", arguments)
            context.count(call_site)
            steps = _steps_of(operator) if all(map(is_plain, tensors_in(arguments))) else None
            if steps is None:
                if context.audits(call_site):
                    context.ledger.note("unaudited", call_site, "it takes a function")
                return operator(*args, **kwargs)
            is_whole = "query" in arguments and self._wants_whole(call_site)
            body = Body(tensors_in(arguments), checks_memory=False)
            faults = context.ledger.gross_faults if is_whole else None
            with body.following(context):
                returned = steps(*args, **kwargs)
            body.finish(returned)
            # A wrong call inside has been accused already, and the whole would only repeat that.
            if is_whole and faults == context.ledger.gross_faults:
                self._judge_flex(name, call_site, returned)
            elif context.audits(call_site) and body.has_unseen_work:
                context.ledger.note("unaudited", call_site, "it runs a kernel of its own")
            elif context.audits(call_site):
                context.ledger.count_audited(call_site, 0.0)
            return returned

    def _wants_whole(self, call_site: CallSite) -> bool:
        if call_site.device == "gpu" and torch.cuda.is_current_stream_capturing():
            return False
        sizes = ((each.dtype, *map(int.bit_length, each.shape)) for each in tensors_in(call_site.arguments))
        key = call_site.operator, *sizes
        self._turns[key] += 1
        return self._context.replaces(call_site) or (self._context.audits(call_site) and self._turns[key] in _TURNS)

    def _judge_flex(self, name: str, call_site: CallSite, returned: Any) -> None:
        operator = flex.operator_for(name)
        outputs = outputs_of(operator, {}, returned)
        # It stays on its device, where the tensors that its functions capture are.
        architecture = after_call(operator, call_site.arguments, {}, {}).architecture
        arguments, results = map_tensors(torch.Tensor.detach, (call_site.arguments, outputs))
        call = with_relaxation(Call(operator, arguments, results, architecture))
        if self._context.audits(call_site):
            self._note(call_site, self._worker.do(lambda: judge(call)))
        if self._context.replaces(call_site):
            for output, values in self._worker.do(lambda: attempt(lambda: _on_host(evaluate(call)))).items():
                results[output].copy_(values)

    def _note(self, call_site: CallSite, judgement: Judgement) -> None:
        """A call with no reference as a whole still had every call inside audited."""
        ledger, fault = self._context.ledger, judgement.fault
        ledger.count_audited(call_site, brief(fault.times_bound or BEYOND_MEASURE if fault else judgement.times_bound))
        if fault:
            ledger.note("wrong", call_site, "", fault.marginal, fault=asdict(fault))
        elif judgement.kind == "unspecified":
            ledger.note("unspecified", call_site, judgement.detail)


def _on_host(outputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The worker has a stream of its own, and this waits for it."""
    return {name: tensor.cpu() for name, tensor in outputs.items()}


@functools.lru_cache(maxsize=None)
def _steps_of(operator: Any) -> Function | None:
    """Its eager implementation, which is written in Python. Many assert needlessly that no mode is active."""
    kernel = getattr(operator, "py_kernels", {}).get(torch._C.DispatchKey.CompositeExplicitAutograd)
    if not isinstance(kernel, FunctionType):
        return None
    names = {**kernel.__globals__, "_get_current_dispatch_mode": lambda: None}
    steps = FunctionType(kernel.__code__, names, kernel.__name__, kernel.__defaults__, kernel.__closure__)
    steps.__kwdefaults__ = kernel.__kwdefaults__
    return steps
