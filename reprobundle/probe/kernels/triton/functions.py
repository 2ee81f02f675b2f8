"""Mathematical functions, from Triton's own set and from the vendors' libraries, as GPUs approximate them."""

from __future__ import annotations

import functools
import itertools
import math
import re
from typing import Callable

import numpy as np

from . import arithmetic
from .formats import FLOATS, Array, held_as
from .ir import Operation, UninterpretableError
from .values import Value, are_exact, constant, if_any, reach, rounded

_ROUNDINGS = 8
_FAST_TANH_ERROR = 2.0**-10
_SYMBOL = re.compile(r"__(?:nv|ocml|triton_hip)_(fast_|native_)?(\w+?)(?:_f\d\d|_r[nzud])?")
_INSTRUCTION = re.compile(r"(\w+)\.approx(?:\.ftz)?\.f32\s+\$0,\s*\$1;")
_SPELLINGS = {"ex2": "exp2", "lg2": "log2", "fabs": "abs", "nearbyint": "rint", "fdivide": "divide", "div": "divide"}


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda data: np.asarray(np.frompyfunc(function, 1, 1)(data), np.float64)


# Each is monotonic, or is furthest from its value at an end of a short interval.
_SMOOTH: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "exp10": lambda data: 10.0**data,
    "rsqrt": lambda data: 1 / np.sqrt(data),
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
}
_STEPS: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "rint")},
    "round": lambda data: np.copysign(np.floor(abs(data) + 0.5), data),
}
_TESTS = {"isnan": np.isnan, "isinf": np.isinf, "isfinite": np.isfinite, "finite": np.isfinite}


def _flushable(a: Value) -> Value:
    """The vendors' libraries take a denormal argument for zero."""
    if a.kind not in FLOATS:
        return a
    size = abs(a.data)
    return Value(a.data, a.kind, if_any(a.slack + np.where(size < FLOATS[a.kind].floor, size, 0)))


def _smooth(name: str, a: Value) -> Value:
    function, form, a = _SMOOTH[name], FLOATS[a.kind], _flushable(a)
    data, size, carried = function(a.data), abs(a.data), np.float64(0)
    slack, ends = a.slack, []
    if name in ("sin", "cos"):
        carried = slack + size * form.unit  # the fast kinds scale the angle first
    elif slack.any():
        ends = [function(a.data - slack), function(a.data + slack)]
        carried = np.maximum(abs(ends[0] - data), abs(ends[1] - data))
    if name in ("sin", "cos", "tanh", "log", "log2", "log10"):
        carried = carried + 4 * form.unit  # near their zeros the fast kinds have an absolute error
    # An exponential is computed in base 2, and the product that converts its argument is rounded.
    roundings = _ROUNDINGS + 2 * np.minimum(size, 1000) if name in ("exp", "exp10") else _ROUNDINGS
    return _open_where(np.isinf(a.slack), rounded(data, a.kind, carried, (a,), roundings), ends)


def _open_where(is_open: Array, result: Value, ends: list[Array]) -> Value:
    """An overflow is certain only if every end of the arguments' ranges gives it."""
    for end in ends:
        is_open = is_open | np.isinf(result.data) & ~(abs(end) > FLOATS[result.kind].largest)
    return Value(result.data, result.kind, np.where(is_open, np.inf, result.slack)) if is_open.any() else result


def _step(name: str, a: Value) -> Value:
    data, a = _STEPS[name](a.data), _flushable(a)
    return Value(data, a.kind, None if a.error is None else if_any(reach(data, *map(_STEPS[name], a.ends))))


def _power(a: Value, b: Value) -> Value:
    data = a.data ** b.data.astype(np.float64)
    ends = [] if are_exact(a, b) else [x**y for x, y in itertools.product(a.ends, b.ends)]
    roundings = _ROUNDINGS + 2 * np.fmin(abs(np.log2(abs(data))), 1000)
    result = rounded(data, a.kind, reach(data, *ends) if ends else None, (a, b), roundings)
    may_be_denormal = (abs(a.data) + a.slack > 0) & (abs(a.data) - a.slack < FLOATS[a.kind].floor)
    return _open_where(np.isinf(a.slack + b.slack) | may_be_denormal & (b.data < 1), result, ends)


