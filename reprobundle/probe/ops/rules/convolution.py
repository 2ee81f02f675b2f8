"""Convolutions, including those that go by their vendors' names."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .rule import Kind, OperatorRule
from .table import declare, stands_for

aten = torch.ops.aten

declare("*convolution* *conv_*", OperatorRule(tf32_family="conv"))
declare("*convolution* conv_tbc", OperatorRule(Kind.PRODUCTS), unless="*relu*")
declare("convolution_backward", OperatorRule(added_by_image="1", forward_arguments=lambda grad: {"bias": None}))


def _backward_by_products(grad: Tensor, input: Tensor, weight: Tensor, *settings: Any) -> Any:
    """PyTorch's own kernel shares nothing with cuDNN, whose float64 ones take many times as long."""
    _, stride, padding, dilation, transposed, _, groups, wanted = settings
    is_ordinary = weight.dim() == 4 and not transposed and groups == 1 and set(dilation) == {1}
    if not (is_ordinary and input.is_cuda and input.dtype == torch.float64 and weight[0, 0].numel() > 1):
        return aten.convolution_backward.default(grad, input, weight, *settings)
    stride, padding = ([each[0], each[-1]] for each in (stride, padding))
    return aten._slow_conv2d_backward.output_mask(grad, input, weight, weight.shape[2:], stride, padding, wanted)


declare("aten.convolution_backward.default", OperatorRule(screen_reference=_backward_by_products))


@stands_for(
    "cudnn_convolution",
    "cudnn_convolution_transpose",
    "miopen_convolution",
    "miopen_convolution_transpose",
    "miopen_depthwise_convolution",
    "mkldnn_convolution",
)
def convolution(
    self: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int, **rest: Any
) -> Any:
    extra = rest.get("output_padding")
    transposed = extra is not None
    return aten.convolution(self, weight, rest.get("bias"), stride, padding, dilation, transposed, extra or [0], groups)


@stands_for(
    "cudnn_convolution_relu", "cudnn_convolution_add_relu", "miopen_convolution_relu", "miopen_convolution_add_relu"
)
def convolution_relu(z: Tensor | None = None, alpha: float | None = None, **arguments: Any) -> Tensor:
    output = convolution(**arguments)
    return (output if z is None else output + (1 if alpha is None else alpha) * z).relu()
