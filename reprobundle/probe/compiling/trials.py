"""One call of a graph, kept so that it can be made again: compiled, in eager mode, or in float64."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any, Callable, Dict, Iterator, Mapping, Sequence

import torch
from torch.fx import GraphModule

from ..base.hooks import Function
from ..ops.calls import extent
from ..ops.tensors import is_inexact, storage_id, storage_of, tensors_in
from .graphs import input_names

# What a call gave: each output by its position, each input as the call left it by its name, and each gradient.
Outcome = Dict[str, torch.Tensor]
Convert = Callable[[torch.Tensor], torch.Tensor]
GRADIENT = "gradient of "
_ALIGNMENT = 64  # a kernel is compiled for the alignment of its inputs


def _same(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def copies_of(values: Sequence[Any], convert: Convert = _same) -> list[Any]:
    """Their strides stay, and tensors that overlap still do. None of them needs a gradient."""
    spans: dict[Any, tuple[torch.Tensor, int, int]] = {}
    for tensor in tensors_in(list(values)):
        if tensor.numel():
            key, (start, end) = (storage_id(tensor), tensor.dtype), extent(tensor)
            _, low, high = spans.get(key, (tensor, start, end))
            spans[key] = tensor, min(low, start - start % _ALIGNMENT), max(high, end)
    memory = {
        key: convert(tensor.detach().as_strided((end - start,), (1,), start).clone())
        for key, (tensor, start, end) in spans.items()
    }

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.numel():
            return convert(tensor.detach().clone())
        key = storage_id(tensor), tensor.dtype
        return _on_memory_of(memory[key], tensor.storage_offset() - spans[key][1], tensor)

    return [copy(each) if isinstance(each, torch.Tensor) else each for each in values]


def _on_memory_of(memory: torch.Tensor, offset: int, like: torch.Tensor) -> torch.Tensor:
    """Autograd does not take it for a view, so a graph may change it in place."""
    return memory.new_empty(0).set_(storage_of(memory), offset, like.shape, like.stride())


class _Intermediate(torch.autograd.Function):
    """A leaf that needs a gradient may not be changed in place, and an intermediate value may."""

    @staticmethod
    def forward(context: Any, leaf: torch.Tensor) -> torch.Tensor:
        return _on_memory_of(leaf, int(leaf.storage_offset()), leaf)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient


def _autocast_now() -> dict[str, torch.dtype | None]:
    devices = ["cpu", *["cuda"] * torch.cuda.is_initialized()]
    return {each: torch.get_autocast_dtype(each) if torch.is_autocast_enabled(each) else None for each in devices}


@dataclass(frozen=True)
class Modes:
    """Those in force when the graph was called."""

    grad: bool = field(default_factory=torch.is_grad_enabled)
    autocast: dict[str, torch.dtype | None] = field(default_factory=_autocast_now)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self.grad))
            for device, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None, cache_enabled=False))
            yield


@contextlib.contextmanager
def draws_undone() -> Iterator[None]:
    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        yield


def generator_states() -> list[bytes]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return [bytes(state.tolist()) for state in states]


@dataclass(frozen=True)
class Trial:
    """With `backward`, its outcome is the gradients. Without `cotangents`, those of the outputs are drawn."""

    graph: GraphModule
    inputs: list[Any]
    needs_gradient: list[bool]
    modes: Modes
    backward: bool = False
    cotangents: Mapping[int, torch.Tensor] | None = None

    @classmethod
    def of(cls, graph: GraphModule, arguments: Sequence[Any]) -> Trial:
        needs_gradient = [isinstance(each, torch.Tensor) and each.requires_grad for each in arguments]
        return cls(graph, copies_of(arguments), needs_gradient, Modes())

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(zip(input_names(self.graph), self.inputs))

    def fresh_inputs(self, convert: Convert = _same) -> tuple[list[Any], dict[str, torch.Tensor]]:
        """Copies to call the graph with, and the leaves that their gradients reach."""
        inputs, leaves = copies_of(self.inputs, convert), {}
        with torch.enable_grad():
            for position, name in enumerate(input_names(self.graph)):
                if self.needs_gradient[position]:
                    leaves[name] = inputs[position].requires_grad_()
                    inputs[position] = _Intermediate.apply(leaves[name])
        return inputs, leaves

    def run(self, function: Function, convert: Convert = _same) -> Outcome:
        inputs, leaves = self.fresh_inputs(convert)
        with self.modes.entered():
            returned = function(*inputs)
        if not self.backward:
            return self.outcome(returned, inputs)
        outputs = {at: each for at, each in enumerate(tensors_in(returned)) if each.requires_grad}
        given = self._drawn_for(outputs) if self.cotangents is None else self.cotangents
        used = [at for at in outputs if at in given]
        if not (used and leaves):
            return {}
        cotangents = [given[at].to(outputs[at], copy=True) for at in used]
        gradients = torch.autograd.grad([outputs[at] for at in used], [*leaves.values()], cotangents, allow_unused=True)
        return {
            GRADIENT + name: torch.zeros_like(leaf) if gradient is None else gradient.detach()
            for (name, leaf), gradient in zip(leaves.items(), gradients)
        }

    def outcome(self, returned: Any, inputs: Sequence[Any]) -> Outcome:
        named = (*enumerate(tensors_in(returned)), *zip(input_names(self.graph), inputs))
        return {str(name): each.detach() for name, each in named if isinstance(each, torch.Tensor)}

    @staticmethod
    def _drawn_for(outputs: Mapping[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        """Every float dtype holds these values exactly."""
        generator = torch.Generator().manual_seed(0)
        return {
            at: torch.randint(-64, 65, each.shape, generator=generator, device="cpu") / 32
            for at, each in outputs.items()
            if is_inexact(each.dtype)
        }
