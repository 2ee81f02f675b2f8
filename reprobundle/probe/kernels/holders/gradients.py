"""Follow the backward pass through the part of the graph that one call made, and leave that graph as it is."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any, Callable, Dict, Tuple

import torch

from ...base.hooks import instruments_off
from ...ops.tensors import tensors_in
from .signs import UnseenWrites, is_capturing
from .snapshot import Tensors, on_cpu

CAN_FOLLOW = hasattr(torch.autograd, "_get_sequence_nr") and hasattr(torch._C, "_current_autograd_node")
_KEY = "reprobundle.holder"
# A node by its position among the call's, and which of its outputs.
Port = Tuple[int, int]
Edges = Dict[Tuple[Any, int], str]


def edges_of(inputs: Tensors) -> Edges:
    """Where gradients for these go. It must be taken before the call, which may change one of them in place."""
    return {
        (each.grad_fn, each.output_nr) if each.grad_fn else (id(each), 0): name
        for name, each in inputs.items()
        if each.requires_grad
    }


def is_in_backward() -> bool:
    return CAN_FOLLOW and torch._C._current_autograd_node() is not None


def running_pass() -> Any:
    """What `on_start` gave for the innermost `Backward` that the running node belongs to."""
    node = torch._C._current_autograd_node() if CAN_FOLLOW else None
    backward = node.metadata.get(_KEY) if node is not None else None
    return backward and backward.running


class Backward:
    """Gathers what flows into a call's outputs, and what the call alone adds to its inputs' gradients.

    It holds no node, since the nodes hold it. `on_start` and `on_end` are called once in each pass, and `on_end` is
    given None if a gradient came in by another way. `stand_in` may give the gradient that an input is to get instead.
    """

    def __init__(
        self,
        writes: UnseenWrites,
        on_start: Callable[[], Any],
        on_end: Callable[[Any, Tensors | None, Tensors], None],
        stand_in: Callable[[Any, Tensors, str, torch.Tensor], torch.Tensor | None] | None = None,
    ) -> None:
        self._writes = writes
        self._on_start, self._on_end, self._stand_in = on_start, on_end, stand_in
        self._outputs: dict[Port, str] = {}
        self._edges: Counter[str] = Counter()
        self._nodes = 0
        self._clear()

    def _clear(self) -> None:
        self.running: Any = None
        self._is_lost = False
        self._sent: dict[Port, torch.Tensor] = {}
        self._cotangents: Tensors = {}
        self._gradients: Tensors = {}
        self._awaited, self._nodes_left = self._edges.copy(), self._nodes

    def attach(self, inputs: Edges, outputs: Tensors, first_node: int, casts_are_cached: bool) -> None:
        """`first_node` is autograd's sequence number at the start of the call."""

        def name_of(node: Any, number: int) -> str | None:
            return inputs.get((id(node.variable), 0) if hasattr(node, "variable") else (node, number))

        def is_inside(node: Any) -> bool:
            return node is not None and not hasattr(node, "variable") and node._sequence_nr() >= first_node

        positions: dict[Any, int] = {}
        for name, output in outputs.items():
            if is_inside(output.grad_fn):
                self._outputs.setdefault((positions.setdefault(output.grad_fn, len(positions)), output.output_nr), name)
        nodes, shared = list(positions), set()
        for position, node in enumerate(nodes):
            routes: list[str | Port | None] = []
            for following, number in node.next_functions:
                target = None if following is None else name_of(following, number)
                if target is None and is_inside(following):
                    if following not in positions:
                        positions[following] = len(nodes)
                        nodes.append(following)
                    routes.append((positions[following], number))
                else:
                    routes.append(target)
                # Autocast casts a weight once, for all the calls that use it.
                if casts_are_cached and following is not None and following.name() == "ToCopyBackward0":
                    shared |= {name_of(*each) for each in following.next_functions if hasattr(each[0], "variable")}
            self._edges.update(route for route in routes if isinstance(route, str))
            node.metadata.setdefault(_KEY, self)
            node.register_prehook(functools.partial(self._guarded, self._before, position))
            node.register_hook(functools.partial(self._guarded, self._after, routes))
        self._edges = Counter({name: edges for name, edges in self._edges.items() if name not in shared})
        self._nodes = len(nodes)
        self._clear()

    def _guarded(self, hook: Callable[..., Any], *args: Any) -> Any:
        if instruments_off or is_capturing():
            return None
        with instruments_off, torch.no_grad():
            try:
                return hook(*args)
            except Exception:  # such as a sparse gradient, or no memory for a copy
                self._is_lost = True
                return None

    def _before(self, position: int, arrived: tuple[torch.Tensor | None, ...]) -> None:
        if self.running is None:
            self.running = self._on_start()
            torch.autograd.Variable._execution_engine.queue_callback(functools.partial(self._guarded, self._end))
        self._writes.check(tensors_in(arrived), is_read=False)
        for number, gradient in enumerate(arrived):
            sent = self._sent.pop((position, number), None)
            if gradient is None:
                continue
            rest = gradient if sent is None else gradient - sent
            name = self._outputs.get((position, number))
            if sent is None or not _is_rounding(rest, sent):
                if name is None:
                    self._is_lost = self._is_lost or bool(rest.any())
                else:
                    self._cotangents[name] = on_cpu(rest)

    def _after(self, routes: list[str | Port | None], computed: tuple[torch.Tensor | None, ...], _: Any) -> Any:
        if self.running is None:
            return None
        self._writes.check(tensors_in(self.running.pointed_at), is_read=False)
        self._writes.check(tensors_in(computed), is_read=True)
        given = list(computed)
        for index, (route, gradient) in enumerate(zip(routes, computed)):
            if isinstance(route, tuple) and gradient is not None:
                self._sent[route] = self._sent[route] + gradient if route in self._sent else gradient.clone()
            elif isinstance(route, str) and route in self._awaited:
                self._awaited[route] -= 1
                if gradient is not None:
                    given[index] = self._arrive(route, gradient)
        self._nodes_left -= 1
        if not self._nodes_left:
            self._end()
        return tuple(given) if self._stand_in else None

    def _arrive(self, name: str, gradient: torch.Tensor) -> torch.Tensor:
        earlier = self._gradients.get(name)
        if self._stand_in and not (self._awaited[name] or self._is_lost):
            total = self._stand_in(self.running, self._cotangents, name, gradient)
            if total is not None:
                return (total if earlier is None else total - earlier).to(gradient.device, gradient.dtype)
        self._gradients[name] = on_cpu(gradient) if earlier is None else earlier + on_cpu(gradient)
        return gradient

    def _end(self) -> None:
        if self.running is not None:
            whole = {name: each for name, each in self._gradients.items() if not self._awaited[name]}
            running, cotangents = self.running, None if self._is_lost else self._cotangents
            self._clear()
            self._on_end(running, cotangents, whole)


def _is_rounding(rest: torch.Tensor, sent: torch.Tensor) -> bool:
    """Autograd adds the same terms as we do, but perhaps in another order. NaN came from within the call."""
    largest = sent.abs().nan_to_num(0, 0, 0).max() if sent.numel() else 0
    return not bool((rest.abs() > 4 * torch.finfo(sent.dtype).eps * largest).any())
