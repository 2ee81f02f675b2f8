"""References for the screen: on the call's own device, and in pieces where widening the whole would fill its memory."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from dataclasses import replace
from typing import Any, Hashable, Iterable, Iterator

import torch
from torch import Tensor

from ..calls import Outputs
from ..operators import Kind
from ..tensors import HALF_TYPES, is_inexact, tensors_in
from .reference import evaluate
from .subject import Call

_MATMULS = {"mm": ("self", "mat2"), "bmm": ("self", "mat2"), "addmm": ("mat1", "mat2"), "baddbmm": ("batch1", "batch2")}
_OVER_LISTS = ("aten._foreach_", "aten._fused_adam", "aten._fused_sgd")
_MOST_SCORES = 1 << 26
# Of a weight, widened at once. On the CPU a larger block is mapped afresh each time, which is slow.
_BLOCK_ON_CPU, _BLOCK_ON_GPU = 1 << 20, 1 << 26
_MOST_JOINED = 1 << 23
_MOST_DRAWS = 1 << 20


def reference_in_place(call: Call, wide: torch.dtype | None = None) -> tuple[Outputs, Tensor | None]:
    """The call in a wider type, and what its error grows with, if that is not its outputs."""
    arguments, operator = call.arguments, call.operator
    if operator.full_name == "aten.embedding.default":
        return {"0": arguments["weight"][arguments["indices"].long()]}, None
    floats = [tensor.dtype for tensor in tensors_in(arguments) if is_inexact(tensor.dtype)]
    # Other 16-bit kernels compute in float32, often with the very code of their float32 twins.
    on_matrix_unit = operator.tf32_family and floats and all(dtype in HALF_TYPES for dtype in floats)
    wide = wide or (torch.float32 if on_matrix_unit else torch.float64)
    if operator.name not in _MATMULS or operator.written or not floats or floats[0].is_complex:
        return evaluate(call, floats=wide), None
    block = _BLOCK_ON_CPU if call.architecture == "cpu" else _BLOCK_ON_GPU
    left, right = (arguments[name] for name in _MATMULS[operator.name])
    product = _product(left, right, wide, block)
    if "beta" not in arguments:
        return {"0": product}, None
    product = product if arguments["alpha"] == 1 else product * arguments["alpha"]
    return {"0": product.add(arguments["self"], alpha=arguments["beta"]) if arguments["beta"] else product}, product


def _product(left: Tensor, right: Tensor, wide: torch.dtype, block: int) -> Tensor:
    """Through bmm and transposed, so that a fault tied to one entry point or to one tile is not repeated."""
    if left.dim() == 2:
        return _product(left[None], right[None], wide, block)[0]
    left = left.to(wide).mT
    if right.numel() <= block:
        return torch.bmm(right.to(wide).mT, left).mT
    parts = right.split(max(block * right.shape[-1] // right.numel(), 64), -1)
    return torch.cat([torch.bmm(part.to(wide).mT, left) for part in parts], 1).mT


def pieces_of(call: Call) -> Iterable[Call] | None:
    """Calls that together do the work of this one."""
    arguments, name = call.arguments, call.operator.full_name
    if name.startswith(_OVER_LISTS):
        count = len(arguments["self"])
        owned: list[Outputs] = [{} for _ in range(count)]
        for output, tensor in call.outputs.items():
            stem, _, index = output.rpartition(".")
            owned[int(index)][f"{stem}.0"] = tensor
        pieces = [
            replace(call, arguments={key: _item(count, n, value) for key, value in arguments.items()}, outputs=outputs)
            for n, outputs in enumerate(owned)
        ]
        return _joined(pieces) if call.operator.kind is Kind.ELEMENTWISE else pieces
    if name.startswith("aten._scaled_dot_product"):
        batch, heads, length = arguments["query"].shape[:3]
        if batch > 1 and batch * heads * length * arguments["key"].shape[2] > _MOST_SCORES:
            rows = (functools.partial(_row, batch, n) for n in range(batch))
            return [replace(call, arguments=row(arguments), outputs=row(call.outputs)) for row in rows]
    return None


def _joined(pieces: list[Call]) -> Iterator[Call]:
    """Elementwise calls that differ only in their tensors, laid end to end. A model has hundreds of small ones."""
    groups: dict[Hashable, list[Call]] = defaultdict(list)
    for piece in pieces:
        lists = [value[0] for value in piece.arguments.values() if isinstance(value, (list, tuple))]
        shape = lists[0].shape
        alike = all(each.shape == shape for each in tensors_in([lists, piece.outputs]))
        if not alike or shape.numel() > _MOST_JOINED // 8:
            yield piece
        else:
            groups[tuple(each.dtype if isinstance(each, Tensor) else each for each in lists)].append(piece)
    for group in groups.values():
        while group:
            sizes = itertools.accumulate(piece.arguments["self"][0].numel() for piece in group)
            count = sum(size <= _MOST_JOINED for size in sizes)
            yield _join(group[:count])
            group = group[count:]


def _join(group: list[Call]) -> Call:
    def joined(key: str, value: Any) -> Any:
        is_tensors = isinstance(value, (list, tuple)) and isinstance(value[0], Tensor)
        return [flatten([piece.arguments[key][0] for piece in group])] if is_tensors else value

    first, flatten = group[0], torch._C._nn.flatten_dense_tensors
    return replace(
        first,
        arguments={key: joined(key, value) for key, value in first.arguments.items()},
        outputs={key: flatten([piece.outputs[key] for piece in group]) for key in first.outputs},
    )


def _item(count: int, index: int, value: Any) -> Any:
    return value[index : index + 1] if isinstance(value, (list, tuple)) and len(value) == count else value


def _row(batch: int, index: int, values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value[index : index + 1]
        if isinstance(value, Tensor) and value.dim() == 4 and len(value) == batch
        else value
        for name, value in values.items()
    }


def thinned(call: Call) -> Call:
    """Of many draws from one distribution, the extremes show its range and a sample shows its mean."""
    (name, drawn), *others = call.outputs.items()
    is_fill = call.operator.name in ("normal", "uniform", "rand", "randn", "rand_like", "randn_like")
    parameters = [value for key, value in call.arguments.items() if key != "self"]
    if not is_fill or others or drawn.numel() <= _MOST_DRAWS or drawn.is_complex() or list(tensors_in(parameters)):
        return call
    flat = drawn.reshape(-1)
    return replace(
        call, outputs={name: torch.cat([flat[:: len(flat) // _MOST_DRAWS | 1], torch.stack(flat.aminmax())])}
    )
