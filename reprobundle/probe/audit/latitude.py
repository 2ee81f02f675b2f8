"""Cases where PyTorch does not say what the answer is, so that a mismatch accuses nobody."""

from __future__ import annotations

import math

import torch

from ..calls import extent
from ..operators import LONG_PRODUCTS, TREE_SUMS, UNFUSED, Kind
from ..tensors import is_expanded, is_inexact, storage_id, tensors_in
from .compare import errors
from .definitions.attention import largest_score, mask_of
from .reference import evaluate_on, wide_dtype
from .subject import Call

_DIVIDERS = ("cholesky", "det", "inv", "ldl", "lstsq", "lu_factor", "solve")
_SQUARERS = ("dist", "mse_loss", "norm", "std", "var")
_LARGE_NORMALISED = 4
_SCORE_ULPS = 8


def _undefined_cast(call: Call) -> torch.Tensor | None:
    """Where a float that no integer of the target type can hold was cast to it."""
    if call.operator.name not in ("_to_copy", "copy") or len(call.outputs) != 1:
        return None
    source, (target,) = call.arguments.get("src", call.arguments["self"]), call.outputs.values()
    if not isinstance(source, torch.Tensor) or not source.is_floating_point():
        return None
    if is_inexact(target.dtype) or target.dtype == torch.bool:
        return None
    limits, whole = torch.iinfo(target.dtype), source.double().trunc()
    outside = ~((whole >= float(limits.min)) & (whole < float(limits.max + 1)))
    return outside.expand(target.shape) if bool(outside.any()) else None


def excuse(call: Call, name: str, reference: torch.Tensor, failing: torch.Tensor) -> str | None:
    """Why these failing elements are open to more than one answer, if they are."""
    actual, undefined = call.outputs[name], _undefined_cast(call)
    if undefined is not None and not bool((failing & ~undefined).any()):
        return "a cast of a value that the integer type cannot hold"
    if _overflows_eight_bits(actual, reference, failing):
        return "a value that the 8-bit float cannot hold"
    if _overlaps(call):
        return "a write to memory that the same call also reads or writes"
    if call.operator.kind is Kind.EXACT:
        return None
    if _non_finite_is_open(call, actual, reference, failing):
        return "NaN or infinity in its input"
    if "attention" in call.operator.name and _masks_whole_rows(call, actual, failing):
        return "attention over a row that is wholly masked"
    if "logsumexp" in call.arguments and _weights_drift(call, actual, reference):
        return "attention scores so large that their last bits change the weights"
    if call.operator.kind is Kind.NORMWISE and _divides_by_singular(call):
        return "a singular matrix"
    if (
        _squares_overflow(call)
        or _total_overflows(call, name, failing)
        or _leaves_range(call, actual, reference, failing)
    ):
        return "values so large or small that a step on the way leaves the dtype's range"
    return None


def _overflows_eight_bits(actual: torch.Tensor, reference: torch.Tensor, failing: torch.Tensor) -> bool:
    """Most of these types have no infinity. Some kernels give their largest number instead, and some NaN."""
    if not actual.is_floating_point() or actual.element_size() > 1:
        return False
    limits, got = torch.finfo(actual.dtype), actual.double()
    clamped = reference.clamp(limits.min, limits.max)
    usual = got.isnan() | (got == clamped) | (got == reference.to(actual.dtype).double())
    return bool(((reference - clamped).abs() > 0)[failing].all() and usual[failing].all())


def _inputs_behind(call: Call, failing: torch.Tensor) -> list[torch.Tensor]:
    """The numbers that the failing elements came from, as far as that can be told."""
    if call.operator.kind is not Kind.ELEMENTWISE or len(call.outputs) > 1:
        return call.float_inputs
    return [tensor.expand(failing.shape)[failing] for tensor in call.float_inputs]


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
    name, inputs = call.operator.name, _inputs_behind(call, failing)
    if "softmax" in name or "logsumexp" in name:  # -inf is their ordinary way to say "masked"
        inputs = [tensor[tensor != -torch.inf] for tensor in inputs]
    if name.startswith("nan") or all(bool(tensor.isfinite().all()) for tensor in inputs):
        return False
    if call.operator.kind is Kind.NORMWISE:
        return True  # torch.linalg leaves this to each backend
    got, wanted = actual[failing], reference[failing]
    has_nan = any(bool(tensor.isnan().any()) for tensor in inputs)
    if has_nan and call.operator.kind is Kind.ELEMENTWISE and "backward" in name:
        return True  # nothing has a slope at NaN
    if call.operator.is_convolution and bool(actual.isnan().any() and wanted.isnan().all()):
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
    if "backward" in call.operator.name:
        grad = call.arguments.get("grad_out", call.arguments.get("grad_out_"))
        return bool((rows & (grad != 0)).any()) or bool(rows.any() and actual[failing].isnan().all())
    return not bool((failing & ~rows).any())


