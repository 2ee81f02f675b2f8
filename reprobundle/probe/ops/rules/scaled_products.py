"""Matrix products of 8-bit and 4-bit numbers, and products in groups.

Each factor is first multiplied by its scales. What is left is a plain sum of products, with the bound of one.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .packing import blocks_in, four_bit_floats, four_bit_integers, in_tiles, unswizzled
from .rule import PACKED_FLOATS, CallLike, Kind, NoReferenceError, OperatorRule, Reading
from .table import declare, defines

# The members of torch.nn.functional.ScalingType, in order.
_BY_TENSOR, _BY_ROW, _BY_16, _BY_32, _BY_128, _BY_SQUARE = range(6)
_BLOCK_LENGTHS = {_BY_16: 16, _BY_32: 32, _BY_128: 128}
# An extra argument: the call's own result, for the part that it need not write.
_UNWRITTEN = "unwritten"


def _as_rows(call: CallLike, wide: dict[str, Any], name: str) -> Tensor:
    """A factor with the summed dimension last."""
    rows = wide[name] if name == "self" else wide[name].mT
    return four_bit_floats(rows, torch.float64) if call.arguments[name].dtype in PACKED_FLOATS else rows


def _stretched(grid: Tensor, height: int, length: int, like: Tensor) -> Tensor:
    """From one scale for each block to one for each element."""
    return grid.repeat_interleave(height, 0)[: len(like)].repeat_interleave(length, 1)[:, : like.shape[1]]


def _scaled_by_recipe(rows: Tensor, scales: Tensor, recipe: int, swizzled: bool) -> Tensor:
    if recipe in (_BY_TENSOR, _BY_ROW):
        return rows * scales.reshape(-1, 1)
    if recipe == _BY_SQUARE:
        return rows * _stretched(scales.mT, 128, 128, rows)
    if recipe not in _BLOCK_LENGTHS:
        raise NoReferenceError("its scales follow an unknown recipe")
    shape = len(rows), blocks_in(rows.shape[1], _BLOCK_LENGTHS[recipe])
    grid = unswizzled(scales, *shape) if swizzled else scales.reshape(shape)
    return rows * _stretched(grid, 1, _BLOCK_LENGTHS[recipe], rows)


def _scaled_by_shape(call: CallLike, wide: dict[str, Any], name: str, scale_name: str) -> Tensor:
    """The older operator tells the recipe from the dtype and the shape of the scales."""
    rows, scales, stored = _as_rows(call, wide, name), wide[scale_name], call.arguments[scale_name].dtype
    if stored != torch.float32 and stored != torch.float64:
        if not call.architecture.startswith("sm_"):
            raise NoReferenceError("the layout of its scales depends on the release of the library")
        return _scaled_by_recipe(rows, scales, _BY_16 if stored == torch.float8_e4m3fn else _BY_32, swizzled=True)
    if scales.dim() < 2 or scales.numel() == 1:
        return rows * scales.reshape(-1, 1)
    grid = scales if name == "self" else scales.mT
    height, length = 1 if len(grid) == len(rows) else 128, rows.shape[1] if grid.shape[1] == 1 else 128
    return rows * _stretched(grid, height, length, rows)


def _result_scale(call: CallLike) -> Tensor | None:
    """It applies only to an 8-bit result."""
    is_narrow = any(output.element_size() == 1 for output in call.outputs.values())
    return call.arguments.get("scale_result") if is_narrow else None


def _scaled_factors(call: CallLike, wide: dict[str, Any]) -> dict[str, Any]:
    left, right = _scaled_by_shape(call, wide, "self", "scale_a"), _scaled_by_shape(call, wide, "mat2", "scale_b")
    divisor = 1 if _result_scale(call) is None else wide["scale_result"].reshape(())
    return {"self": left / divisor, "mat2": right.mT, "bias": None if wide["bias"] is None else wide["bias"] / divisor}


def _result_multiplied(call: CallLike) -> Reading | None:
    """The CPU divides by it and cuBLAS multiplies. To leave it out is wrong by both."""
    scale = _result_scale(call)
    what = "whether scale_result multiplies or divides"
    return None if scale is None else Reading(what, {"scale_result": scale.double().reciprocal()})


def _check_contraction(wide: dict[str, Any]) -> None:
    dims = wide.get("contraction_dim")
    if dims and (
        dims[0] % wide["self"].dim() - wide["self"].dim(),
        dims[1] % wide["mat2"].dim() - wide["mat2"].dim(),
    ) != (-1, -2):
        raise NoReferenceError("it sums over other dimensions than a matrix product does")


def _factors_by_recipe(call: CallLike, wide: dict[str, Any]) -> dict[str, Any]:
    _check_contraction(wide)
    factors = []
    for name, side in (("self", "a"), ("mat2", "b")):
        rows, swizzles = _as_rows(call, wide, name), wide[f"swizzle_{side}"]
        for level, (scales, recipe) in enumerate(zip(wide[f"scale_{side}"], wide[f"recipe_{side}"])):
            swizzle = swizzles[level] if level < len(swizzles) else 0
            if swizzle > 1 or (swizzle and call.architecture.startswith("gfx")):
                raise NoReferenceError("the layout of its scales depends on the release of the library")
            rows = _scaled_by_recipe(rows, scales, recipe, bool(swizzle))
        factors.append(rows)
    return {"self": factors[0], "mat2": factors[1].mT}


def _eight_bit_weights(call: CallLike, wide: dict[str, Any]) -> dict[str, Any]:
    return {"mat2": (wide["mat2"] * wide["scales"].reshape(-1, 1)).to(wide["self"].dtype).mT}


def _four_bit_weights(call: CallLike, wide: dict[str, Any]) -> dict[str, Any]:
    scales, zeros = wide["qScaleAndZeros"].repeat_interleave(wide["qGroupSize"], 0).unbind(-1)
    return {"mat2": (four_bit_integers(wide["mat2"], call.architecture).mT - 8) * scales + zeros}


@defines("_scaled_mm", "_scaled_mm_v2", "_weight_int8pack_mm", "_weight_int4pack_mm")
def product_of_scaled_factors(self: Tensor, mat2: Tensor, bias: Tensor | None = None, **_: Any) -> Tensor:
    return self @ mat2 if bias is None else self @ mat2 + bias.reshape(-1)


_PRODUCT = OperatorRule(Kind.PRODUCTS, fills_out=True)
_EIGHT_BIT = replace(_PRODUCT, truncates_terms=True)

declare("_scaled_mm", replace(_EIGHT_BIT, reference_arguments=_scaled_factors, other_reading=_result_multiplied))
declare("_scaled_mm_v2", replace(_EIGHT_BIT, reference_arguments=_factors_by_recipe))
declare("_weight_int8pack_mm", replace(_PRODUCT, reference_arguments=_eight_bit_weights))
declare("_weight_int4pack_mm", replace(_PRODUCT, reference_arguments=_four_bit_weights))


@defines("aten._convert_weight_to_int4pack.default")
def packed_weights(self: Tensor, architecture: str, **sizes: int) -> Tensor:
    return in_tiles(self, sizes["innerKTiles"], architecture)


declare(
    "aten._convert_weight_to_int4pack.default",
    OperatorRule(Kind.EXACT, reference_arguments=lambda call, wide: {"architecture": call.architecture}),
)


@defines("_int_mm")
def integer_product(self: Tensor, mat2: Tensor, **_: Any) -> Tensor:
    """float64 holds every such sum exactly."""
    return (self.double() @ mat2.double()).long().int()


declare("_int_mm", OperatorRule(fills_out=True))


def _group_sizes(offs: Tensor) -> list[int]:
    return offs.diff(prepend=offs.new_zeros(1)).tolist()


def _with_unwritten(call: CallLike, wide: dict[str, Any]) -> dict[str, Any]:
    return {_UNWRITTEN: call.outputs["0"].to(wide["self"].dtype)}


def _scaled_groups(call: CallLike, wide: dict[str, Any]) -> dict[str, Any]:
    _check_contraction(wide)
    factors = []
    for name, side in (("self", "a"), ("mat2", "b")):
        rows, scales = _as_rows(call, wide, name), wide[f"scale_{side}"]
        by_row = list(wide.get(f"recipe_{side}", [_BY_ROW])) == [_BY_ROW]
        stored = call.arguments[f"scale_{side}"]
        scales, stored = (scales[0], stored[0]) if isinstance(scales, (list, tuple)) else (scales, stored)
        if not by_row or stored.element_size() == 1:
            raise NoReferenceError("its groups are scaled by blocks")
        if wide["self"].dim() == wide["mat2"].dim() == 2:  # the groups divide the sum, and each has its own scales
            sizes = _group_sizes(wide["offs"])
            parts = zip(rows[:, : sum(sizes)].split(sizes, 1), scales.reshape(len(sizes), -1, 1))
            factors.append(torch.cat([part * scale for part, scale in parts], 1))
        else:
            factors.append(rows * scales.reshape(*rows.shape[:-1], 1))
    return {"self": factors[0], "mat2": factors[1].mT, **_with_unwritten(call, wide)}


@defines("_grouped_mm", "_scaled_grouped_mm", "_scaled_grouped_mm_v2")
def grouped_product(self: Tensor, mat2: Tensor, offs: Tensor | None, bias: Tensor | None, **more: Any) -> Tensor:
    """`offs` ends each group, along whichever dimension the two-dimensional operands give."""
    if bias is not None:
        raise NoReferenceError("it adds a bias to its groups")
    if offs is None:
        return self @ mat2
    sizes = _group_sizes(offs)
    used = sum(sizes)
    if self.dim() == mat2.dim() == 2:
        return torch.stack([a @ b for a, b in zip(self[:, :used].split(sizes, 1), mat2[:used].split(sizes))])
    if self.dim() == 2:
        written = [rows @ matrix for rows, matrix in zip(self[:used].split(sizes), mat2)]
        return torch.cat([*written, more[_UNWRITTEN][used:]])
    written = [matrix @ columns for matrix, columns in zip(self, mat2[:, :used].split(sizes, 1))]
    return torch.cat([*written, more[_UNWRITTEN][:, used:]], 1)


declare("_grouped_mm", OperatorRule(Kind.PRODUCTS, tf32_family="matmul", reference_arguments=_with_unwritten))
declare("_scaled_grouped_mm _scaled_grouped_mm_v2", replace(_EIGHT_BIT, reference_arguments=_scaled_groups))
