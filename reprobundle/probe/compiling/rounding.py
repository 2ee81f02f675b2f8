"""Run a graph in eager mode with its rounding changed at random, to learn how far a correct compiler may move it."""

from __future__ import annotations

import sys
from typing import Any

import torch

from ..base import switches
from ..ops.calls import outputs_of
from ..ops.dispatch_modes import EagerMode, restore_view_bits, works_on_shapes_only
from ..ops.operators import Operator, describe
from ..ops.rules.rule import Kind
from ..ops.tensors import is_expanded, is_plain, map_tensors, tensors_in

# The noise is several times a real rounding error, so that a tie which rounding can break is broken in some run.
# In the wide dtypes it also stands for long sums in another order, and for fast approximations of functions.
_NOISE = {torch.bfloat16: 2**-7, torch.float16: 2**-10, torch.float32: 2**-17, torch.float64: 2**-46}
_TF32_NOISE = 2**-10
# These may order equal values in any way.
_ORDERING = ("sort", "topk", "kthvalue", "median", "nanmedian", "mode")
# Of several values for one place, these may keep any. Each has the name of its values.
_SCATTERING = {"scatter": "src", "index_put": "values", "index_copy": "source", "put": "source"}


class RandomRounding(EagerMode):
    """Runs 2n and 2n + 1 get opposite noise, so a value near a threshold falls on both sides of it."""

    supports_higher_order_operators = True

    def __init__(self, run: int) -> None:
        super().__init__()
        self._seed, self._sign = run // 2, (-1) ** run
        self._generators: dict[torch.device, torch.Generator] = {}
        self._order = torch.Generator().manual_seed(run)

    def shaken_input(self, tensor: torch.Tensor) -> torch.Tensor:
        """This stands for cancellation inside an operator. Whole numbers, such as a mask's, are taken as exact."""
        if tensor.dtype not in _NOISE:
            return tensor
        with torch._C._DisableTorchDispatch():
            return torch.where(tensor == tensor.round(), tensor, self._shaken(tensor, _NOISE[tensor.dtype]))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        restore_view_bits()
        if works_on_shapes_only():
            return func(*args, **kwargs)
        if not hasattr(func, "overloadpacket"):
            return self._higher_order(func, args, kwargs)
        operator = describe(func)
        if operator.rule.tf32_family and not operator.written:
            args = self._as_tf32(args, operator.rule.tf32_family)
        arguments = operator.bind(args, kwargs)
        if operator.name in _ORDERING and "dim" in arguments and not (arguments.get("stable") or operator.written):
            return self._in_any_order(operator, arguments)
        is_open = _has_duplicates(operator, arguments)
        returned = func(*args, **kwargs)
        outputs = list(outputs_of(operator, arguments, returned).values())
        if operator.rule.allocates or is_open:
            self._make_unknown(outputs)
        elif operator.kind not in (Kind.NO_COMPUTE, Kind.EXACT) or _rounds_by_copying(arguments, outputs):
            self._shake_all(outputs)
        return returned

    def _higher_order(self, func: Any, args: Any, kwargs: Any) -> Any:
        args = self._as_tf32(args, "matmul") if func.name().startswith("flex_attention") else args
        returned = self._shake_all(func(*args, **kwargs))
        if func.name() == "flex_attention" and _blocks_contradict_mask(args):
            self._make_unknown(list(tensors_in(returned)))
        return returned

    def _shake_all(self, outputs: Any) -> Any:
        for tensor in tensors_in(outputs):
            if is_plain(tensor) and not is_expanded(tensor):
                parts = torch.view_as_real(tensor) if tensor.is_complex() and not tensor.is_conj() else tensor
                if parts.dtype in _NOISE:
                    parts.copy_(self._shaken(parts, _NOISE[parts.dtype]))
        return outputs

    def _shaken(self, tensor: torch.Tensor, size: float) -> torch.Tensor:
        if tensor.device not in self._generators:
            self._generators[tensor.device] = torch.Generator(tensor.device).manual_seed(self._seed)
        dtype = torch.promote_types(tensor.dtype, torch.float32)
        noise = torch.randn(tensor.shape, generator=self._generators[tensor.device], dtype=dtype, device=tensor.device)
        shaken = (tensor * (1 + self._sign * size * noise)).to(tensor.dtype)
        return torch.where(shaken.isfinite(), shaken, tensor)

    def _as_tf32(self, args: Any, family: str) -> Any:
        """Where TF32 is allowed, compiled code may use it although eager mode does not."""

        def shaken(tensor: torch.Tensor) -> torch.Tensor:
            allowed = switches.tf32_allowed if tensor.is_cuda else switches.cpu_float32_is_relaxed
            if tensor.dtype != torch.float32 or not allowed(torch, family):
                return tensor
            size = _TF32_NOISE if tensor.is_cuda else _NOISE[torch.bfloat16]
            return torch.empty_like(tensor).copy_(self._shaken(tensor, size))

        return map_tensors(shaken, tuple(args))

    def _in_any_order(self, operator: Operator, arguments: dict[str, Any]) -> Any:
        tensor, dim = arguments["self"], arguments["dim"]
        if not tensor.dim():
            return operator.invoke(arguments)
        order = self._permutation(tensor, dim)
        values, indices = operator.invoke({**arguments, "self": tensor.index_select(dim, order)})
        if arguments.get("sorted") is False:
            within = self._permutation(values, dim)
            values, indices = values.index_select(dim, within), indices.index_select(dim, within)
        return values, order[indices]

    def _permutation(self, tensor: torch.Tensor, dim: int) -> torch.Tensor:
        return torch.randperm(tensor.shape[dim], generator=self._order, device="cpu").to(tensor.device)

    def _make_unknown(self, outputs: list[torch.Tensor]) -> None:
        """An integer may be an index, so it stays in range."""
        for tensor in outputs:
            if is_plain(tensor) and not is_expanded(tensor):
                tensor.fill_(torch.nan if tensor.is_floating_point() else self._sign > 0)


