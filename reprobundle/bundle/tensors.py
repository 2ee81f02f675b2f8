"""Check values and evidence against the manifest, from the headers of their safetensors files alone."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import IO, Annotated, Literal

import msgspec

from reprobundle.bundle import limits
from reprobundle.bundle.contents import stored_tensors
from reprobundle.bundle.model.audit import Evidence, Value
from reprobundle.bundle.model.base import Count
from reprobundle.bundle.model.reproducer import Argument
from reprobundle.bundle.model.runs import Series

# Arguments that give the shape of something that the operator allocates.
_SHAPES = ("size", "sizes", "shape", "output_size", "input_size", "input_sizes", "repeats")


class Stored(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    dtype: Literal["BOOL", "U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64", "F16", "F32", "F64"]
    shape: Annotated[tuple[Count, ...], msgspec.Meta(max_length=3)]
    data_offsets: tuple[Count, Count]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * _width(self.dtype)


Header = dict[str, Stored]


def read_header(name: str, source: IO[bytes], size: int, longest: int) -> Header:
    length = int.from_bytes(source.read(8), "little")
    try:
        if length > min(longest, size - 8):
            raise ValueError("its header is too long")
        header = msgspec.json.decode(source.read(length), type=Header)
        end = 0
        for stored in sorted(header.values(), key=lambda stored: stored.data_offsets):
            if stored.data_offsets != (end, end + stored.size) or _extent(stored.shape) > limits.TENSOR_BYTES:
                raise ValueError("a tensor's shape does not fit its bytes")
            end += stored.size
        if 8 + length + end != size or "__metadata__" in header:
            raise ValueError("its header does not account for its bytes")
    except ValueError as error:
        raise ValueError(f"{name!r} is not a sound safetensors file ({str(error)[:120]})") from error
    return header


def check_values(index: list[Series], header: Header) -> int:
    """Gives the number of results."""
    results = 0
    for number, series in enumerate(index):
        values, order, digest = (header.get(f"{number}.{part}") for part in ("values", "order", "digest"))
        if values is None or order is None or digest is None:
            raise ValueError(f"series {number} is missing")
        if len(series.shape) > limits.DIMENSIONS or _extent(series.shape) >= 2**63:
            raise ValueError(f"series {number} has an absurd shape")
        elements, columns = math.prod(series.shape), 2 if series.dtype.startswith("complex") else 1
        if len(values.shape) != 3 or values.shape[2] != columns or not bool(elements) <= values.shape[1] <= elements:
            raise ValueError(f"series {number} does not have the shape that the manifest gives")
        if any((each.dtype, each.shape) != ("I64", values.shape[:1]) for each in (order, digest)):
            raise ValueError(f"series {number} has a malformed order or digest")
        results += values.shape[0]
    return results


def too_large(evidence: Evidence) -> str | None:
    """Why judging this call would take absurd work. With a stride of 0, four bytes can stand for any shape."""
    if is_too_deep([*evidence.arguments.values(), *evidence.outputs.values()]):
        return f"lists nested more than {limits.NESTING} deep"
    asked = (_integers(evidence.arguments[name]) for name in _SHAPES if name in evidence.arguments)
    for shape in (*(tensor.shape for tensor in stored_tensors(evidence)), *asked):
        if len(shape) > limits.DIMENSIONS:
            return f"a shape of {len(shape):,} dimensions, where the limit is {limits.DIMENSIONS}"
        if _extent(shape) > limits.ELEMENTS:
            return f"an absurd shape, of more than {limits.ELEMENTS:,} elements"
    return None


def is_too_deep(arguments: Sequence[Value | Argument]) -> bool:
    for _ in range(limits.NESTING):
        arguments = [item for argument in arguments for item in argument.items or ()]
    return bool(arguments)


def check_evidence(evidence: Evidence, header: Header) -> None:
    if reason := too_large(evidence):
        raise ValueError(f"the call in {evidence.member!r} has {reason}")
    for tensor in stored_tensors(evidence):
        if tensor.storage not in header or len(tensor.shape) != len(tensor.strides):
            raise ValueError(f"a tensor in {evidence.member!r} is malformed")
        last = tensor.offset + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.strides, strict=True))
        if all(tensor.shape) and (last + 1) * _width(tensor.dtype) > header[tensor.storage].size:
            raise ValueError(f"a tensor in {evidence.member!r} reaches beyond its storage")


def _integers(value: Value) -> list[int]:
    return [item.plain for item in value.items or () if isinstance(item.plain, int)]


def _extent(shape: Iterable[int]) -> int:
    """The elements that it would have without its empty dimensions, which a reduction removes. Capped at 2**63."""
    extent = 1
    for length in shape:
        extent = min(extent * max(length, 1), 2**63)
    return extent


def _width(dtype: str) -> int:
    bits = re.search(r"\d{1,3}", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1
