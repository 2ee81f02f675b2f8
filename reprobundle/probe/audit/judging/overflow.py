"""Whether a mismatch comes of numbers too large or too small for their dtype, which no kernel can help."""

from __future__ import annotations

import math

import torch

from ...ops.rules.rule import Kind
from ...ops.tensors import widen
from ..call import Call
from ..reference import evaluate_on

# A normalised value is seldom larger than this.
_LARGE_NORMALISED = 4


def leaves_range(call: Call, name: str, reference: torch.Tensor, failing: torch.Tensor) -> bool:
    return (
        _squares_overflow(call)
        or _total_overflows(call, name, failing)
        or _step_leaves_range(call, call.outputs[name], reference, failing)
    )


def statistic_overflows(call: Call, name: str, reference: torch.Tensor, failing: torch.Tensor) -> bool:
    """Whether a statistic that fits its dtype came out as infinity or NaN because a total overflowed on the way."""
    actual = call.outputs[name]
    if not call.operator.rule.is_statistic or not actual.is_floating_point():
        return False
    fits = bool((reference[failing].abs() <= torch.finfo(actual.dtype).max).all())
    if not fits or bool(actual[failing].isfinite().any()):
        return False
    finite_inputs = all(bool(tensor.isfinite().all()) for tensor in call.inputs_behind(failing))
    return finite_inputs and leaves_range(call, name, reference, failing)


def overflows_eight_bits(actual: torch.Tensor, reference: torch.Tensor, failing: torch.Tensor) -> bool:
    """Most of these types have no infinity. Some kernels give their largest number instead, and some NaN."""
    if not actual.is_floating_point() or actual.element_size() > 1:
        return False
    limits, got = torch.finfo(actual.dtype), actual.double()
    clamped = reference.clamp(limits.min, limits.max)
    usual = got.isnan() | (got == clamped) | (got == reference.to(actual.dtype).double())
    return bool(((reference - clamped).abs() > 0)[failing].all() and usual[failing].all())


def working_range(call: Call) -> torch.finfo:
    """The limits of the type that the kernel computes in, which is float32 at least."""
    return torch.finfo(torch.float64 if call.narrowest in (torch.float64, torch.complex128) else torch.float32)


def _squares_overflow(call: Call) -> bool:
    """Whether the inputs' squares overflow. Dividing by an infinite variance can then give an ordinary number."""
    if not call.operator.rule.squares_inputs:
        return False
    power = call.arguments.get("ord", call.arguments.get("p"))
    power = 2 if power is None or not 0 < abs(power) < math.inf else power
    sizes = [widen(tensor).abs().nan_to_num(0, 0) for tensor in call.float_inputs]
    # A difference of two inputs can be twice as large as either.
    return any(float((2 * each[each > 0]).pow(power).sum()) > working_range(call).max for each in sizes)


def _total_overflows(call: Call, name: str, failing: torch.Tensor) -> bool:
    """A sum may be kept in a narrow type on the way, as under a gradient scaler that starts too high."""
    actual, operator = call.outputs[name], call.operator
    if not actual.is_floating_point() or bool(actual[failing].double().isfinite().any()):
        return False
    if operator.kind is Kind.PRODUCTS:
        kept_wide = operator.rule.adds_pairwise and call.architecture != "cpu"
        largest = (working_range(call) if kept_wide else torch.finfo(actual.dtype)).max
        return bool((evaluate_on(call, torch.abs)[name].reshape(actual.shape)[failing] > largest).all())
    if call.architecture != "cpu" or not operator.rule.sums_parameter_gradients:
        return False
    # The CPU adds a layer's parameter gradients up in the input's dtype. Each term has a normalised factor.
    gradient = call.float_inputs[0]
    terms = gradient.numel() / actual.numel()
    return terms > 1 and _LARGE_NORMALISED * terms * float(gradient.abs().max()) > torch.finfo(gradient.dtype).max


def _step_leaves_range(call: Call, actual: torch.Tensor, reference: torch.Tensor, failing: torch.Tensor) -> bool:
    """Overflow gives infinity or NaN, and underflow zero, although the true result may fit."""
    if reference.dtype == torch.bool:
        return False
    rule, got, wanted = call.operator.rule, actual[failing], reference[failing].abs()
    if rule.is_softmax or bool((got.isfinite() & wanted.isfinite() & (got != 0)).any()):
        return False
    if actual.is_floating_point() and bool((wanted.isfinite() & (wanted > torch.finfo(actual.dtype).max)).all()):
        return not bool(got.isfinite().any())  # the result itself does not fit, and infinities meet on the way
    if rule.is_unfused and call.narrowest == torch.float16:
        return not bool(got.isfinite().any())
    sizes = [widen(tensor).abs().nan_to_num(1, 1) for tensor in call.inputs_behind(failing)]
    sizes = [each[each > 0] for each in sizes if bool(each.any())]
    if rule.long_product_of and call.arguments.get("reduce", "prod") == "prod":
        steps = sizes if rule.long_product_of == "exponents" else [each.log().abs() for each in sizes]
        return sum(float(each.sum()) for each in steps) > math.log(torch.finfo(call.narrowest).max)
    # Many kernels square their inputs.
    huge, tiny = working_range(call).max ** 0.5, working_range(call).tiny ** 0.5
    if any(float(each.max()) > huge for each in sizes):
        return True
    underflows = bool((wanted < tiny).all())
    return any(float(each.min() if underflows else each.max()) < tiny for each in sizes)
