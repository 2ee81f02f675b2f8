"""Cases where PyTorch does not say what the answer is, so that a mismatch accuses nobody."""

from __future__ import annotations

from dataclasses import replace

import torch

from ...ops.calls import extent
from ...ops.rules.attention import largest_score, mask_of
from ...ops.rules.linalg import rank_threshold
from ...ops.rules.rule import Kind
from ...ops.tensors import FLOAT8_TYPES, is_expanded, is_inexact, storage_id, tensors_in, widen
from ..call import Call
from .compare import errors
from .overflow import leaves_range, overflows_eight_bits, working_range

_SCORE_ULPS = 8
SINGULAR = "a singular matrix"
OVERLAP = "a write to memory that the same call also reads or writes"


def _undefined_cast(call: Call) -> torch.Tensor | None:
    """Where a float that no integer of the target type can hold was cast to it."""
    if not call.operator.rule.casts or len(call.outputs) != 1:
        return None
    source, (target,) = call.arguments.get("src", call.arguments["self"]), call.outputs.values()
    if not isinstance(source, torch.Tensor) or not source.is_floating_point():
        return None
    if is_inexact(target.dtype) or target.dtype == torch.bool:
        return None
    limits, whole = torch.iinfo(target.dtype), source.double().trunc()
    outside = ~((whole >= float(limits.min)) & (whole < float(limits.max + 1)))
    return outside.expand(target.shape) if bool(outside.any()) else None


def unspecified_reason(call: Call, name: str, reference: torch.Tensor, failing: torch.Tensor) -> str | None:
    """Why these failing elements are open to more than one answer, if they are."""
    actual, undefined = call.outputs[name], _undefined_cast(call)
    if undefined is not None and not bool((failing & ~undefined).any()):
        return "a cast of a value that the integer type cannot hold"
    if overflows_eight_bits(actual, reference, failing):
        return "a value that the 8-bit float cannot hold"
    if actual.dtype in FLOAT8_TYPES:  # torch has few operators for these
        actual = actual.float()
        call = replace(call, outputs={**call.outputs, name: actual})
    if _overlaps(call):
        return OVERLAP
    if call.operator.kind is Kind.EXACT:
        return None
    if _non_finite_is_open(call, actual, reference, failing):
        return "NaN or infinity in its input"
    if call.operator.rule.is_attention and _masks_whole_rows(call, actual, failing):
        return "attention over a row that is wholly masked"
    if "logsumexp" in call.arguments and _weights_drift(call, actual, reference):
        return "attention scores so large that their last bits change the weights"
    if _divides_by_singular(call):
        return SINGULAR
    if leaves_range(call, name, reference, failing):
        return "values so large or small that a step on the way leaves the dtype's range"
    return None


def solves_another_way(call: Call, error: torch.Tensor, reference: torch.Tensor) -> bool:
    """Whether a singular system got an answer far from the reference. Its bound is so wide that any answer passes."""
    if call.operator.kind is not Kind.NORMWISE or not is_inexact(reference.dtype) or not error.numel():
        return False
    near = torch.finfo(call.narrowest).eps ** 0.4 * float(reference.abs().nan_to_num().max())
    return float(error.max()) > near and not call.operator.rule.defined_if_singular and _divides_by_singular(call)


def lost_limits(call: Call, name: str, reference: torch.Tensor) -> torch.Tensor | None:
    """Where a formula gives NaN for an infinite input, although it has a limit there. That is never open."""
    actual, operator, inputs = call.outputs[name], call.operator, call.float_inputs
    if operator.kind is not Kind.ELEMENTWISE or len(call.outputs) > 1 or not actual.is_floating_point():
        return None
    numbers = [value for value in call.arguments.values() if type(value) in (int, float) and value != 1]
    # In a longer formula, whether infinities meet depends on the order of its steps.
    if any(each.is_complex() for each in inputs) or (len(inputs) > 1 and len(inputs) + len(numbers) > 2):
        return None
    # Infinity may also meet a zero or another infinity that only rounding made.
    limits = torch.finfo(call.narrowest)
    lost, infinite = actual.double().isnan() & ~reference.isnan(), torch.zeros(actual.shape, dtype=torch.bool)
    for operand in (*inputs, *(torch.tensor(each, dtype=torch.float64) for each in numbers)):
        size = operand.double().abs()
        lost = lost & (size.isinf() | (size == 0) | ((size > limits.tiny**0.5) & (size < limits.max**0.5)))
        infinite = infinite | size.isinf()
    if operator.rule.is_backward:  # an infinite gradient times a slope that rounds to zero
        lost = lost & inputs[0].isfinite()
    return lost & infinite if bool((lost & infinite).any()) else None


