"""Audit the operators that make and read quantised tensors, each as the call on plain tensors that it amounts to."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..audit.call import Call
from ..ops.calls import Arguments
from ..ops.operators import Operator, describe
from ..ops.rules.quantisation import along

_aten = torch.ops.aten
_INTEGERS = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}


def as_plain_call(operator: Operator, arguments: Arguments, returned: Tensor) -> Call | None:
    """On CPU copies. None for a dtype that packs several values in a byte."""
    source = arguments["self"].detach().cpu()
    if operator.name == "dequantize" and not source.is_quantized:
        return Call(describe(_aten.clone.default), {"self": source, "memory_format": None}, {"0": returned.cpu()})
    quantised = source if source.is_quantized else returned.cpu()
    if quantised.dtype not in _INTEGERS:
        return None
    levels = quantised.int_repr()
    if operator.name == "int_repr":
        return Call(describe(_aten.clone.default), {"self": levels, "memory_format": None}, {"0": returned.cpu()})
    scale, zero, axis = _parameters(quantised)
    steps = levels.double() - along(levels, axis, zero)
    if operator.name == "dequantize":
        factors = {"self": steps.float(), "other": along(levels, axis, scale).float()}
        return Call(describe(_aten.mul.Tensor), factors, {"0": returned.cpu()})
    limits = torch.iinfo(_INTEGERS[quantised.dtype])
    grid = {"scale": scale, "zero_point": zero, "axis": axis, "quant_min": limits.min, "quant_max": limits.max}
    restored = (steps * along(levels, axis, scale)).float()
    fake = describe(_aten.fake_quantize_per_channel_affine_cachemask.default)
    return Call(fake, {"self": source, **grid}, {"0": restored})


def _parameters(quantised: Tensor) -> tuple[Tensor, Tensor, Any]:
    if quantised.qscheme() == torch.per_tensor_affine:
        return torch.tensor(quantised.q_scale(), dtype=torch.float64), torch.tensor(quantised.q_zero_point()), None
    return quantised.q_per_channel_scales(), quantised.q_per_channel_zero_points(), quantised.q_per_channel_axis()


def with_reference(returned: Tensor, values: Tensor) -> Tensor:
    """What the call would have returned, had its plain form given these values."""
    if not returned.is_quantized:
        return values.to(returned.device, returned.dtype)
    scale, zero, axis = _parameters(returned.cpu())
    levels = (values / along(values, axis, scale) + along(values, axis, zero)).round()
    levels = levels.to(returned.device, _INTEGERS[returned.dtype])
    if axis is None:
        return torch._make_per_tensor_quantized_tensor(levels, float(scale), int(zero))
    return torch._make_per_channel_quantized_tensor(levels, scale.to(levels.device), zero.to(levels.device), axis)
