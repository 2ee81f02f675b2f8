"""Normalisation layers, in their native, cuDNN and MIOpen forms."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .rule import CallLike, OperatorRule
from .table import declare, defines

# An extra argument: the share of each channel's squared mean by which its variance is to be off.
VARIANCE_ERROR = "variance_error"
# A dispatch mode sees only their parts, so they are wrapped where the script calls them.
MUTATING_COMPOSITES = ("batch_norm", "instance_norm")

declare(" ".join(MUTATING_COMPOSITES), OperatorRule(is_mutating_composite=True))
declare("*_norm*", OperatorRule(keeps_statistics=True), unless="*backward*")
declare("*norm_backward*", OperatorRule(sums_parameter_gradients=True))
declare("*batch_norm*", OperatorRule(split="channels"))
# The composite's running variance comes from MIOpen's kernel too.
declare("batch_norm miopen_batch_norm miopen_batch_norm_backward", OperatorRule(one_pass_variance=True))
declare(
    """
    _batch_norm_impl_index _batch_norm_impl_index_backward _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional _fused_rms_norm _fused_rms_norm_backward _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _weight_norm
    _weight_norm_differentiable_backward _weight_norm_interface _weight_norm_interface_backward batch_norm
    batch_norm_backward batch_norm_backward_elemt batch_norm_backward_reduce batch_norm_elemt batch_norm_gather_stats
    batch_norm_gather_stats_with_counts batch_norm_stats batch_norm_update_stats cudnn_batch_norm
    cudnn_batch_norm_backward group_norm instance_norm layer_norm miopen_batch_norm miopen_batch_norm_backward
    native_batch_norm native_batch_norm_backward native_group_norm native_group_norm_backward native_layer_norm
    native_layer_norm_backward rms_norm
    """,
    OperatorRule(squares_inputs=True),
)


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(1, -1, *[1] * (like.dim() - 2))


def _statistics(values: Tensor, error: float | None) -> tuple[Tensor, Tensor, list[int]]:
    others = [0, *range(2, values.dim())]
    mean = values.mean(others)
    variance = (values - _per_channel(mean, values)).square().mean(others)
    return mean, (variance + error * mean.square()).clamp(min=0) if error else variance, others


@defines(
    "_batch_norm_with_update",
    "_native_batch_norm_legit",
    "batch_norm",
    "cudnn_batch_norm",
    "miopen_batch_norm",
    "native_batch_norm",
)
def batch_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool = True, **rest: Any) -> Any:
    running_mean, running_var = rest.get("running_mean"), rest.get("running_var")
    mean, variance = running_mean, running_var
    if training:
        mean, variance, _ = _statistics(input, rest.get(VARIANCE_ERROR))
        momentum = rest["momentum" if "momentum" in rest else "exponential_average_factor"]
        count = input.numel() // input.shape[1]
        for running, current in ((running_mean, mean), (running_var, variance * count / (count - 1))):
            if running is not None and running.numel():
                running.copy_(running * (1 - momentum) + current * momentum)
    assert mean is not None and variance is not None
    inverse_std = (variance + rest.get("eps", rest.get("epsilon"))).rsqrt()
    scale = inverse_std if weight is None else inverse_std * weight
    # Kernels fold the mean into the shift, and this order of operations has their rounding error.
    output = input * _per_channel(scale, input) - _per_channel(mean * scale, input)
    output = output if bias is None else output + _per_channel(bias, input)
    return (output, mean, inverse_std) if training else (output,)


@defines("cudnn_batch_norm_backward", "miopen_batch_norm_backward")
def batch_norm_backward(input: Tensor, grad_output: Tensor, weight: Tensor, epsilon: float, **rest: Any) -> Any:
    mean, variance, others = _statistics(input, rest.get(VARIANCE_ERROR))
    inverse_std = (variance + epsilon).rsqrt()
    normalised = (input - _per_channel(mean, input)) * _per_channel(inverse_std, input)
    grad_bias, grad_weight = grad_output.sum(others), (grad_output * normalised).sum(others)
    count = input.numel() // input.shape[1]
    centred = grad_output - (_per_channel(grad_bias, input) + normalised * _per_channel(grad_weight, input)) / count
    return centred * _per_channel(weight * inverse_std, input), grad_weight, grad_bias


# SyncBatchNorm is made of the next five, which only a GPU has.
@defines("batch_norm_stats")
def own_statistics(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    mean, variance, _ = _statistics(input, None)
    return mean, (variance + eps).rsqrt()


@defines("batch_norm_gather_stats_with_counts")
def joined_statistics(mean: Tensor, invstd: Tensor, counts: Tensor, momentum: float, eps: float, **rest: Any) -> Any:
    """Each row of `mean` and `invstd` is one rank's."""
    present = counts > 0
    mean, invstd, total = mean[present], invstd[present], counts.sum()
    shares = counts[present, None] / total
    joined = (mean * shares).sum(0)
    variance = ((invstd**-2 - eps + (mean - joined).square()) * shares).sum(0)
    for name, current in (("running_mean", joined), ("running_var", variance * total / (total - 1))):
        if rest[name] is not None:
            rest[name].copy_(rest[name] * (1 - momentum) + current * momentum)
    return joined, (variance + eps).rsqrt()


