"""A call under judgement, and the outcome."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from ..ops.calls import Arguments, Outputs
from ..ops.operators import MASK_ARGUMENTS, Operator
from ..ops.rules.rule import PACKED_FLOATS, Kind
from ..ops.tensors import FLOAT8_TYPES, is_inexact, tensors_in
from .labels import Loss

BEYOND_MEASURE = 1e30
_MAP_CELLS = 64


@dataclass(frozen=True)
class Call:
    """The arguments from before the call, and the outputs from after it. The judge takes CPU copies."""

    operator: Operator
    arguments: Arguments
    outputs: Outputs
    architecture: str = "cpu"
    relaxed: bool = False  # a switch lets it use less precision than its dtype has

    @functools.cached_property
    def float_inputs(self) -> list[torch.Tensor]:
        """The numbers that it computes with: not masks, which hold huge values on purpose, nor `out` buffers.

        8-bit floats come as float32. They only store a call's inputs, and torch has few operators for them.
        """
        skipped = (*MASK_ARGUMENTS, *self.operator.write_only)
        read = [value for name, value in self.arguments.items() if name not in skipped]
        floats = [
            tensor for tensor in tensors_in(read) if is_inexact(tensor.dtype) and tensor.dtype not in PACKED_FLOATS
        ]
        return [tensor.float() if tensor.dtype in FLOAT8_TYPES else tensor for tensor in floats]

    @property
    def elements(self) -> int:
        return sum(each.numel() for each in tensors_in([self.arguments, self.outputs]))

    @property
    def narrowest(self) -> torch.dtype:
        """The least precise type that it may compute in. Formulas and sums promote to their result's type."""
        operator = self.operator
        floats = [tensor.dtype for tensor in self.outputs.values() if is_inexact(tensor.dtype)]
        floats = [dtype for dtype in floats if dtype not in FLOAT8_TYPES]  # these only store a result
        if operator.written or not floats or not (operator.kind is Kind.ELEMENTWISE or operator.rule.adds_pairwise):
            floats += [tensor.dtype for tensor in self.float_inputs]
        return max(floats, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)

    def inputs_behind(self, failing: torch.Tensor) -> list[torch.Tensor]:
        """The numbers that the failing elements came from, as far as that can be told."""
        if self.operator.kind is not Kind.ELEMENTWISE or len(self.outputs) > 1:
            return self.float_inputs
        return [tensor.expand(failing.shape)[failing] for tensor in self.float_inputs]


@dataclass(frozen=True)
class Miss:
    """A wrong output beside the one right answer. All four tensors have the output's shape."""

    actual: torch.Tensor
    reference: torch.Tensor
    allowed: torch.Tensor
    failing: torch.Tensor


@dataclass(frozen=True)
class Fault:
    """The worst element of a wrong output. The fields are those of the bundle's `Fault` record."""

    output: str
    wrong_elements: int
    elements: int
    index: list[int]
    expected: str
    actual: str
    times_bound: float | None
    map: dict[str, Any] | None
    confirmed_by: str | None = None
    marginal: bool = False
    wrong_size: bool = False
    against: str = "float64"


@dataclass(frozen=True)
class Judgement:
    """What the judge or the screen made of one call."""

    kind: Literal["ok", "wrong", "unspecified", "unaudited"]
    detail: str = ""
    # Set where the result is right only by the standard of a documented lower precision.
    low_precision: Loss | None = None
    # The outputs that can be swapped for correctly rounded ones without making a choice for the operator.
    reference: Outputs = field(default_factory=dict)
    fault: Fault | None = None
    # The GPU was right, and the CPU kernel that served as its reference is the wrong one.
    blames_cpu: bool = False
    miss: Miss | None = None
    # The largest error, over the narrowest bound that the call met or else the widest.
    times_bound: float = 0.0
    # The outputs that mean something.
    compared: tuple[str, ...] = ()
    # The code for `detail`, where the diagnosis acts on it.
    reason: str | None = None

    @property
    def is_marginal(self) -> bool:
        return bool(self.fault and self.fault.marginal)


def fault_at(name: str, failing: torch.Tensor, expected: Any, actual: torch.Tensor, excess: Any = None) -> Fault:
    """Describe the worst failing element. `expected` is a tensor, or words. `excess` is error over bound."""
    score = failing.double() if excess is None else torch.where(failing, excess, torch.zeros_like(excess))
    flat = int(score.flatten().argmax())
    index: list[int] = []
    for size in reversed(failing.shape):
        flat, position = divmod(flat, size)
        index.insert(0, position)
    times = float(score[tuple(index)])
    return Fault(
        output=name,
        wrong_elements=int(failing.sum()),
        elements=failing.numel(),
        index=index,
        expected=expected if isinstance(expected, str) else _number(expected[tuple(index)]),
        actual=_number(actual[tuple(index)]),
        times_bound=times if excess is not None and times < BEYOND_MEASURE else None,
        map=_error_map(failing, excess) if failing.shape == actual.shape else None,
    )


def _error_map(failing: torch.Tensor, excess: torch.Tensor | None) -> dict[str, Any]:
    ratios = failing * BEYOND_MEASURE if excess is None else torch.where(failing, excess, excess.clamp(max=1))
    columns = next((size for size in reversed(failing.shape) if size > 1), 1)
    plane = ratios.double().clamp(max=BEYOND_MEASURE).reshape(1, -1, columns)
    cells = torch.nn.functional.adaptive_max_pool2d(plane, [min(size, _MAP_CELLS) for size in plane.shape[1:]])[0]
    return {"shape": list(failing.shape), "cells": [[brief(cell) for cell in row] for row in cells.tolist()]}


def brief(ratio: float) -> float:
    """Round a ratio to three digits, without bringing one that is over 1 down to 1."""
    rounded = float(f"{min(ratio, BEYOND_MEASURE):.3g}")
    return max(rounded, 1.01) if ratio > 1 else rounded


def _number(element: torch.Tensor) -> str:
    value = element.item()
    digits = 17 if element.dtype in (torch.float64, torch.complex128) else 9
    return f"{value:.{digits}g}" if isinstance(value, (float, complex)) else str(value)
