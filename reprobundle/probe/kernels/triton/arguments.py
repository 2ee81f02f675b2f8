"""Match a launch's Python arguments with the parameters of its compiled kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np
import torch

from .formats import FLOATS, held_as, nearest
from .ir import Kernel, UninterpretableError, parse_type
from .values import Value, constant


@dataclass(frozen=True, eq=False)
class Argument:
    """A tensor that a kernel was given. `start` is the address of its storage, and `size` that storage's bytes."""

    name: str
    tensor: torch.Tensor
    start: int
    size: int


@dataclass(frozen=True)
class Descriptor:
    """A tensor with its shape and strides, which a kernel reads and writes in blocks."""

    base: Value
    shape: list[int]
    strides: list[int]
    padding: float = 0.0


def tensor_of(value: Any) -> torch.Tensor | None:
    """Triton's own wrappers and descriptors keep theirs as `base`."""
    found = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
    return found if isinstance(found, torch.Tensor) else None


def bind(kernel: Kernel, source: Any, given: dict[str, Any]) -> tuple[list[Any], list[Argument]]:
    """The values of the parameters, and the tensors among them. `source` is what Triton compiled."""
    passed = [
        leaf
        for name, kind in source.signature.items()
        if name not in source.constants  # where Triton 3.2 keeps those that it specialised on
        for leaf in _leaves(name, kind, given[name])
    ]
    kinds, arguments = iter(kernel.parameter_types), []
    values: list[Any] = []
    for (name, value), text in zip(passed, kinds):
        tensor = tensor_of(value)
        if tensor is None:
            values.append(_scalar(name, value, parse_type(text)[1]))
            continue
        storage = tensor.untyped_storage()
        arguments.append(Argument(name, tensor, storage.data_ptr(), storage.nbytes()))
        kind = "*" + parse_type(text)[1].lstrip("*su")
        pointer = Value(np.asarray(tensor.data_ptr(), np.int64), kind, origin=arguments[-1])
        if text.startswith("!tt.tensordesc"):
            padding = np.nan if getattr(value, "padding", None) == "nan" else 0.0
            values.append(Descriptor(pointer, list(value.shape), list(value.strides), padding))
            values += [constant(number, next(kinds)) for number in (*value.shape, *value.strides)]
        elif text.startswith("!tt.ptr") and not hasattr(value, "block_shape"):
            values.append(pointer)
        else:
            raise UninterpretableError(f"the interpreter cannot pass its argument {name}")
    if len(values) != len(kernel.parameter_types):
        raise UninterpretableError("its arguments do not match the parameters in its IR")
    return values, arguments


def _leaves(name: str, kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(kind, tuple):
        for position, (inner, item) in enumerate(zip(kind, value)):
            yield from _leaves(f"{name}[{position}]", inner, item)
    elif kind != "constexpr":
        yield name, value


def _scalar(name: str, value: Any, kind: str) -> Value:
    if kind in FLOATS and isinstance(value, (int, float)):
        exact = np.asarray(value, np.float64)
        # Triton's launcher cuts a bfloat16 argument short, where it rounds the others.
        return Value(nearest(exact, kind), kind, abs(exact) * FLOATS[kind].unit * 2 if kind == "bf16" else None)
    if not isinstance(value, int):
        raise UninterpretableError(f"the interpreter cannot pass its argument {name}")
    return Value(np.asarray(value % 2**64, np.uint64).astype(held_as(kind)), kind)