def _rounds_by_copying(arguments: dict[str, Any], outputs: list[torch.Tensor]) -> bool:
    widest = max((each.element_size() for each in tensors_in(arguments) if each.is_floating_point()), default=0)
    return any(each.element_size() < widest for each in outputs)


def _has_duplicates(operator: Operator, arguments: dict[str, Any]) -> bool:
    name = _SCATTERING.get(operator.name, "")
    values = arguments.get(name)
    if not isinstance(values, torch.Tensor) or values.numel() < 2 or "out" in arguments:
        return False
    if arguments.get("accumulate") or arguments.get("reduce"):
        return False
    target = arguments["self"]
    ones = torch.ones(values.shape, device=target.device)
    counts = torch.zeros(target.shape, device=target.device)
    if operator.name == "scatter":
        counts.scatter_add_(arguments["dim"], arguments["index"], ones)
    elif operator.name == "index_copy":
        counts.index_add_(arguments["dim"], arguments["index"], ones)
    elif operator.name == "put":
        counts.put_(arguments["index"], ones, True)
    else:
        torch.ops.aten.index_put_(counts, arguments["indices"], ones, True)
    return bool((counts > 1).any())


def _blocks_contradict_mask(args: Any) -> bool:
    """Eager flex_attention reads only a BlockMask's function, and the compiled one trusts its lists of blocks."""
    flex = sys.modules["torch.nn.attention.flex_attention"]
    query, key, _, _, (*lists, rows, columns, function), *_, captured = args
    (batch, heads, queries, _), keys = query.shape, key.shape[2]
    mask = flex.create_mask(
        lambda b, h, q, k: function(b, h, q, k, *captured), batch, heads, queries, keys, query.device
    )

    def covered(counts: torch.Tensor | None, indices: torch.Tensor | None) -> torch.Tensor:
        if counts is None:
            return torch.zeros_like(mask)
        row, column = (torch.arange(length, device=query.device) for length in (queries, keys))
        return flex._ordered_to_dense(counts, indices).bool()[..., row[:, None] // rows, column // columns]

    partial, full = covered(*lists[-8:-6]), covered(*lists[-6:-4])
    return bool((mask != (full | (partial & mask))).any())
