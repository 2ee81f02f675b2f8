"""Every fused attention backend, forward and backward."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .rule import NoReferenceError, OperatorRule
from .table import declare, defines

_BACKENDS = ("flash_attention_for_cpu", "efficient_attention", "cudnn_attention", "fused_attention_overrideable")
# An extra argument: the forward result that the backward pass is to take as given.
KEPT_OUTPUT = "kept_output"

declare("*attention*", OperatorRule(is_attention=True, tf32_family="matmul"))
declare("*transformer*", OperatorRule(tf32_family="matmul"))
declare("_scaled_dot_product*", OperatorRule(reads_forward_output=True, split="sequences"))


def mask_of(arguments: dict[str, Any]) -> Tensor | None:
    """The additive mask, with causality folded in."""
    query, key = arguments["query"], arguments["key"]
    mask = arguments.get("attn_bias", arguments.get("attn_mask"))
    if mask is not None and mask.dtype == torch.bool:
        mask = query.new_zeros(mask.shape).masked_fill(~mask, -torch.inf)
    if arguments.get("is_causal"):
        future = query.new_full((query.shape[-2], key.shape[-2]), -torch.inf).triu(1)
        mask = future if mask is None else mask + future
    return mask


def _scale(arguments: dict[str, Any]) -> float:
    return arguments["query"].shape[-1] ** -0.5 if arguments.get("scale") is None else arguments["scale"]


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    repeats = query.shape[1] // shared.shape[1]
    return shared if repeats == 1 else shared.repeat_interleave(repeats, dim=1)


def largest_score(arguments: dict[str, Any]) -> float:
    """The largest score, as it would be if none of its terms cancelled."""
    query, key = (arguments[name].double().abs().nan_to_num(0, 0) for name in ("query", "key"))
    return float((query @ _for_each_head(key, query).mT).max()) * abs(_scale(arguments))


def _weights(arguments: dict[str, Any]) -> Tensor:
    query, mask = arguments["query"], mask_of(arguments)
    scores = query @ _for_each_head(arguments["key"], query).mT * _scale(arguments)
    if mask is None:
        return scores.softmax(-1)
    scores = scores + mask
    return scores.softmax(-1).masked_fill((scores == -torch.inf).all(-1, keepdim=True), 0)


@defines(*(f"_scaled_dot_product_{backend}" for backend in _BACKENDS))
def forward(**arguments: Any) -> tuple[Tensor]:
    # The log-sum-exp output has a different shape and base in each backend. A wrong one shows in the backward pass.
    return (_weights(arguments) @ _for_each_head(arguments["value"], arguments["query"]),)


@defines(*(f"_scaled_dot_product_{backend}_backward" for backend in _BACKENDS))
def backward(**arguments: Any) -> tuple[Tensor, ...]:
    query, key, value = arguments["query"], arguments["key"], arguments["value"]
    grad = arguments.get("grad_out", arguments.get("grad_out_"))
    weights = _weights(arguments)
    output = arguments[KEPT_OUTPUT] if KEPT_OUTPUT in arguments else weights @ _for_each_head(value, query)
    grad_scores = weights * (grad @ _for_each_head(value, query).mT - (grad * output).sum(-1, keepdim=True))

    def over_groups(per_head: Tensor, shared: Tensor) -> Tensor:
        return per_head.unflatten(1, (shared.shape[1], -1)).sum(2)

    return (
        grad_scores @ _for_each_head(key, query) * _scale(arguments),
        over_groups(grad_scores.mT @ query * _scale(arguments), key),
        over_groups(weights.mT @ grad, value),
        grad_scores,
    )


def _square_if_causal(arguments: dict[str, Any]) -> dict[str, Any]:
    if arguments["is_causal"] and arguments["query"].shape[-2] != arguments["key"].shape[-2]:
        raise NoReferenceError("builds differ on where a causal mask that is not square begins")
    return arguments


@defines("_scaled_dot_product_flash_attention")
def flash_forward(**arguments: Any) -> tuple[Tensor]:
    return forward(**_square_if_causal(arguments))


@defines("_scaled_dot_product_flash_attention_backward")
def flash_backward(**arguments: Any) -> tuple[Tensor, ...]:
    return backward(**_square_if_causal(arguments))