def _weights_drift(call: Call, actual: torch.Tensor, reference: torch.Tensor) -> bool:
    """A fused backward pass takes each weight as exp(score - total), so rounding a score is a relative error in it."""
    drift = _SCORE_ULPS * _working_range(call).eps * largest_score(call.arguments)
    return drift >= 1 or float(errors(actual, reference).max()) <= drift * float(reference.abs().max())


def _divides_by_singular(call: Call) -> bool:
    """Backends differ on whether a zero pivot gives infinity, NaN, a huge number or an error code."""
    matrices = [tensor for tensor in call.float_inputs if tensor.dim() >= 2 and tensor.numel()]
    if not matrices or not any(word in call.operator.name for word in _DIVIDERS):
        return False
    matrix = call.arguments.get("A", matrices[0])
    wide = matrix.to(wide_dtype(matrix.dtype))
    if call.operator.name.startswith("linalg_cholesky"):
        return bool(torch.linalg.cholesky_ex(wide, upper=bool(call.arguments.get("upper"))).info.any())
    values = torch.linalg.svdvals(wide)
    return bool((values[..., -1] <= values[..., 0] * torch.finfo(matrix.dtype).eps * max(matrix.shape[-2:])).any())


def _working_range(call: Call) -> torch.finfo:
    """Kernels compute in float32 at least."""
    return torch.finfo(torch.float64 if call.narrowest in (torch.float64, torch.complex128) else torch.float32)


def _squares_overflow(call: Call) -> bool:
    """As in a training run that has diverged. Dividing by an infinite variance then gives an ordinary number."""
    if not any(word in call.operator.name for word in _SQUARERS) or call.operator.kind is not Kind.GENERAL:
        return False
    power = call.arguments.get("ord", call.arguments.get("p"))
    power = 2 if power is None or not 0 < abs(power) < math.inf else power
    sizes = [tensor.to(wide_dtype(tensor.dtype)).abs().nan_to_num(0, 0) for tensor in call.float_inputs]
    # A difference of two inputs can be twice as large as either.
    return any(float((2 * each[each > 0]).pow(power).sum()) > _working_range(call).max for each in sizes)


def _total_overflows(call: Call, name: str, failing: torch.Tensor) -> bool:
    """A sum may be kept in a narrow type on the way, as under a gradient scaler that starts too high."""
    actual, operator = call.outputs[name], call.operator
    if not actual.is_floating_point() or bool(actual[failing].double().isfinite().any()):
        return False
    if operator.kind is Kind.PRODUCTS:
        kept_wide = operator.name in TREE_SUMS and call.architecture != "cpu"
        largest = (_working_range(call) if kept_wide else torch.finfo(actual.dtype)).max
        return bool((evaluate_on(call, torch.abs)[name].reshape(actual.shape)[failing] > largest).all())
    if call.architecture != "cpu" or "norm_backward" not in operator.name:
        return False
    # The CPU adds a layer's parameter gradients up in the input's dtype. Each term has a normalised factor.
    gradient = call.float_inputs[0]
    terms = gradient.numel() / actual.numel()
    return terms > 1 and _LARGE_NORMALISED * terms * float(gradient.abs().max()) > torch.finfo(gradient.dtype).max


def _leaves_range(call: Call, actual: torch.Tensor, reference: torch.Tensor, failing: torch.Tensor) -> bool:
    """Overflow gives infinity or NaN, and underflow zero, although the true result may fit."""
    name, got, wanted = call.operator.name, actual[failing], reference[failing].abs()
    if "softmax" in name or bool((got.isfinite() & wanted.isfinite() & (got != 0)).any()):
        return False
    if actual.is_floating_point() and bool((wanted.isfinite() & (wanted > torch.finfo(actual.dtype).max)).all()):
        return not bool(got.isfinite().any())  # the result itself does not fit, and infinities meet on the way
    if name in UNFUSED and call.narrowest == torch.float16:
        return not bool(got.isfinite().any())
    sizes = [tensor.to(wide_dtype(tensor.dtype)).abs().nan_to_num(1, 1) for tensor in _inputs_behind(call, failing)]
    sizes = [each[each > 0] for each in sizes if bool(each.any())]
    if name in LONG_PRODUCTS and call.arguments.get("reduce", "prod") == "prod":
        steps = sizes if name == "linalg_matrix_exp" else [each.log().abs() for each in sizes]
        return sum(float(each.sum()) for each in steps) > math.log(torch.finfo(call.narrowest).max)
    # Many kernels square their inputs.
    huge, tiny = _working_range(call).max ** 0.5, _working_range(call).tiny ** 0.5
    if any(float(each.max()) > huge for each in sizes):
        return True
    underflows = bool((wanted < tiny).all())
    return any(float(each.min() if underflows else each.max()) < tiny for each in sizes)
