"""References for the screen, on the call's own device."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ...ops.calls import Arguments, Outputs
from ...ops.rules.attention import KEPT_OUTPUT
from ...ops.rules.rule import OperatorRule
from ...ops.tensors import HALF_TYPES, is_inexact, tensors_in
from ..call import Call
from ..reference import evaluate

# Elements of a weight to widen at once. On the CPU a larger block is mapped afresh each time, which is slow.
_BLOCK_ON_CPU, _BLOCK_ON_GPU = 1 << 20, 1 << 26
_MOST_DRAWS = 1 << 20


def reference_on_device(call: Call, wide: torch.dtype | None = None) -> tuple[Outputs, Tensor | None]:
    """The call in a wider type, and what its error grows with, if that is not its outputs."""
    arguments, rule = call.arguments, call.operator.rule
    if rule.screen_lookup:
        return {"0": rule.screen_lookup(arguments)}, None
    if wide is None:
        call = replace(call, arguments=with_kept_output(rule, arguments))
    quick = None if wide else rule.screen_reference
    wide = wide or screens_in(call)
    if is_product(call):
        return product_on_device(rule, arguments, wide, call.architecture)
    return evaluate(call, function=quick, floats=wide), None


def screens_in(call: Call) -> torch.dtype:
    """Off the matrix units, 16-bit kernels compute in float32, often with the very code of their float32 twins."""
    floats = _float_types(call) if call.operator.rule.tf32_family else []
    return torch.float32 if floats and all(dtype in HALF_TYPES for dtype in floats) else torch.float64


def with_kept_output(rule: OperatorRule, arguments: Arguments) -> Arguments:
    """The kernel reads the forward result as it was rounded. Doing the same leaves far less to allow for."""
    reads = rule.reads_forward_output and "out" in arguments
    return {**arguments, KEPT_OUTPUT: arguments["out"]} if reads else arguments


def is_product(call: Call) -> bool:
    floats = _float_types(call) if call.operator.rule.factors and not call.operator.written else []
    return bool(floats) and not floats[0].is_complex


def widens_in_blocks(call: Call) -> bool:
    factors = call.operator.rule.factors
    return factors is not None and call.arguments[factors[1]].numel() > _block(call.architecture)


def product_on_device(
    rule: OperatorRule, arguments: Arguments, wide: torch.dtype, architecture: str
) -> tuple[Outputs, Tensor | None]:
    assert rule.factors is not None
    product = _product(arguments[rule.factors[0]], arguments[rule.factors[1]], wide, _block(architecture))
    if "beta" not in arguments:
        return {"0": product}, None
    product = product if arguments["alpha"] == 1 else product * arguments["alpha"]
    return {"0": product.add(arguments["self"], alpha=arguments["beta"]) if arguments["beta"] else product}, product


def _float_types(call: Call) -> list[torch.dtype]:
    return [tensor.dtype for tensor in tensors_in(call.arguments) if is_inexact(tensor.dtype)]


def _block(architecture: str) -> int:
    return _BLOCK_ON_CPU if architecture == "cpu" else _BLOCK_ON_GPU


def _product(left: Tensor, right: Tensor, wide: torch.dtype, block: int) -> Tensor:
    """Through bmm and transposed, so that a fault tied to one entry point or to one tile is not repeated."""
    if left.dim() == 2:
        return _product(left.unsqueeze(0), right.unsqueeze(0), wide, block).squeeze(0)
    left = left.to(wide).mT
    if right.numel() <= block:
        return torch.bmm(right.to(wide).mT, left).mT
    parts = right.split(max(block * right.shape[-1] // right.numel(), 64), -1)
    return torch.cat([torch.bmm(part.to(wide).mT, left) for part in parts], 1).mT


def thinned(call: Call) -> Call:
    """Of many draws from one distribution, the extremes show its range and a sample shows its mean."""
    (name, drawn), *others = call.outputs.items()
    parameters = [value for key, value in call.arguments.items() if key != "self"]
    if (
        not call.operator.rule.can_be_sampled
        or others
        or drawn.numel() <= _MOST_DRAWS
        or drawn.is_complex()
        or list(tensors_in(parameters))
    ):
        return call
    flat = drawn.reshape(-1)
    return replace(
        call, outputs={name: torch.cat([flat[:: len(flat) // _MOST_DRAWS | 1], torch.stack(flat.aminmax())])}
    )
