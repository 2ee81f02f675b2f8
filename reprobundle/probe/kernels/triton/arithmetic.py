"""The elementwise operations that every GPU has an instruction for, each with the error that it passes on."""

from __future__ import annotations

import functools
import operator
from typing import Any, Callable

import numpy as np

from .formats import FLOATS, Array, bits_type, decode, encode, held_as, unsigned, width_of
from .ir import Operation
from .values import Value, are_exact, distance, either, if_any, reach, rounded

_DIVISION_ROUNDINGS = 3  # Triton divides float32 through an approximate reciprocal
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def add(a: Value, b: Value) -> Value:
    carried = None if are_exact(a, b) else a.slack + b.slack
    if a.kind in FLOATS:
        return rounded(a.data + b.data, a.kind, carried, (a, b), adds=True)
    return Value(a.data ^ b.data if a.kind == "i1" else a.data + b.data, a.kind, carried)


def negate(a: Value) -> Value:
    return a if a.kind == "i1" else Value(-a.data, a.kind, a.error)


def subtract(a: Value, b: Value) -> Value:
    for position, candidate in enumerate(b.larger_of):
        # A running softmax takes each maximum from the one before. Where they are one value, their errors cancel.
        if candidate is a and a.error is not None:
            difference = add(a, negate(b))
            is_same = a.ends[0] > b.larger_of[1 - position].ends[1]
            return Value(difference.data, a.kind, np.where(is_same & np.isfinite(a.data), 0, difference.slack))
    return add(a, negate(b))


def multiply(a: Value, b: Value) -> Value:
    carried = None
    if not are_exact(a, b):
        sizes = [abs(each.data if each.kind in FLOATS else each.data.astype(np.float64)) for each in (a, b)]
        carried = a.slack * (sizes[1] + b.slack) + sizes[0] * b.slack
    if a.kind in FLOATS:
        return rounded(a.data * b.data, a.kind, carried, (a, b))
    return Value(a.data * b.data, a.kind, None if carried is None else np.where(np.isnan(carried), np.inf, carried))


def divide(a: Value, b: Value) -> Value:
    quotient, carried = a.data / b.data, None
    if not are_exact(a, b):
        least = abs(b.data) - b.slack
        carried = np.where(least > 0, (a.slack + abs(quotient) * b.slack) / least, np.inf)
    return rounded(quotient, a.kind, carried, (a, b), _DIVISION_ROUNDINGS)


def remainder(a: Value, b: Value) -> Value:
    """A GPU may compute it as `a - trunc(a / b) * b`, which near a multiple of `b` is off by `b`."""
    quotient = divide(a, b)
    low, high = map(np.trunc, quotient.ends)
    carried = a.slack + abs(quotient.data) * b.slack + abs(a.data) * FLOATS[a.kind].unit + (high - low) * abs(b.data)
    carried = np.where(np.minimum(abs(a.data), abs(b.data)) < FLOATS[a.kind].floor, carried + abs(a.data), carried)
    return rounded(np.fmod(a.data, b.data), a.kind, carried, (a, b))


def extreme(pick: Callable[[Array, Array], Array], a: Value, b: Value) -> Value:
    result = Value(pick(a.data, b.data), a.kind)
    if not are_exact(a, b):
        error = reach(result.data, *map(pick, a.ends, b.ends))
        result = Value(result.data, a.kind, if_any(np.where(np.isinf(a.slack + b.slack), np.inf, error)))
    result.larger_of = (a, b) if pick in (np.fmax, np.maximum) else ()
    return result


def clamp(a: Value, low: Value, high: Value) -> Value:
    clamped = extreme(np.fmin, extreme(np.fmax, a, low), high)
    return Value(clamped.data, a.kind, if_any(np.where(np.isnan(a.data), np.inf, clamped.slack)))