def _angle(y: Value, x: Value) -> Value:
    slack, radius = x.slack + y.slack, np.hypot(x.data, y.data)
    may_jump = (slack > 0) & ((radius <= 2 * slack) | (x.data < 0) & (abs(y.data) <= y.slack))
    carried = np.where(may_jump, np.inf, np.where(slack > 0, 2 * slack / radius, 0))
    return rounded(np.arctan2(y.data, x.data), y.kind, carried, (y, x), _ROUNDINGS)


def _copy_sign(a: Value, b: Value) -> Value:
    may_flip = (b.slack > 0) & (b.slack >= abs(b.data)) | np.isnan(b.data)
    return Value(np.copysign(a.data, b.data), a.kind, if_any(a.slack + np.where(may_flip, 2 * abs(a.data), 0)))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(_smooth, name) for name in _SMOOTH},
    **{name: functools.partial(_step, name) for name in _STEPS},
    **{name: arithmetic.PLAIN[f"arith.{name}f"] for name in ("add", "sub", "mul")},
    "tan": lambda a: arithmetic.divide(_smooth("sin", a), _smooth("cos", a)),
    "rcp": lambda a: arithmetic.divide(constant(1, a.kind), a),
    "saturate": lambda a: arithmetic.clamp(a, constant(0, a.kind), constant(1, a.kind)),
    "llrint": lambda a: arithmetic.float_to_integer(True, "i64", _step("rint", a)),
    "llround": lambda a: arithmetic.float_to_integer(True, "i64", _step("round", a)),
    "abs": arithmetic.PLAIN["math.absf"],
    "fma": arithmetic.PLAIN["math.fma"],
    "divide": arithmetic.divide,
    "fmod": arithmetic.remainder,
    "pow": _power,
    "powi": _power,
    "pown": _power,
    "atan2": _angle,
    "copysign": _copy_sign,
}


def call_library(operation: Operation, *operands: Value) -> Value:
    symbol = operation.attributes["symbol"]
    found = _SYMBOL.fullmatch(symbol)
    stem = found[2] if found else ""
    # NVIDIA marks float32 with an f at either end, and some float64 functions with a d.
    for name in (stem, re.sub("[fd]$", "", stem), re.sub("^[fd]", "", stem)):
        if name in _TESTS:
            (a,), kind = operands, operation.type[1]
            return Value(_TESTS[name](a.data).astype(held_as(kind)), kind, if_any(np.isinf(a.slack) * 1.0))
        if found and _SPELLINGS.get(name, name) in FUNCTIONS and operands[0].kind in FLOATS:
            return _call(_SPELLINGS.get(name, name), bool(found[1]), operands)
    raise UninterpretableError(f"the interpreter lacks the library function {symbol}")


def call_assembly(operation: Operation, *operands: Value) -> Value:
    text = re.sub(r"\\0[9A]", " ", operation.text.split('"')[1]).strip()
    if text.startswith("griddepcontrol.") and text.count(";") == 1:  # it orders launches, and gives no value
        return constant(0, "i32")
    found = _INSTRUCTION.fullmatch(text)
    if not found or _SPELLINGS.get(found[1], found[1]) not in FUNCTIONS:
        raise UninterpretableError("it has inline assembly")
    return _call(_SPELLINGS.get(found[1], found[1]), True, operands)


def _call(name: str, is_fast: bool, operands: tuple[Value, ...]) -> Value:
    result = FUNCTIONS[name](*map(_flushable, operands))
    if is_fast and name == "divide":  # it multiplies by a reciprocal, which may be flushed
        is_lost = abs(operands[1].data) + operands[1].slack > 1 / FLOATS[result.kind].floor
        return Value(result.data, result.kind, result.slack + np.where(is_lost, abs(result.data), 0))
    if is_fast and name == "tanh":
        return Value(result.data, result.kind, result.slack + _FAST_TANH_ERROR)
    return result
