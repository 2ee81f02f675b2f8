"""The error of a matrix unit that adds 8-bit products in fewer bits than float32 has.

Each term loses up to a last place of the running total. It loses it towards zero, so terms of opposite sign cancel
each other's errors, and a surplus of one sign does not.
"""

from __future__ import annotations

import math
from typing import Any, Callable

import torch
from torch import Tensor

from ...ops.calls import Arguments
from ..call import Call
from ..reference import widened

# Ada and Hopper keep 13 bits after the point, and add 32 terms at a time.
_EPS, _STEP = 2.0**-13, 32
# Unless the call asks for fast accumulation, the total moves to float32 after this many terms.
_SHORT_CHAIN = 128
_MOST_STEPS = 64


def of_a_steady_sum(call: Call, total: Tensor, surplus: Tensor, terms: Tensor) -> Tensor:
    """For a running total that grows evenly to `total`."""
    chain = terms if call.arguments.get("use_fast_accum") else terms.clamp(max=_SHORT_CHAIN)
    return _EPS * total * (2 * chain.sqrt() + surplus * chain / terms / 4)


def of_any_sum(call: Call) -> Tensor:
    """Follow the running total, which may rise far above the result and come down again."""
    wide = widened(call)
    length = wide["self"].shape[-1]
    step = _STEP if length <= _STEP * _MOST_STEPS else _SHORT_CHAIN * math.ceil(length / _SHORT_CHAIN / _MOST_STEPS)
    total = variance = bias = wide["self"].new_zeros(())
    for start in range(0, length, step):
        if start % _SHORT_CHAIN == 0 and not call.arguments.get("use_fast_accum"):
            total = torch.zeros_like(total)
        added, squares, surplus = (_part(call, wide, start, step, f) for f in (torch.clone, torch.square, torch.sign))
        peak = torch.maximum(total.abs(), (total + added).abs()) + squares.abs().sqrt()
        total, variance = total + added, variance + step * peak.square()
        bias = bias + (surplus.abs() - 2 * math.sqrt(step)).clamp(min=0) * peak
    return _EPS * (2 * variance.sqrt() + bias / 2).nan_to_num(0, 0, 0)


def _part(call: Call, wide: Arguments, start: int, length: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """The sum over some of the terms, after `function` is applied to their factors."""
    span = slice(start, start + length)
    part: dict[str, Any] = {"self": function(wide["self"][..., span]), "mat2": function(wide["mat2"][..., span, :])}
    if wide.get("offs") is not None and wide["self"].dim() == wide["mat2"].dim():  # the groups divide the sum
        part["offs"] = (wide["offs"] - start).clamp(0, part["self"].shape[-1])
    assert call.operator.rule.reference is not None
    return call.operator.rule.reference.function(**{**wide, **part, "bias": None})
