"""Give the script a call's reference in place of its outputs."""

from __future__ import annotations

from typing import Any, Callable

from ...ops.calls import CPU, Arguments, Outputs, copy_to
from ...ops.operators import Operator
from ...ops.tensors import is_expanded, is_plain
from ..call import Call
from ..judging.judge import judge
from ..judging.noise import attempt
from ..reference import evaluate
from .quick_test import Comparison, Tolerance, error_of, quick_test
from .screen import undisturbed
from .snapshot import after_call, observe_on_device
from .worker import Worker


def overwrite(outputs: Outputs, reference: Outputs) -> None:
    for name, values in reference.items():
        target = outputs[name]
        if values.numel() == target.numel() and not is_expanded(target):
            target.copy_(values.to(target.dtype).reshape(target.shape))


def run_rounded(operator: Operator, live: Arguments, execute: Callable[[], Any], worker: Worker) -> Any:
    """Round a formula exactly, where it lies. What passes the quick test is within the judge's first bound."""
    returned, call = observe_on_device(operator, live, execute)
    if all(map(is_plain, call.outputs.values())):
        with undisturbed(operator):
            reference = attempt(lambda: _if_within_rounding(call, evaluate(call)))
        if not reference:
            copied = after_call(operator, live, copy_to(call.arguments, CPU), call.outputs)
            reference = worker.do(lambda: judge(copied), copied).reference
        overwrite(call.outputs, reference)
    return returned


def _if_within_rounding(call: Call, reference: Outputs) -> Outputs:
    outputs = call.outputs
    tests = {name: quick_test(call.operator, name, outputs[name].dtype, Tolerance({})) for name in reference}
    errors = [error_of(Comparison(test, reference[name], outputs[name], None)) for name, test in tests.items()]
    return reference if all(float(values) <= bound for values, bound in errors) else {}
