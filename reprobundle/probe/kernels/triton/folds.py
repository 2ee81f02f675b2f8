"""Reductions, scans and matrix products, whose terms a GPU may take in any order."""

from __future__ import annotations

import math
from typing import Callable, List

import numpy as np

from .formats import FLOATS, Array, nearest
from .ir import Operation, UninterpretableError
from .values import Value, are_exact, either, gathered, if_any, reach, rounded

Combine = Callable[[List[Value], List[Value]], List[Value]]

_TF32_STEP = 1 << 13
# The relative error of one product, where float32 is multiplied in several narrower parts.
_SPLIT_PRODUCTS = {"ieee": 0.0, "tf32x3": 2.0**-19, "bf16x3": 2.0**-14, "bf16x6": 2.0**-20}
_EIGHT_BIT_TOTALS = 2.0**-13  # Hopper cuts each 8-bit product at the 14th bit of its total


def reduce(operation: Operation, values: list[Value], combine: Combine, threads: int) -> list[Value]:
    axis, (first, *_) = int(operation.attributes["axis"]), values
    if _only_step(operation) == "arith.addf":
        return [_sum(first, lambda data: data.sum(axis), _depth(first, axis, threads))]
    if _only_step(operation) in ("arith.maxnumf", "arith.minnumf"):
        pick = np.fmax if _only_step(operation) == "arith.maxnumf" else np.fmin
        data = pick.reduce(first.data, axis)
        if first.error is None:
            return [Value(data, first.kind)]
        error = reach(data, *(pick.reduce(end, axis) for end in first.ends))
        return [Value(data, first.kind, if_any(np.where(np.isinf(first.error).any(axis), np.inf, error)))]
    if _only_step(operation) == "arith.mulf":
        return [_product(first, lambda data: data.prod(axis), first.data.shape[axis])]
    values = [value.moved(lambda data: np.moveaxis(data, axis, 0)) for value in values]
    values = _open_from_nan(values)
    neighbours, halves = _fold(values, combine, by_halves=False), _fold(values, combine, by_halves=True)
    # Where two orders differ, as in which of two equal elements is picked, either is right.
    return [_in_any_order(either(one, other, True)) for one, other in zip(neighbours, halves)]


def _fold(values: list[Value], combine: Combine, by_halves: bool) -> list[Value]:
    while len(values[0].data) > 1:
        half = len(values[0].data) // 2
        left, right = (slice(half, None), slice(half)) if by_halves else (slice(0, None, 2), slice(1, None, 2))
        values = _combined(combine, _part(values, left), _part(values, right))
    return _part(values, 0)


def scan(operation: Operation, values: list[Value], combine: Combine, threads: int) -> list[Value]:
    axis, direction = int(operation.attributes["axis"]), -1 if operation.attributes["reverse"] == "true" else 1
    depth = 2 * _depth(values[0], axis, threads)
    values = [value.moved(lambda data: np.moveaxis(data, axis, 0)[::direction]) for value in values]
    if _only_step(operation) == "arith.addf":
        values = [_sum(values[0], lambda data: data.cumsum(0), depth)]
    elif _only_step(operation) == "arith.mulf":
        values = [_product(values[0], lambda data: data.cumprod(0), len(values[0].data))]
    else:
        values = _open_from_nan(values)
        for power in range(len(values[0].data).bit_length() - 1):
            span = 1 << power
            later = _combined(combine, _part(values, slice(-span)), _part(values, slice(span, None)))
            values = [gathered(pair, np.concatenate) for pair in zip(_part(values, slice(span)), later)]
        values = list(map(_in_any_order, values))
    return [value.moved(lambda data: np.moveaxis(data[::direction], 0, axis)) for value in values]


def _open_from_nan(values: list[Value]) -> list[Value]:
    """NaN fails every comparison, so what a fold such as argmax makes of it depends on the order."""
    nan = np.any([np.isnan(value.data) | np.isinf(value.slack) for value in values if value.kind in FLOATS], 0)
    if not nan.any():
        return values
    later = np.logical_or.accumulate(nan, 0)
    return [Value(value.data, value.kind, np.where(later, np.inf, value.slack)) for value in values]


def _part(values: list[Value], where: slice | int) -> list[Value]:
    return [value.moved(lambda data: data[where]) for value in values]


def _combined(combine: Combine, left: list[Value], right: list[Value]) -> list[Value]:
    return [value.moved(lambda data: np.broadcast_to(data, left[0].data.shape)) for value in combine(left, right)]


def _in_any_order(value: Value) -> Value:
    """The error was found along a balanced tree, and a GPU's threads each take a few terms in a row."""
    if value.kind not in FLOATS or value.error is None:
        return value
    return Value(value.data, value.kind, value.error * 4)


