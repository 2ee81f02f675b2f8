"""A value in the interpreter: the result of exact arithmetic, and how far from it a correct GPU may be."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np

from .formats import FLOATS, Array, held_as, nearest


class Value:
    """`error` is None where every element is exact, and infinite for an element that may be anything.

    A pointer's `origin` is the argument that it was derived from. A maximum is the `larger_of` two values.
    """

    __slots__ = ("data", "error", "kind", "larger_of", "origin")

    def __init__(self, data: Array, kind: str, error: Array = None, origin: Any = None) -> None:
        if error is not None and np.shape(error) != data.shape:
            data, error = np.broadcast_arrays(data, error)
        self.data, self.kind, self.error, self.origin = data, kind, error, origin
        self.larger_of: tuple[Value, ...] = ()

    @property
    def slack(self) -> Array:
        return np.float64(0) if self.error is None else self.error

    @property
    def ends(self) -> tuple[Array, Array]:
        """The least and the most that it may be."""
        unknown = np.isinf(self.slack)
        return np.where(unknown, -np.inf, self.data - self.slack), np.where(unknown, np.inf, self.data + self.slack)

    def moved(self, move: Callable[[Array], Array]) -> Value:
        """The same elements in other places."""
        return Value(move(self.data), self.kind, None if self.error is None else move(self.error), self.origin)


def constant(number: Any, kind: str) -> Value:
    return Value(np.asarray(number).astype(held_as(kind)), kind)


def are_exact(*values: Value) -> bool:
    return all(value.error is None for value in values)


def if_any(error: Array) -> Array:
    return error if error is not None and error.any() else None


def gathered(values: Sequence[Value], gather: Callable[[list[Array]], Array]) -> Value:
    """The elements of several values in one."""
    first = values[0]
    errors = [np.broadcast_to(value.slack, value.data.shape) for value in values if not are_exact(*values)]
    origin = first.origin if all(value.origin is first.origin for value in values) else None
    return Value(gather([value.data for value in values]), first.kind, gather(errors) if errors else None, origin)


def distance(one: Array, other: Array) -> Array:
    """Equal infinities, and two NaNs, are 0 apart. Large integers that differ are never 0 apart."""
    gap = abs(np.subtract(one, other, dtype=np.float64))
    gap = np.where(gap > 0, gap, np.where(gap == 0, 1, np.inf))
    return np.where((one == other) | ((one != one) & (other != other)), 0, gap)


def reach(data: Array, *ends: Array) -> Array:
    """The error that covers all those ends."""
    return np.maximum.reduce(np.broadcast_arrays(*(distance(data, end) for end in ends)))


def either(chosen: Value, other: Value, where: Array) -> Value:
    """`chosen`, with room for `other` in the elements where that may stand in its place."""
    both = np.maximum(chosen.slack, distance(chosen.data, other.data) + other.slack)
    return Value(chosen.data, chosen.kind, if_any(np.where(where, both, chosen.slack)), chosen.origin)


def differ(one: Value, other: Value) -> Array:
    """Where no rounding makes the two the same."""
    return distance(one.data, other.data) > one.slack + other.slack


def rounded(
    data: Array, kind: str, carried: Array, operands: Sequence[Value], roundings: Array = None, adds: bool = False
) -> Value:
    """A float result, with the error `carried` from its operands. Without `roundings` it is correctly rounded.

    Its centre stays unrounded, so the bound also holds where the compiler fuses steps and skips a rounding.
    """
    form = FLOATS[kind]
    size = abs(data) if carried is None else abs(data) + carried
    error = size * (form.unit if roundings is None else form.unit * roundings) + np.minimum(size, form.floor)
    if carried is not None:
        error = error + carried
    elif roundings is None and kind != "f64":
        error = np.where((nearest(data, kind) == data) & (size >= form.floor), 0, error)
    if not size.max() <= form.largest:
        data, error = _beyond_range(data, size, error, kind, operands, adds)
    return Value(data, kind, if_any(error) if carried is None else error)


def _beyond_range(
    data: Array, size: Array, error: Array, kind: str, operands: Sequence[Value], adds: bool
) -> tuple[Array, Array]:
    form = FLOATS[kind]
    limit = form.largest * (1 + form.unit / 4)
    # Masks are made of float32's lowest number, which a rounding's worth of error must not turn into anything.
    may_overflow = (abs(data) > limit) | (size > limit * (1 + 16 * form.unit * (form.largest > 1e38)))
    overflows = np.isinf(data) | (abs(data) - error > limit)
    is_open = np.isnan(data) | np.isnan(size) & ~overflows | may_overflow & (~overflows | (form.width == 1))
    for operand in operands:
        if operand.error is not None and operand.data.shape in ((), data.shape):
            may_flip = overflows & (operand.error > 0) & (operand.error >= abs(operand.data)) & (not adds)
            is_open = is_open | np.isinf(operand.error) | may_flip
    data = data if form.width == 1 else np.where(overflows, np.copysign(np.inf, data), data)
    return data, np.where(is_open, np.inf, np.where(overflows, 0, error))