@defines("batch_norm_elemt")
def normalised_by(input: Tensor, weight: Any, bias: Any, mean: Tensor, invstd: Tensor, eps: float) -> Tensor:
    output = (input - _per_channel(mean, input)) * _per_channel(invstd if weight is None else invstd * weight, input)
    return output if bias is None else output + _per_channel(bias, input)


@defines("batch_norm_backward_reduce")
def gradient_sums(grad_out: Tensor, input: Tensor, mean: Tensor, invstd: Tensor, **wanted: Any) -> Any:
    others = [0, *range(2, input.dim())]
    plain, centred = grad_out.sum(others), (grad_out * (input - _per_channel(mean, input))).sum(others)
    sums = (plain, "input_g"), (centred, "input_g"), (centred * invstd, "weight_g"), (plain, "bias_g")
    return tuple(each if wanted[switch] else None for each, switch in sums)


@defines("batch_norm_backward_elemt")
def gradient_from_sums(grad_out: Tensor, input: Tensor, mean: Tensor, invstd: Tensor, weight: Any, **sums: Any) -> Any:
    count = sums["count"].sum()
    slope = _per_channel(sums["sum_dy_xmu"] / count * invstd.square(), input)
    centred = grad_out - _per_channel(sums["sum_dy"] / count, input) - (input - _per_channel(mean, input)) * slope
    return centred * _per_channel(invstd if weight is None else invstd * weight, input)


def _native_batch_norm(*arguments: Any) -> tuple[Tensor, ...]:
    training = arguments[5]
    return torch.native_batch_norm(*arguments)[: 3 if training else 1]


def _native_batch_norm_backward(input: Tensor, grad: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    epsilon = rest[4]
    variance, mean = torch.var_mean(input, [0, *range(2, input.dim())], unbiased=False)
    return torch.ops.aten.native_batch_norm_backward.default(
        grad, input, weight, None, None, mean, (variance + epsilon).rsqrt(), True, epsilon, [True] * 3
    )


# PyTorch's own kernels share nothing with these libraries', and take a fraction of the written definitions' time.
declare("cudnn_batch_norm miopen_batch_norm", OperatorRule(screen_reference=_native_batch_norm))
declare(
    "cudnn_batch_norm_backward miopen_batch_norm_backward", OperatorRule(screen_reference=_native_batch_norm_backward)
)


def _default_eps(call: CallLike, wide: dict[str, Any]) -> dict[str, Any]:
    """The default is that of the type that the kernel computes in, so widening the call must not change it."""
    if wide.get("eps", 0) is not None:
        return {}
    return {"eps": torch.finfo(torch.float64 if call.narrowest == torch.float64 else torch.float32).eps}


declare("*rms_norm*", OperatorRule(reference_arguments=_default_eps))


@defines("_fused_rms_norm")
def rms_norm(input: Tensor, normalized_shape: list[int], weight: Tensor | None, eps: float) -> tuple[Tensor]:
    output = input * (input.square().mean(list(range(-len(normalized_shape), 0)), keepdim=True) + eps).rsqrt()
    return (output if weight is None else output * weight,)


@defines("_fused_rms_norm_backward")
def rms_norm_backward(
    grad_out: Tensor, input: Tensor, normalized_shape: list[int], rstd: Tensor, weight: Tensor | None, **_: Any
) -> tuple[Tensor, Tensor]:
    width = torch.Size(normalized_shape).numel()
    rstd, grad = rstd.reshape(-1, 1), grad_out.reshape(-1, width)
    normalised = input.reshape(-1, width) * rstd
    scaled = grad if weight is None else grad * weight.flatten()
    grad_input = rstd * (scaled - normalised * (scaled * normalised).mean(-1, keepdim=True))
    return grad_input.reshape(input.shape), (grad * normalised).sum(0).reshape(normalized_shape)