def select(condition: Value, a: Value, b: Value) -> Value:
    def pick(first: Value, second: Value) -> Value:
        error = None if are_exact(a, b) else if_any(np.where(condition.data, first.slack, second.slack))
        origin = a.origin if a.origin is b.origin else None
        return Value(np.where(condition.data, first.data, second.data), a.kind, error, origin)

    return pick(a, b) if condition.error is None else either(pick(a, b), pick(b, a), condition.error > 0)


def compare(operation: Operation, a: Value, b: Value) -> Value:
    word, left, right = operation.word, a.data, b.data
    slack = None if are_exact(a, b) else a.slack + b.slack
    if a.kind in FLOATS:
        unordered = np.isnan(left) | np.isnan(right)
        if word in ("ord", "uno"):
            holds, right = unordered == (word == "uno"), np.nan
        else:
            holds = np.where(unordered, word[0] == "u", _RELATIONS[word[1:]](left, right))
        if slack is not None and (a is b or word in ("ord", "uno")):
            return Value(holds, "i1", if_any(np.isinf(slack) * 1.0))
    else:
        if word[0] == "u":
            slack = None if slack is None else _as_unsigned(a).slack + _as_unsigned(b).slack
            left, right = unsigned(left), unsigned(right)
        elif word[0] == "s" and a.kind == "i1":
            left, right = right, left  # a signed true is -1
        holds = _RELATIONS[word[-2:]](left, right)
    return Value(holds, "i1", None if slack is None else if_any(((slack > 0) & (distance(left, right) <= slack)) * 1.0))


def _as_unsigned(a: Value) -> Value:
    if a.error is None or a.kind == "i1":
        return Value(unsigned(a.data), a.kind, a.error)
    low, high = a.ends
    return Value(unsigned(a.data), a.kind, np.where((low < 0) & (high >= 0), np.inf, a.error))


def _whole_ends(a: Value) -> tuple[Array, Array, Array]:
    """The ends of an integer in its own type, and where that type cannot hold them."""
    (low, high), limits = a.ends, np.iinfo(a.data.dtype)
    beyond = (a.slack > 0) & ((low < limits.min) | (high > limits.max))
    step = np.where(beyond, 0, np.ceil(a.slack)).astype(a.data.dtype)
    return a.data - step, a.data + step, beyond


def on_integers(
    function: Callable[[Array, Array], Array],
    a: Value,
    b: Value,
    *,
    signed: bool = True,
    is_monotonic: bool = False,
    is_undefined: Callable[[Array], Array] | None = None,
) -> Value:
    """`is_monotonic` is about the first operand, and `is_undefined` tests the second."""
    stored = a.data.dtype
    a, b = (a, b) if signed else (_as_unsigned(a), _as_unsigned(b))
    data, error = function(a.data, b.data), None
    if a.error is not None and is_monotonic and a.kind != "i1":
        low, high, beyond = _whole_ends(a)
        error = np.where(beyond | (b.slack > 0), np.inf, reach(data, function(low, b.data), function(high, b.data)))
    elif not are_exact(a, b):
        error = np.where(a.slack + b.slack > 0, 1.0 if a.kind == "i1" else np.inf, 0)
    if is_undefined and (undefined := is_undefined(b.data)).any():
        error = np.where(undefined, np.inf, 0 if error is None else error)
    return Value(data.astype(stored, copy=False), a.kind, if_any(error))


def _bitwise(function: Callable[[Array, Array], Array], decisive: int, a: Value, b: Value) -> Value:
    """An operand that is surely `decisive` gives the result, whatever the other is."""
    result = on_integers(function, a, b)
    if result.error is None:
        return result
    decided = [(each.slack == 0) & (each.data == np.asarray(decisive).astype(each.data.dtype)) for each in (a, b)]
    return Value(result.data, a.kind, if_any(np.where(decided[0] | decided[1], 0, result.error)))


