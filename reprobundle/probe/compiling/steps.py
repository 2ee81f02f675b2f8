"""Run a graph node by node, to learn what each does and to make a trial of some of them."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any, Collection

import torch
from torch.fx import Interpreter, Node

from ..ops.dispatch_modes import EagerMode, restore_view_bits, works_on_shapes_only
from ..ops.operators import Operator, describe
from ..ops.rules.rule import Kind
from ..ops.tensors import tensors_in
from .graphs import cut
from .trials import Trial, copies_of, draws_undone, generator_states

_CONSTANTS = (bool, int, float, str, torch.Size, torch.dtype, torch.device)
# The higher, the likelier that a fault in a fused kernel is about this operator.
_WEIGHTS = {Kind.NO_COMPUTE: 0, Kind.EXACT: 1, Kind.ELEMENTWISE: 1}
_HEAVY = 2


@dataclass(eq=False)
class Step:
    """A node that computes tensors, and the nodes that unpack its tuple. Each operator comes with its weight."""

    nodes: list[Node] = field(default_factory=list)
    draws: bool = False
    forward: list[tuple[int, str]] = field(default_factory=list)
    backward: list[tuple[int, str]] = field(default_factory=list)

    def main_operator(self, backward: bool) -> tuple[int, str] | None:
        """The last of its heaviest."""
        operators = (backward and [each for each in self.backward if each[0]]) or self.forward
        return max(reversed(operators), key=lambda each: each[0], default=None)


class Steps:
    """The steps of a trial's graph, in order."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        survey = _Survey(trial)
        with draws_undone(), survey.recorder:
            trial.run(survey.run)
        self.all, self._constants, self._scopes = survey.steps, survey.constants, survey.scopes

    def trial_of(self, steps: Collection[Step]) -> Trial:
        """Its inputs are the values that the whole graph has there in eager mode."""
        inside = {node for step in steps for node in step.nodes}
        graph, inputs = cut(self.trial.graph, inside, self._constants, self._scopes)
        collector = _Collector(self.trial, inside, inputs)
        with draws_undone(), self.trial.modes.entered():
            collector.run(*self.trial.fresh_inputs()[0])
        values, needs_gradient = ([collector.found[node][part] for node in inputs] for part in (0, 1))
        return Trial(graph, values, needs_gradient, self.trial.modes, self.trial.backward)


class _Recorder(EagerMode):
    """Lists each operator under the step that calls it, or whose backward pass does."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.step: Step | None = None
        self.by_autograd_node: dict[int, Step] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        restore_view_bits()
        if hasattr(func, "overloadpacket"):
            entry = _weight(describe(func)), describe(func).full_name
        else:
            entry = _HEAVY, f"higher_order.{func.name()}"
        node = torch._C._current_autograd_node()
        if self.step and not works_on_shapes_only():
            self.step.forward.append(entry)
        elif node is not None and node._sequence_nr() in self.by_autograd_node:
            self.by_autograd_node[node._sequence_nr()].backward.append(entry)
        return func(*args, **(kwargs or {}))


class _Survey(Interpreter):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial.graph)
        self.recorder = _Recorder()
        self.steps: list[Step] = []
        self.constants: dict[Node, Any] = {}
        self.scopes: set[Node] = set()
        self._tuples: dict[Node, Step] = {}

    def run_node(self, node: Node) -> Any:
        step, first, states = Step(), torch.autograd._get_sequence_nr(), generator_states()
        takes_tensors = _has_tensors([self.env[each] for each in node.all_input_nodes])
        self.recorder.step = step
        try:
            value = super().run_node(node)
        finally:
            self.recorder.step = None
        if isinstance(value, _CONSTANTS):
            self.constants[node] = value
        elif node.op not in ("call_function", "call_method"):
            pass
        elif node.target is operator.getitem and node.args[0] in self._tuples:
            self._add_to(self._tuples[node.args[0]], node, value)
        elif takes_tensors or _has_tensors(value):
            step.draws = generator_states() != states
            self._add_to(step, node, value)
            self.steps.append(step)
            self.recorder.by_autograd_node.update(dict.fromkeys(range(first, torch.autograd._get_sequence_nr()), step))
        elif not any(each in self.constants for each in node.all_input_nodes):  # which would be a check of a size
            self.scopes.add(node)
        return value

    def _add_to(self, step: Step, node: Node, value: Any) -> None:
        step.nodes.append(node)
        if isinstance(value, (tuple, list)):
            self._tuples[node] = step


class _Collector(Interpreter):
    """Copies each wanted value as the first node inside finds it, since a later node may change it in place."""

    def __init__(self, trial: Trial, inside: Collection[Node], wanted: Collection[Node]) -> None:
        super().__init__(trial.graph)
        self._inside, self._wanted = inside, set(wanted)
        self.found: dict[Node, tuple[Any, bool]] = {}

    def run_node(self, node: Node) -> Any:
        if node in self._inside:
            new = [each for each in node.all_input_nodes if each in self._wanted and each not in self.found]
            values = [self.env[each] for each in new]
            needs_gradient = [getattr(each, "requires_grad", False) for each in values]
            self.found.update(zip(new, zip(copies_of(values), needs_gradient)))
        return super().run_node(node)


def _weight(called: Operator) -> int:
    reduces = any(each.name == "keepdim" for each in called.parameters)
    return _HEAVY if reduces else _WEIGHTS.get(called.kind, _HEAVY)


def _has_tensors(value: Any) -> bool:
    return next(tensors_in(value), None) is not None