def _only_step(operation: Operation) -> str | None:
    block = operation.regions[0][0]
    step, *others = block.operations
    return step.name if len(others) == 1 and sorted(step.operands) == sorted(block.parameters) else None


def _depth(value: Value, axis: int, threads: int) -> float:
    """How many roundings a term passes through: along its thread's own run, and then up a tree of threads."""
    length = value.data.shape[axis]
    return min(length - 1, math.log2(length) + max(8, value.data.size / threads))


def _sum(value: Value, total: Callable[[Array], Array], depth: float) -> Value:
    form, sizes = FLOATS[value.kind], abs(value.data) + value.slack
    size, additions = total(sizes), np.clip(total(sizes != 0) - 1, 0, depth)
    if not additions.any() and (size <= form.largest).all():  # kernels pick an element out in this way
        lost = total(value.slack + np.where(sizes < form.floor, sizes, 0))
        return Value(total(value.data), value.kind, if_any(lost))
    if value.error is None and (size <= 2**form.fraction_bits).all() and (np.rint(value.data) == value.data).all():
        return Value(total(value.data), value.kind)
    # Sums are rounded to nearest, which is half a unit.
    carried = size * (additions * form.unit / 2) + (0 if value.error is None else total(value.error))
    return _total(total(value.data), value.kind, carried, size)


def _product(value: Value, product: Callable[[Array], Array], factors: int) -> Value:
    """The large factors may meet and overflow, or magnify what the small ones lost at the bottom of the range."""
    form, data, sizes = FLOATS[value.kind], product(value.data), abs(value.data) + value.slack
    most, growth = product(sizes), product(np.maximum(sizes, 1))
    carried = most * (1 + form.unit / 2) ** (factors + 1) - abs(data) + (most > 0) * factors * form.floor * growth
    return _total(data, value.kind, carried, growth)


def _total(data: Array, kind: str, carried: Array, size: Array) -> Value:
    """A partial sum may overflow where the whole does not."""
    result = rounded(data, kind, carried, (), adds=True)
    may_overflow = ~(size <= FLOATS[kind].largest)
    return Value(result.data, kind, np.where(may_overflow, np.inf, result.slack)) if may_overflow.any() else result


def dot(operation: Operation, a: Value, b: Value, start: Value) -> Value:
    if a.kind not in FLOATS:
        return _integer_dot(a, b, start)
    terms, precision = (
        a.data.shape[-1],
        operation.attributes.get("inputPrecision", "ieee") if a.kind == "f32" else "ieee",
    )
    if precision == "tf32":
        a, b = _as_tf32(a), _as_tf32(b)
    elif precision not in _SPLIT_PRODUCTS:
        raise UninterpretableError(f"the interpreter lacks products in {precision}")
    # Matrix units cut each product a bit or two below the last place of a float32 total.
    share = (terms / (4 if start.kind == "f16" else 2) + 4) * FLOATS[start.kind].unit + _SPLIT_PRODUCTS.get(
        precision, 0
    )
    left, right, exact = abs(a.data), abs(b.data), a.data @ b.data
    products = left @ right
    carried = start.slack + share * (products + abs(start.data))
    if FLOATS[a.kind].width == 1:
        largest_total = (products + abs(exact)) / 2 + abs(start.data) * ("maxNumImpreciseAcc" in operation.attributes)
        carried = carried + (terms + 4) * _EIGHT_BIT_TOTALS * largest_total
    if not are_exact(a, b):
        carried = carried + ((left + a.slack) @ (right + b.slack) - products) * (1 + share)
    carried = carried + np.minimum(products, terms * FLOATS[start.kind].floor)
    return _total(exact + start.data, start.kind, carried, products + abs(start.data) + carried)


def _as_tf32(value: Value) -> Value:
    """A GPU may cut the last 13 bits, round them, or keep them."""
    if value.error is not None:
        return Value(value.data, value.kind, value.error + (abs(value.data) + value.error) * 2.0**-10)
    bits = nearest(value.data, "f32").astype(np.float32).view(np.int32)
    ends = ((bits + np.int32(bias) & np.int32(-_TF32_STEP)).view(np.float32) for bias in (0, _TF32_STEP // 2))
    return Value(value.data, value.kind, reach(value.data, *ends))


def _integer_dot(a: Value, b: Value, start: Value) -> Value:
    left, right = a.data.astype(np.float64), b.data.astype(np.float64)  # exact for 8 bits, and far faster
    error = start.error
    if not are_exact(a, b):
        error = start.slack + (abs(left) + a.slack) @ (abs(right) + b.slack) - abs(left) @ abs(right)
        error = np.where(np.isnan(error), np.inf, error)
    return Value((left @ right).astype(np.int64).astype(start.data.dtype) + start.data, start.kind, error)
