"""How Triton's element types are stored. Floats are held as float64, and integers as signed numbers."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .ir import UninterpretableError

Array = Any


@dataclass(frozen=True)
class FloatFormat:
    width: int
    fraction_bits: int
    bias: int
    largest: float

    @functools.cached_property
    def unit(self) -> float:
        """The relative error of one rounding: either neighbour, or for 8 bits little more than the nearer one."""
        return 2.0**-self.fraction_bits * {1: 0.6, 8: 2}.get(self.width, 1)  # float64's reference is rounded too

    @functools.cached_property
    def floor(self) -> float:
        """What it may lose at the bottom of its range. GPUs flush the denormals of the types with a wide range."""
        return 2.0 ** (1 - self.bias - (0 if self.largest > 1e38 else self.fraction_bits))


FLOATS = {
    "f64": FloatFormat(8, 52, 1023, float(np.finfo(np.float64).max)),
    "f32": FloatFormat(4, 23, 127, float(np.finfo(np.float32).max)),
    "bf16": FloatFormat(2, 7, 127, (2 - 2**-7) * 2.0**127),
    "f16": FloatFormat(2, 10, 15, 65504),
    "f8E4M3FN": FloatFormat(1, 3, 7, 448),
    "f8E4M3FNUZ": FloatFormat(1, 3, 8, 240),
    "f8E5M2": FloatFormat(1, 2, 15, 57344),
    "f8E5M2FNUZ": FloatFormat(1, 2, 16, 57344),
}
_NATIVE = {"f64": np.float64, "f32": np.float32, "f16": np.float16}
_INTEGERS = {"i1": np.bool_, "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}


@functools.lru_cache(maxsize=None)
def held_as(kind: str) -> np.dtype[Any]:
    if kind not in FLOATS and kind not in _INTEGERS and not kind.startswith("*"):
        raise UninterpretableError(f"the interpreter lacks the type {kind}")
    return np.dtype(np.float64 if kind in FLOATS else _INTEGERS.get(kind, np.int64))


def width_of(kind: str) -> int:
    return FLOATS[kind].width if kind in FLOATS else held_as(kind).itemsize


def bits_type(kind: str) -> np.dtype[Any]:
    return np.dtype(f"i{width_of(kind)}")


def unsigned(data: Array) -> Array:
    return data if data.dtype == np.bool_ else data.view(f"u{data.dtype.itemsize}")


def nearest(data: Array, kind: str) -> Array:
    """Round to the type's precision. The types that NumPy lacks keep a value that is beyond their range."""
    if kind in _NATIVE:
        return data.astype(_NATIVE[kind]).astype(np.float64)
    form = FLOATS[kind]
    step = np.maximum(np.frexp(data)[1] - 1, 1 - form.bias) - form.fraction_bits
    return np.ldexp(np.rint(np.ldexp(data, -step)), step)


def decode(bits: Array, kind: str) -> Array:
    if kind in _NATIVE:
        return bits.view(_NATIVE[kind]).astype(np.float64)
    if kind == "bf16":
        return (bits.astype(np.int32) << np.int32(16)).view(np.float32).astype(np.float64)
    return _eight_bit_values(kind)[unsigned(bits)] if kind in FLOATS else bits.astype(held_as(kind), copy=False)


def encode(data: Array, kind: str) -> Array:
    if kind in _NATIVE:
        return data.astype(_NATIVE[kind]).view(bits_type(kind))
    if kind == "bf16":
        return (nearest(data, kind).astype(np.float32).view(np.int32) >> np.int32(16)).astype(np.int16)
    if kind not in FLOATS:
        return data.astype(bits_type(kind))
    values, largest = _eight_bit_values(kind), FLOATS[kind].largest
    codes = np.searchsorted(values[:128][values[:128] <= largest], np.minimum(abs(nearest(data, kind)), largest))
    signs = np.signbit(data) & ((codes > 0) | ~np.isnan(values[128]))
    return np.where(np.isnan(data), np.isnan(values).argmax(), codes + 128 * signs).astype(np.int8)


@functools.lru_cache(maxsize=None)
def _eight_bit_values(kind: str) -> Array:
    form = FLOATS[kind]
    exponents, fractions = np.divmod(np.arange(128), 2**form.fraction_bits)
    sizes = (fractions / 2**form.fraction_bits + (exponents > 0)) * 2.0 ** (np.maximum(exponents, 1) - form.bias)
    sizes[sizes > form.largest] = np.nan
    if kind == "f8E5M2":
        sizes[124] = np.inf
    values = np.concatenate([sizes, -sizes])
    if kind.endswith("UZ"):
        values[128] = np.nan
    return values
