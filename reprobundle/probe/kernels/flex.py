"""flex_attention and its backward pass, written out, as calls that the judge can take."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Iterator

import torch
from torch import Tensor

from ..ops.calls import Arguments
from ..ops.operators import Operator, describe
from ..ops.rules.rule import CallLike, Kind, NoReferenceError, OperatorRule, Reading, Reference

_FORWARD = "query key value score_mod block_mask scale options score_buffers mask_buffers"
_BACKWARD = (
    "query key value out logsumexp grad_out grad_logsumexp score_mod joint block_mask scale options score_buffers"
    " mask_buffers"
)
ARGUMENT_NAMES = {"flex_attention": _FORWARD.split(), "flex_attention_backward": _BACKWARD.split()}
# Scores to hold at once, and the most that one head may have.
_SCORES_AT_ONCE, _MOST_SCORES = 1 << 22, 1 << 26
_IGNORES_BLOCKS = "ignores_blocks"


def operator_for(name: str) -> Operator:
    is_backward = name != "flex_attention"
    rule = OperatorRule(
        is_attention=True,
        is_backward=is_backward,
        tf32_family="matmul",
        states_dtypes=True,
        masks_with_infinity=True,
        reference=Reference(_backward if is_backward else _forward, is_definition=True),
        other_reading=_by_mask_mod_alone,
    )
    template = describe(torch.ops.aten.bmm.default)
    return replace(template, overload=None, full_name=f"higher_order.{name}", name=name, kind=Kind.GENERAL, rule=rule)


def _by_mask_mod_alone(call: CallLike) -> Reading:
    """Eager mode reads only mask_mod, and the compiled kernel skips and keeps whole blocks as it is told."""
    return Reading("a block mask that disagrees with its mask_mod", {_IGNORES_BLOCKS: True})


def _forward(**arguments: Any) -> tuple[Tensor, ...]:
    parts = zip(*(_attend(arguments, batch, head) for batch, head in _heads(arguments)))
    return tuple(torch.cat(each).unflatten(0, arguments["query"].shape[:2]) for each in parts)


def _backward(**arguments: Any) -> tuple[Any, ...]:
    buffers = arguments["score_buffers"]
    is_learned = [isinstance(each, Tensor) and each.is_floating_point() for each in buffers]
    leaves = [arguments["query"], arguments["key"], arguments["value"]]
    leaves += [buffer for buffer, learned in zip(buffers, is_learned) if learned]
    totals = [torch.zeros_like(leaf.requires_grad_()) for leaf in leaves]
    # The device's own autograd thread is waiting for this.
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        for batch, head in _heads(arguments):
            pairs = zip(_attend(arguments, batch, head), (arguments["grad_out"], arguments["grad_logsumexp"]))
            outputs, grads = zip(*((output, grad[batch, head]) for output, grad in pairs if grad is not None))
            found = torch.autograd.grad(outputs, leaves, grads, allow_unused=True)
            totals = [total if each is None else total + each for total, each in zip(totals, found)]
    if not all(bool(total.isfinite().all()) for total in totals):
        raise NoReferenceError("its gradients are not finite")
    learned = iter(totals[3:])
    return (*totals[:3], [next(learned) if each else None for each in is_learned])


def _heads(arguments: Arguments) -> Iterator[tuple[Tensor, Tensor]]:
    """The batch and the head of each attention, a few at a time."""
    batches, heads, length = arguments["query"].shape[:3]
    scores = length * arguments["key"].shape[2]
    if not 0 < scores <= _MOST_SCORES:
        raise NoReferenceError("its sequences are too long to write out")
    for part in _counting(batches * heads, arguments["query"]).split(max(_SCORES_AT_ONCE // scores, 1)):
        yield part // heads, part % heads


def _counting(count: int, like: Tensor) -> Tensor:
    return like.new_ones(count, dtype=torch.int64).cumsum(0) - 1


def _attend(arguments: Arguments, batch: Tensor, head: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and in base 2 each row's log-sum-exp and largest score."""
    from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

    query, key, value = arguments["query"], arguments["key"], arguments["value"]
    shared = batch % len(key), head // (query.shape[1] // key.shape[1])
    scores = query[batch, head] @ key[shared].mT * arguments["scale"]
    places = batch, head, _counting(query.shape[2], query), _counting(key.shape[2], query)

    def mask_mod(score: Tensor, *place: Tensor) -> Any:
        return arguments["block_mask"][-1](*place, *arguments["mask_buffers"])

    with TransformGetItemToIndex():
        kept = _at_each_place(mask_mod, scores.detach(), places)
        kept = kept if arguments.get(_IGNORES_BLOCKS) else _within_blocks(kept, arguments["block_mask"], places)
        # Masking first as well keeps a NaN in the slope of a masked score out of the gradients.
        scores = scores.masked_fill(~kept, 0)
        scores = _at_each_place(
            lambda *each: arguments["score_mod"](*each, *arguments["score_buffers"]), scores, places
        )
    scores = scores.to(query.dtype).masked_fill(~kept, -torch.inf)
    largest = scores.detach().amax(-1, keepdim=True)
    is_empty = largest == -torch.inf
    weights = (scores - largest.masked_fill(is_empty, 0)).exp()
    total = weights.sum(-1, keepdim=True).masked_fill(is_empty, 1)
    return weights / total @ value[shared], (total.log() + largest)[..., 0] / math.log(2), largest[..., 0] / math.log(2)


def _at_each_place(function: Any, scores: Tensor, places: tuple[Tensor, ...]) -> Tensor:
    """The user's functions are written for one score, its batch, its head, its query and its key."""
    for dims in ((0, None, None, None, 0), (0, None, None, 0, None), (0, 0, 0, None, None)):
        function = torch.vmap(function, dims)
    return function(scores, *places)


def _within_blocks(kept: Tensor, block_mask: tuple[Any, ...], places: tuple[Tensor, ...]) -> Tensor:
    """A block is kept whole, left to mask_mod, or not listed and so dropped."""
    batch, head, rows, columns = places
    first = next(position for position, each in enumerate(block_mask) if isinstance(each, Tensor))
    height, width = block_mask[-3:-1]

    def is_listed(counts: Tensor | None, indices: Tensor) -> Tensor:
        if counts is None:
            return torch.zeros_like(kept)
        counts, indices = counts.reshape(-1, *counts.shape[-2:]), indices.reshape(-1, *indices.shape[-3:])
        chosen = batch % len(counts), head % counts.shape[1]
        blocks = -(-len(columns) // width)
        is_counted = _counting(indices.shape[-1], counts) < counts[chosen][..., None]
        listed = indices[chosen].long().clamp(0, blocks).masked_fill(~is_counted, blocks)
        dense = kept.new_zeros((*listed.shape[:2], blocks + 1)).scatter(-1, listed, True)
        return dense[:, rows // height][..., columns // width]

    return is_listed(*block_mask[first + 2 : first + 4]) | (is_listed(*block_mask[first : first + 2]) & kept)
