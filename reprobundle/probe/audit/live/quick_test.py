"""The screen's quick test of an output against its reference. It only queues work, and waits for nothing."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple, Sequence

import torch
from torch import Tensor

from ...ops.operators import Operator
from ...ops.rules.rule import Kind
from ...ops.tensors import HALF_TYPES, is_inexact, joined
from ..judging.bounds import ELEMENTWISE_ULPS, FLOAT32_EPS, FLOAT64_EPS
from ..labels import Loss

# Beyond the result's own rounding, an element may be off by a share of the mean element: this many eps at first.
_FIRST_SHARE_ULPS = 16
# A mask's huge values must not pass for the size of the others.
_LARGEST_TYPICAL = 1e4
# The mean of a larger output is taken from a sample of this size.
SAMPLE = 1 << 16
_ERRORS_FIT_FLOAT32 = (torch.float32, *HALF_TYPES)


@dataclass(frozen=True)
class Tolerance:
    """What the judge has accepted in calls of one signature."""

    shares: dict[str, float]
    low_precision: Loss | None = None
    non_finite: bool = False
    left_open: str | None = None  # what it found there that PyTorch does not specify


class QuickTest(NamedTuple):
    """How one output of a call is tested."""

    is_exact: bool
    by_row: bool  # attention's rows differ a hundredfold in size, so there each row adds its own mean
    non_finite: bool  # NaN and infinity pass where the reference has them too
    share: float


class Comparison(NamedTuple):
    test: QuickTest
    reference: Tensor
    actual: Tensor
    scale: Tensor | None  # what the error grows with, if that is not the output


class Errors(NamedTuple):
    """The largest relative error of each of some outputs, still on their device. NaN fails like any excess."""

    values: Tensor
    bound: float


def quick_test(operator: Operator, name: str, dtype: torch.dtype, tolerance: Tolerance) -> QuickTest:
    first = 0.0 if operator.kind is Kind.ELEMENTWISE else _FIRST_SHARE_ULPS * _eps(dtype)
    is_exact = operator.kind is Kind.EXACT or not is_inexact(dtype)
    share = 0.0 if is_exact else tolerance.shares.get(name, first)
    return QuickTest(is_exact, operator.rule.is_attention, tolerance.non_finite, share)


def error_of(comparison: Comparison) -> Errors:
    test, reference, actual, scale = comparison
    if actual.shape != reference.shape or not actual.numel():
        return Errors(torch.tensor(actual.shape != reference.shape, device="cpu"), 0.5)
    return _errors(test, reference, actual, scale, test.share, None)


def errors_together(comparisons: Sequence[Comparison]) -> list[tuple[list[int], Errors]]:
    """The same test of many small outputs, with a few kernels for all that are alike. Each comes with its positions."""
    groups = defaultdict(list)
    for position, (test, _, actual, scale) in enumerate(comparisons):
        row = actual.shape[-1] if test.by_row and actual.dim() else actual.numel()
        form = test[:3], bool(test.share), scale is None, comparisons[position].reference.dtype
        groups[actual.numel(), row, actual.dtype, actual.device, form].append(position)
    found = []
    for (_, row, *_), positions in groups.items():
        tests, *columns = zip(*(comparisons[position] for position in positions))
        shape, shares = (len(positions), -1, row), [test.share for test in tests]
        reference, actual = (joined(column).view(shape) for column in columns[:2])
        scale = None if columns[2][0] is None else joined(columns[2]).view(shape)
        share = shares[0] if len(set(shares)) == 1 else reference.new_tensor(shares).real.view(-1, 1, 1)
        found.append((positions, _errors(tests[0], reference, actual, scale, share, (1, 2))))
    return found


def times_bound(errors: Sequence[Errors]) -> list[list[float]]:
    """Wait for them, with one copy from the device for each dtype. NaN is given as infinity."""
    groups = defaultdict(list)
    for position, (values, _) in enumerate(errors):
        groups[values.dtype, values.device].append(position)
    ratios: list[list[float]] = [[] for _ in errors]
    for positions in groups.values():
        numbers = iter(joined([errors[position].values for position in positions]).tolist())
        for position in positions:
            values, bound = errors[position]
            read = [next(numbers) for _ in range(values.numel())]
            ratios[position] = [math.inf if math.isnan(number) else number / bound for number in read]
    return ratios


def share_needed(comparison: Comparison) -> float:
    test, reference, actual, scale = comparison
    if test.is_exact or not actual.numel() or actual.shape != reference.shape:
        return 0.0
    excess = ((reference - actual).abs() - _rounding(actual.dtype)[0] * reference.abs()).nan_to_num(0.0, 0.0, 0.0)
    typical = _typical(test, (reference if scale is None else scale).abs().nan_to_num(0.0, 0.0, 0.0), None)
    return float((excess / typical).nan_to_num(0.0, 0.0, 0.0).max())


def _errors(
    test: QuickTest,
    reference: Tensor,
    actual: Tensor,
    scale: Tensor | None,
    share: Tensor | float,
    dims: tuple[int, int] | None,
) -> Errors:
    """`dims` are those of one output, where several are stacked."""
    if test.is_exact:
        differs = actual != reference.to(actual.dtype)
        if test.non_finite:
            differs &= ~(reference.isnan() & actual.isnan())
        return Errors(differs.flatten(1).any(1) if dims else differs.any(), 0.5)
    # On a large output the time goes in passes over memory, so all but the subtraction is done in narrow types.
    if actual.dtype in _ERRORS_FIT_FLOAT32:
        error = torch.sub(reference, actual, out=torch.empty_like(actual, dtype=torch.float32))
    else:
        error = reference - actual
    sizes = actual.abs()
    if test.non_finite:
        error.masked_fill_((reference.to(actual.dtype) == actual) | (reference.isnan() & actual.isnan()), 0)
        sizes.nan_to_num_(0.0, 0.0, 0.0)
    relative, floor, bound = _rounding(actual.dtype)
    if test.share:
        typical = _typical(test, sizes, dims) if scale is None else _mean(_sample(scale, dims).abs(), dims)
        least = typical.mul_(share / relative).add_(floor)
        # An allowance that had overflowed would let anything pass.
        least = least.nan_to_num_(floor, floor) if test.by_row else least
        # Expanded, it decides the dtype of the sum.
        error.div_(sizes + least.expand_as(sizes) if sizes.dtype in HALF_TYPES else sizes.add_(least))
    else:
        error.div_(sizes.add_(floor))
    if error.is_cuda or error.is_complex():
        return Errors(torch.linalg.vector_norm(error, math.inf, dims), bound)
    return Errors(error.abs_().amax(dims or ()), bound)  # many times faster on a CPU


def _eps(dtype: torch.dtype) -> float:
    return FLOAT64_EPS if dtype in (torch.float64, torch.complex128) else FLOAT32_EPS


@functools.lru_cache(maxsize=None)
def _rounding(dtype: torch.dtype) -> tuple[float, float, float]:
    """The relative error of the judge's first bound, and the size at which its absolute error is as large.

    The third is the bound for an error relative to the output itself, which may be too large by that much.
    """
    limits = torch.finfo(dtype)
    flushed = limits.tiny if _eps(dtype) == FLOAT64_EPS else torch.finfo(torch.float32).tiny
    relative = limits.eps + ELEMENTWISE_ULPS * _eps(dtype)
    return relative, (limits.eps * limits.tiny + ELEMENTWISE_ULPS * flushed) / relative, relative / (1 + 2 * relative)


def _typical(test: QuickTest, sizes: Tensor, dims: tuple[int, int] | None) -> Tensor:
    overall = _mean(_sample(sizes, dims), dims)
    return sizes.mean(-1, keepdim=True, dtype=overall.dtype) + overall if test.by_row else overall


def _sample(values: Tensor, dims: tuple[int, int] | None) -> Tensor:
    if dims or values.numel() <= SAMPLE:
        return values
    step = values.numel() // SAMPLE | 1
    return values.as_strided((values.numel() // step,), (step,))  # they were just made, so they fill their storage


def _mean(sizes: Tensor, dims: tuple[int, int] | None) -> Tensor:
    clamped = (sizes.float() if sizes.dtype in HALF_TYPES else sizes).clamp(max=_LARGEST_TYPICAL)
    return clamped.mean(dims, keepdim=True) if dims else clamped.mean()
