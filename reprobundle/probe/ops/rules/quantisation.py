"""Fake quantisation: round each value to a grid of integers, and scale it back."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .rule import CallLike, Kind, NoReferenceError, OperatorRule
from .table import declare, defines

_EPS = 2.0**-23
# A kernel multiplies by the rounded inverse of the scale. Within this many ulps of a tie, either side is right.
_TIE_ULPS = 4
# Extra arguments: the scale and the zero point that an observer wrote.
_CHOSEN = "chosen"
# The CPU raises a smaller scale to about this, and a GPU does not.
_SMALL_SCALE = 6.2e-5


class Grid(NamedTuple):
    """`scale` and `zero` broadcast against the values."""

    scale: Tensor
    zero: Tensor
    lowest: int
    highest: int

    def levels(self, values: Tensor) -> Tensor:
        """The nearest integers, before they are clamped."""
        if bool((self.zero == self.zero.round()).all()):  # ties go to even before the zero point is added
            return (values / self.scale).round() + self.zero
        return (values / self.scale + self.zero).round()

    def holds(self, levels: Tensor) -> Tensor:
        return (levels >= self.lowest) & (levels <= self.highest)

    def restored(self, values: Tensor) -> Tensor:
        return (self.levels(values).clamp(self.lowest, self.highest) - self.zero) * self.scale

    def ties(self, values: Tensor) -> Tensor:
        """Where rounding may choose either neighbour."""
        steps = values / self.scale
        distance = ((steps + self.zero) % 1 - 0.5).abs()
        near = distance <= _TIE_ULPS * _EPS * (steps.abs() + self.zero.abs())
        return near & ((steps + self.zero).clamp(self.lowest - 1, self.highest + 1) == steps + self.zero)


def along(values: Tensor, axis: int | None, parameter: Any) -> Tensor:
    """A scale or a zero point, shaped to broadcast."""
    shape = [-1 if axis is not None and dim == axis % values.dim() else 1 for dim in range(values.dim())]
    return torch.as_tensor(parameter, dtype=torch.float64, device=values.device).reshape(shape)


def _grid(arguments: dict[str, Any], learnable: bool = False) -> Grid:
    values, lowest, highest = arguments["self"], arguments["quant_min"], arguments["quant_max"]
    axis = arguments["ch_axis"] if arguments.get("per_row_fake_quant") else arguments.get("axis")
    scale, zero = arguments.get(_CHOSEN) or (arguments["scale"], arguments["zero_point"])
    scale, zero = along(values, axis, scale), along(values, axis, zero)
    if not bool((scale > 0).all()):
        raise NoReferenceError("its scale is not positive")
    return Grid(scale, zero.round().clamp(lowest, highest) if learnable else zero, lowest, highest)


def _is_on(arguments: dict[str, Any], switch: str) -> bool:
    return switch not in arguments or bool(arguments[switch])


@defines(
    "fake_quantize_per_tensor_affine_cachemask",
    "fake_quantize_per_channel_affine_cachemask",
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
)
def fake_quantised(**arguments: Any) -> tuple[Tensor, Tensor]:
    values = arguments["self"]
    if not (_is_on(arguments, "fake_quant_enabled") and _is_on(arguments, "fake_quant_on")):
        return values, torch.ones_like(values, dtype=torch.bool)
    grid = _grid(arguments)
    return grid.restored(values), grid.holds(grid.levels(values))


@defines("_fake_quantize_learnable_per_tensor_affine", "_fake_quantize_learnable_per_channel_affine")
def learnably_quantised(**arguments: Any) -> Tensor:
    return _grid(arguments, learnable=True).restored(arguments["self"])


def _open_elements(grid: Grid, values: Tensor) -> Tensor:
    """One at a tie. Devices also differ on the level of NaN and of what no integer type holds."""
    unbounded = ~((values / grid.scale).abs() < 2.0**31)
    return grid.ties(values).double().masked_fill(unbounded, torch.inf)


def _step_at_ties(learnable: bool, call: CallLike, reference: dict[str, Tensor]) -> dict[str, Tensor]:
    arguments = {**call.arguments, **_chosen(call, {})} if "scale" in call.outputs else call.arguments
    if not (_is_on(arguments, "fake_quant_enabled") and _is_on(arguments, "fake_quant_on")):
        return {}
    grid = _grid(arguments, learnable)
    steps = _open_elements(grid, arguments["self"].double()) * 1.01 / _EPS
    return {"0": steps * grid.scale, "1": steps}


def _per_parameter(arguments: dict[str, Any], terms: Tensor) -> Tensor:
    axis = arguments.get("axis")
    rows = terms.reshape(1, -1) if axis is None else terms.movedim(axis, 0).reshape(terms.shape[axis], -1)
    return rows.sum(1) * arguments["grad_factor"]


@defines("_fake_quantize_learnable_per_tensor_affine_backward", "_fake_quantize_learnable_per_channel_affine_backward")
def learnable_gradients(**arguments: Any) -> tuple[Tensor, ...]:
    """The rounding passes its gradient straight through."""
    grid, values, grad = _grid(arguments, learnable=True), arguments["self"], arguments["grad"]
    given = arguments["zero_point"]
    if "axis" not in arguments and bool((given + 0.5).clamp(grid.lowest, grid.highest).trunc() != grid.zero):
        raise NoReferenceError("its forward and backward passes round this zero point differently")
    inside = grid.holds(grid.levels(values))
    by_scale = (grid.restored(values) - values * inside) / grid.scale
    by_zero = -grid.scale * ~inside
    return grad * inside, _per_parameter(arguments, grad * by_scale), _per_parameter(arguments, grad * by_zero)


def _gradients_at_ties(call: CallLike, reference: dict[str, Tensor]) -> dict[str, Tensor]:
    arguments = call.arguments
    grid, values, grad = _grid(arguments, learnable=True), arguments["self"].double(), arguments["grad"].double().abs()
    tied = grad * _open_elements(grid, values) * 1.01 / _EPS
    # The terms of a sum may be stored in the values' dtype, and each is the difference of two levels.
    ulps = 16 + torch.finfo(call.narrowest).eps / _EPS
    levels = (grid.restored(values) / grid.scale).abs() + 1
    at_edge = ~(grid.holds(grid.levels(values) - 1) & grid.holds(grid.levels(values) + 1))
    by_scale = ulps * grad * levels + tied * torch.where(at_edge, levels, torch.ones_like(levels))
    by_zero = (ulps * grad + tied) * at_edge * grid.scale
    sums = (_per_parameter(arguments, each).abs() for each in (by_scale, by_zero))
    return {"0": tied * at_edge, **{name: each.reshape(call.outputs[name].shape) for name, each in zip("12", sums)}}


def _chosen(call: CallLike, wide: dict[str, Any]) -> dict[str, Any]:
    """The values are judged on the grid that the call chose, since one level more in its zero point moves them all."""
    return {_CHOSEN: (call.outputs["scale"].double(), call.outputs["zero_point"].double())}


def _grid_for_range(low: Tensor, high: Tensor, arguments: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """The scale and the unrounded zero point of the grid that covers the range, and zero."""
    lowest, highest = arguments["quant_min"], arguments["quant_max"]
    symmetric, half = (low < 0) & (high > 0) & arguments["symmetric_quant"], (highest - lowest) // 2
    low, high = low.clamp(max=0), high.clamp(min=0)
    mirrored = torch.maximum(-low / (half + 1), high / max(half, 1)) * (2 * half + 1)
    scale = torch.where(symmetric, mirrored, high - low) / (highest - lowest)
    return scale, (lowest - low / scale).masked_fill(symmetric, (lowest + highest) / 2)


@defines("_fused_moving_avg_obs_fq_helper")
def observed_and_quantised(**arguments: Any) -> tuple[Tensor, Tensor]:
    values, low, high = arguments["self"], arguments["running_min"], arguments["running_max"]
    by_row = values.movedim(arguments["ch_axis"], 0) if arguments["per_row_fake_quant"] else values[None]
    rows = by_row.reshape(len(by_row), -1)
    chosen_scale, chosen_zero = arguments[_CHOSEN]
    for running, start, seen in ((low, torch.inf, rows.amin(1)), (high, -torch.inf, rows.amax(1))):
        if not running.numel():
            running.resize_(len(rows)).fill_(start)
        if _is_on(arguments, "observer_on"):
            seen = seen.reshape(running.shape)
            running.copy_(torch.where(running.isinf(), seen, running + arguments["averaging_const"] * (seen - running)))
    scale, zero = (each.reshape(chosen_scale.shape) for each in _grid_for_range(low, high, arguments))
    is_defined = (scale > _SMALL_SCALE) & scale.isfinite() & _is_on(arguments, "fake_quant_on")
    is_nearest = (chosen_zero - zero).abs() <= 0.5 + 64 * _EPS * (arguments["quant_max"] - arguments["quant_min"])
    arguments["scale"].resize_(scale.shape).copy_(torch.where(is_defined, scale, chosen_scale))
    arguments["zero_point"].resize_(zero.shape).copy_(torch.where(is_defined & ~is_nearest, zero.round(), chosen_zero))
    return fake_quantised(**arguments)


def _observer_error(call: CallLike, reference: dict[str, Tensor]) -> dict[str, Tensor]:
    """A moving average cancels, so its error goes with what it mixes."""
    mixed = [call.arguments[name].double().abs().nan_to_num(0, 0) for name in ("self", "running_min", "running_max")]
    error = 4 * torch.finfo(call.narrowest).eps / _EPS * max(each.max() for each in mixed if each.numel())
    levels = max((call.arguments["quant_max"] - call.arguments["quant_min"]) // 2, 1)
    statistics = {"running_min": error, "running_max": error, "scale": error / levels}
    return {**_step_at_ties(False, call, reference), **statistics}


declare(
    """
    fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask
    _fake_quantize_per_tensor_affine_cachemask_tensor_qparams
    """,
    OperatorRule(has_steps=True, inner_error=functools.partial(_step_at_ties, False)),
)
declare(
    "_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine",
    OperatorRule(has_steps=True, inner_error=functools.partial(_step_at_ties, True)),
)
declare(
    "_fake_quantize_learnable_per_tensor_affine_backward _fake_quantize_learnable_per_channel_affine_backward",
    OperatorRule(has_steps=True, inner_error=_gradients_at_ties),
)
declare(
    "aten._fused_moving_avg_obs_fq_helper.default",
    OperatorRule(has_steps=True, reference_arguments=_chosen, inner_error=_observer_error),
)
declare(
    """
    aten.quantize_per_tensor.default aten.quantize_per_tensor.tensor_qparams aten.quantize_per_channel.default
    aten.quantize_per_tensor_dynamic.default aten.dequantize.self aten.int_repr.default
    """,
    OperatorRule(Kind.CUSTOM, converts_quantised=True),
)
