"""Cases where PyTorch does not say what the answer is, so that a mismatch accuses nobody."""

from __future__ import annotations

import torch

from ..calls import extent
from ..operators import LONG_PRODUCTS, UNFUSED, Kind
from ..tensors import is_inexact, storage_id, tensors_in
from .definitions.attention import mask_of
from .subject import Call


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


def excuse(call: Call, actual: torch.Tensor, reference: torch.Tensor, failing: torch.Tensor) -> str | None:
    """Why these failing elements are open to more than one answer, if they are."""
    undefined = _undefined_cast(call)
    if undefined is not None and not bool((failing & ~undefined).any()):
        return "a cast of a value that the integer type cannot hold"
    if _overlaps(call):
        return "a write to memory that the same call also reads or writes"
    if call.operator.kind is Kind.EXACT:
        return None
    numbers = actual[failing].isfinite() & reference[failing].isfinite()
    inputs = call.float_inputs
    if not all(bool(tensor.isfinite().all()) for tensor in inputs) and _non_finite_is_open(
        call, actual, reference, failing
    ):
        return "NaN or infinity in its input"
    if "attention" in call.operator.name and _masks_whole_rows(call, actual, failing):
        return "attention over a row that is wholly masked"
    if call.operator.kind is Kind.NORMWISE and _is_singular(call, numbers):
        return "a singular matrix"
    if _overflows_in_float16(call, actual, failing):
        return "a step on the way that overflows float16"
    in_range = numbers & (actual[failing] != 0)
    if not bool(in_range.any()) and (call.operator.name in LONG_PRODUCTS or _is_extreme(call)):
        return "values so large or small that a step on the way leaves the dtype's range"
    return None


def _overlaps(call: Call) -> bool:
    written = [tensor for name in call.operator.written for tensor in tensors_in(call.arguments[name])]
    for target in written:
        if any(step == 0 and size > 1 for size, step in zip(target.shape, target.stride())):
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
    if call.operator.kind is Kind.NORMWISE:
        return True  # torch.linalg leaves this to each backend
    got, wanted = actual[failing], reference[failing]
    has_nan = any(bool(tensor.isnan().any()) for tensor in call.float_inputs)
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
        return bool(rows.any())
    return not bool((failing & ~rows).any())


def _is_singular(call: Call, numbers: torch.Tensor) -> bool:
    """Backends differ on whether an exactly zero pivot gives infinity, NaN, or an error code."""
    matrices = [tensor for tensor in call.float_inputs if tensor.dim() >= 2 and tensor.numel()]
    if not matrices or call.operator.name.startswith(("_fft", "linalg_matrix_exp")):
        return False
    matrix = call.arguments.get("A", matrices[0])
    wide = matrix.to(torch.complex128 if matrix.is_complex() else torch.float64)
    if call.operator.name.startswith("linalg_cholesky"):
        return bool(torch.linalg.cholesky_ex(wide, upper=bool(call.arguments.get("upper"))).info.any())
    values = torch.linalg.svdvals(wide)
    return bool((values[..., -1] <= values[..., 0] * torch.finfo(matrix.dtype).eps * max(matrix.shape[-2:])).any())


def _overflows_in_float16(call: Call, actual: torch.Tensor, failing: torch.Tensor) -> bool:
    return (
        call.narrowest == torch.float16 and call.operator.name in UNFUSED and not bool(actual[failing].isfinite().any())
    )


def _is_extreme(call: Call) -> bool:
    """Squaring some input would leave the range of the type that kernels compute in."""
    limits = torch.finfo(torch.float64 if call.narrowest in (torch.float64, torch.complex128) else torch.float32)
    for tensor in call.float_inputs:
        sizes = (tensor.abs() if tensor.is_complex() else tensor.double().abs()).nan_to_num(1.0, 1.0)
        tiny = "softmax" not in call.operator.name and call.operator.kind is not Kind.PRODUCTS
        if bool((sizes > limits.max**0.5).any()) or (tiny and bool(((sizes > 0) & (sizes < limits.tiny**0.5)).any())):
            return True
    return False