def _integer_extreme(pick: Callable[[Array, Array], Array], signed: bool, a: Value, b: Value) -> Value:
    stored = a.data.dtype
    a, b = (a, b) if signed else (_as_unsigned(a), _as_unsigned(b))
    return Value(pick(a.data, b.data).astype(stored), a.kind, None if are_exact(a, b) else np.maximum(a.slack, b.slack))


def _quotient(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b


def _high_product(a: Array, b: Array) -> Array:
    bits = 8 * a.dtype.itemsize
    if bits < 64:
        return a.astype(np.uint64) * b.astype(np.uint64) >> np.uint64(bits)
    return np.asarray(np.frompyfunc(lambda x, y: int(x) * int(y) >> 64, 2, 1)(a, b), np.uint64)


def _is_zero(divisor: Array) -> Array:
    return divisor == 0


def _shifts_too_far(count: Array) -> Array:
    return unsigned(count) >= 8 * count.dtype.itemsize


def _resize_integer(signed: bool, operation: Operation, a: Value) -> Value:
    kind = operation.type[1]
    a = a if signed else _as_unsigned(a)
    if kind == "i1":
        return Value(a.data & 1 != 0, kind, None if a.error is None else np.minimum(a.error, 1))
    data = a.data.astype(held_as(kind))
    result = Value(-data if signed and a.kind == "i1" else data, kind, a.error)
    return result if a.error is None else Value(result.data, kind, np.where(_whole_ends(result)[2], np.inf, a.error))


def _integer_to_float(signed: bool, operation: Operation, a: Value) -> Value:
    a = a if signed else _as_unsigned(a)
    data = a.data.astype(np.float64)
    return rounded(-data if signed and a.kind == "i1" else data, operation.type[1], a.error, (a,))


def float_to_integer(signed: bool, kind: str, a: Value) -> Value:
    stored = held_as(kind) if signed else np.dtype(f"u{width_of(kind)}")
    whole, (low, high), limits = np.trunc(a.data), map(np.trunc, a.ends), np.iinfo(stored)
    fits = (low >= limits.min) & (high <= limits.max) & (abs(whole) < 2.0**63)
    data = np.where(np.isnan(whole), 0, np.clip(whole, limits.min, limits.max)).astype(stored).astype(held_as(kind))
    return Value(data, kind, if_any(np.where(fits, reach(whole, low, high), np.inf)))


def _resize_float(operation: Operation, a: Value) -> Value:
    kind = operation.type[1]
    old, new = FLOATS[a.kind], FLOATS[kind]
    if new.width > old.width:
        return Value(a.data, kind, a.error)
    towards_zero = operation.attributes.get("rounding") == "rtz"
    return rounded(a.data, kind, a.error, (a,), 2 if towards_zero else None, adds=True)


def reinterpret(kind: str, a: Value) -> Value:
    if a.kind == kind or not (a.kind in FLOATS or kind in FLOATS):
        return Value(a.data, kind, a.error, a.origin)
    if a.kind in FLOATS:
        bits, error = encode(a.data, a.kind), np.where(np.isnan(a.data), np.inf, 0)  # a NaN's bits are open
        if a.error is not None:
            low, high = a.ends
            steps = reach(bits, encode(low, a.kind), encode(high, a.kind))
            error = np.where((a.error > 0) & (low <= 0) & (high >= 0), np.inf, error + steps)
        return reinterpret(kind, Value(bits, f"i{8 * width_of(a.kind)}", if_any(error)))
    data = decode(a.data.astype(bits_type(kind)), kind)
    if a.error is None:
        return Value(data, kind)
    low, high, beyond = _whole_ends(_as_unsigned(a))
    ends = (decode(end.astype(bits_type(kind)), kind) for end in (low, high))
    return Value(data, kind, np.where(beyond | (a.error > 0) & np.isnan(data), np.inf, reach(data, *ends)))


def offset_pointer(pointer: Value, offset: Value) -> Value:
    step = np.int64(width_of(pointer.kind[1:]))
    error = None if are_exact(pointer, offset) else pointer.slack + offset.slack * step
    return Value(pointer.data + offset.data.astype(np.int64) * step, pointer.kind, error, pointer.origin)


def _integers(function: Callable[[Array, Array], Array], **traits: Any) -> Callable[..., Value]:
    return functools.partial(on_integers, function, **traits)


# These take their operands.
PLAIN: dict[str, Callable[..., Value]] = {
    "arith.addf": add,
    "arith.addi": add,
    "arith.subf": subtract,
    "arith.subi": subtract,
    "arith.mulf": multiply,
    "arith.muli": multiply,
    "arith.divf": divide,
    "tt.precise_divf": divide,
    "arith.remf": remainder,
    "arith.negf": negate,
    "math.fma": lambda a, b, c: add(multiply(a, b), c),
    "math.absf": lambda a: Value(abs(a.data), a.kind, a.error),
    "math.absi": lambda a: Value(abs(a.data), a.kind, a.error),
    "arith.maxnumf": functools.partial(extreme, np.fmax),
    "arith.minnumf": functools.partial(extreme, np.fmin),
    "arith.maximumf": functools.partial(extreme, np.maximum),
    "arith.minimumf": functools.partial(extreme, np.minimum),
    "arith.maxsi": functools.partial(_integer_extreme, np.maximum, True),
    "arith.minsi": functools.partial(_integer_extreme, np.minimum, True),
    "arith.maxui": functools.partial(_integer_extreme, np.maximum, False),
    "arith.minui": functools.partial(_integer_extreme, np.minimum, False),
    "tt.clampf": clamp,
    "arith.select": select,
    "arith.divsi": _integers(_quotient, is_monotonic=True, is_undefined=_is_zero),
    "arith.divui": _integers(_quotient, signed=False, is_monotonic=True, is_undefined=_is_zero),
    "arith.ceildivsi": _integers(lambda a, b: -(-a // b), is_monotonic=True, is_undefined=_is_zero),
    "arith.remsi": _integers(np.fmod, is_undefined=_is_zero),
    "arith.remui": _integers(np.fmod, signed=False, is_undefined=_is_zero),
    "arith.shli": _integers(np.left_shift, is_undefined=_shifts_too_far),
    "arith.shrsi": _integers(np.right_shift, is_monotonic=True, is_undefined=_shifts_too_far),
    "arith.shrui": _integers(np.right_shift, signed=False, is_monotonic=True, is_undefined=_shifts_too_far),
    "arith.andi": functools.partial(_bitwise, np.bitwise_and, 0),
    "arith.ori": functools.partial(_bitwise, np.bitwise_or, -1),
    "arith.xori": _integers(np.bitwise_xor),
    "tt.mulhiui": _integers(_high_product, signed=False),
    "tt.addptr": offset_pointer,
}
# These take the operation first, for its predicate or its result's type.
TYPED: dict[str, Callable[..., Value]] = {
    "arith.cmpf": compare,
    "arith.cmpi": compare,
    "arith.extsi": functools.partial(_resize_integer, True),
    "arith.extui": functools.partial(_resize_integer, False),
    "arith.trunci": functools.partial(_resize_integer, True),
    "arith.sitofp": functools.partial(_integer_to_float, True),
    "arith.uitofp": functools.partial(_integer_to_float, False),
    "arith.fptosi": lambda operation, a: float_to_integer(True, operation.type[1], a),
    "arith.fptoui": lambda operation, a: float_to_integer(False, operation.type[1], a),
    "arith.extf": _resize_float,
    "arith.truncf": _resize_float,
    "tt.fp_to_fp": _resize_float,
    "arith.bitcast": lambda operation, a: reinterpret(operation.type[1], a),
    "tt.bitcast": lambda operation, a: reinterpret(operation.type[1], a),
    "tt.ptr_to_int": lambda operation, a: Value(a.data, operation.type[1], a.error),
    "tt.int_to_ptr": lambda operation, a: Value(a.data.astype(np.int64), operation.type[1], a.error),
}