def _overlaps(call: Call) -> bool:
    written = [tensor for name in call.operator.written for tensor in tensors_in(call.arguments[name])]
    for target in written:
        if is_expanded(target):
            return True
        for other in tensors_in(call.arguments):
            if other is target or storage_id(other) != storage_id(target):
                continue
            same_view = (extent(other), other.stride()) == (extent(target), target.stride())
            if not (same_view and call.operator.kind is Kind.ELEMENTWISE) and _share_elements(target, other):
                return True
    return False


def _share_elements(one: torch.Tensor, other: torch.Tensor) -> bool:
    marks = torch.zeros(max(extent(one)[1], extent(other)[1]), dtype=torch.bool)
    marks.as_strided(one.shape, one.stride(), one.storage_offset()).fill_(True)
    return bool(marks.as_strided(other.shape, other.stride(), other.storage_offset()).any())


def _non_finite_is_open(call: Call, actual: torch.Tensor, reference: torch.Tensor, failing: torch.Tensor) -> bool:
    rule, inputs = call.operator.rule, call.inputs_behind(failing)
    if rule.masks_with_infinity:
        inputs = [tensor[tensor != -torch.inf] for tensor in inputs]
    if rule.handles_nan or all(bool(tensor.isfinite().all()) for tensor in inputs):
        return False
    if call.operator.kind is Kind.NORMWISE:
        return True  # torch.linalg leaves this to each backend
    got, wanted = actual[failing], reference[failing]
    has_nan = any(bool(tensor.isnan().any()) for tensor in inputs)
    if has_nan and call.operator.kind is Kind.ELEMENTWISE and rule.is_backward:
        return True  # nothing has a slope at NaN
    if rule.is_convolution and bool(actual.isnan().any() and wanted.isnan().all()):
        return True  # only some kernels multiply by their padding
    if has_nan and not actual.is_complex() and bool((wanted.isnan() & got.isfinite()).any()):
        return False  # a NaN went in and was lost
    return not bool((got.isfinite() & wanted.isfinite()).any())


def _masks_whole_rows(call: Call, actual: torch.Tensor, failing: torch.Tensor) -> bool:
    """With a mask of -inf, old releases give NaN. With the dtype's minimum, the scores are rounded away."""
    mask = mask_of(call.arguments) if "is_causal" in call.arguments else None
    if mask is None:
        return False
    rows = (mask < -1e30).all(-1, keepdim=True)
    if call.operator.rule.is_backward:
        grad = call.arguments.get("grad_out", call.arguments.get("grad_out_"))
        return bool((rows & (grad != 0)).any()) or bool(rows.any() and actual[failing].isnan().all())
    return not bool((failing & ~rows).any())


def _weights_drift(call: Call, actual: torch.Tensor, reference: torch.Tensor) -> bool:
    """A fused backward pass takes each weight as exp(score - total), so rounding a score is a relative error in it."""
    drift = _SCORE_ULPS * working_range(call).eps * largest_score(call.arguments)
    return drift >= 1 or float(errors(actual, reference).max()) <= drift * float(reference.abs().max())


def _divides_by_singular(call: Call) -> bool:
    """Backends differ on whether a zero pivot gives infinity, NaN, a huge number or an error code."""
    matrices = [tensor for tensor in call.float_inputs if tensor.dim() >= 2 and tensor.numel()]
    if not matrices or not call.operator.rule.needs_matrix:
        return False
    matrix = call.arguments.get("A", matrices[0])
    wide = widen(matrix)
    if call.operator.rule.needs_matrix == "positive_definite":
        return bool(torch.linalg.cholesky_ex(wide, upper=bool(call.arguments.get("upper"))).info.any())
    values = torch.linalg.svdvals(wide)
    threshold = max(rank_threshold(call, matrix), torch.finfo(matrix.dtype).eps * max(matrix.shape[-2:]))
    return bool((values[..., -1] <= values[..., 0] * threshold).any())
