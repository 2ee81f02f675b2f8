"""Where Dynamo alone changes a script's results, find the first step of a graph that eager mode never computes.

A compiled function is called several times here, so this runs only once whole runs have shown the fault.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from dataclasses import dataclass, field
from typing import Any, Hashable, Sequence

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from ..base.hooks import Flag, Function, instruments_off, wrap
from ..base.places import frames, is_user_file, script_place
from ..minimize.standalone import script
from ..ops.context import Context
from ..ops.dispatch_modes import EagerMode, restore_view_bits, works_on_shapes_only
from ..ops.tensors import is_inexact, is_plain, tensors_in
from ..recording.ledger import CallSite, Ledger
from . import naming
from .graphs import copy_of
from .steps import Steps
from .trials import Trial, draws_undone

_TOLERANCE = 1e-4
_MOST_SCRIPT_LINES = 200
_CHECK = f"""\
def checked(function=None, compile=torch.compile, **options):
    if function is None:
        return lambda function: checked(function, **options)
    compiled = compile(function, dynamic=options.get("dynamic"), backend="eager")
    def call(*args, **kwargs):
        with torch.compiler.set_stance("force_eager"):
            eager = function(*args, **kwargs)
        result = compiled(*args, **kwargs)
        for one, other in zip(*map(torch.utils._pytree.tree_leaves, (eager, result))):
            if torch.is_tensor(one) and not torch.allclose(one, other, {_TOLERANCE}, {_TOLERANCE}, True):
                sys.exit(f"compiled and eager differ by {{(one - other).abs().max()}}")
        return result
    return call if sys._getframe(1).f_globals is globals() else compile(function, **options)
torch.compile = checked"""


def install(ledger: Ledger) -> None:
    auditor = _FunctionAuditor(ledger)
    wrap(torch._dynamo.output_graph.OutputGraph, "call_user_compiler", auditor.on_compile)
    wrap(torch._dynamo.eval_frame.OptimizeContext, "__call__", auditor.on_optimize)


@dataclass
class _GraphCall:
    number: int
    trial: Trial
    is_reused: bool


@dataclass
class _FunctionAuditor:
    ledger: Ledger
    graphs: int = 0
    is_done: bool = False
    inside: Flag = field(default_factory=Flag)
    calls: list[_GraphCall] | None = None  # while a compiled function runs

    def on_compile(self, original: Function, output: Any, source: GraphModule, *args: Any, **kwargs: Any) -> Any:
        graph, number, is_reused = copy_of(source), self.graphs, False
        compiled = original(output, source, *args, **kwargs)
        self.graphs += 1

        def call(*arguments: Any) -> Any:
            nonlocal is_reused
            if self.calls is not None:
                with contextlib.suppress(Exception), instruments_off:
                    self.calls.append(_GraphCall(number, Trial.of(graph, arguments), is_reused))
            is_reused = True
            return compiled(*arguments)

        return call

    def on_optimize(self, original: Function, context: Any, function: Any) -> Any:
        """A module comes back as a module, whose forward has come through here too."""
        compiled = original(context, function)
        if isinstance(compiled, (torch.nn.Module, type)):
            return compiled

        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or self.inside or self.is_done:
                return compiled(*args, **kwargs)
            with self.inside:
                return self._checked(function, compiled, args, kwargs)

        return call

    def _checked(self, function: Function, compiled: Function, args: Any, kwargs: Any) -> Any:
        """Eager calls before and after must agree, or the function keeps a state and cannot be called again."""
        values, arguments = _Values(), _copied((args, kwargs))
        with values:
            before = _eager_outputs(function, arguments)
        again = _eager_outputs(function, arguments)
        calls = self.calls = []
        try:
            with draws_undone():  # the later eager call must draw the same numbers
                returned = compiled(*args, **kwargs)
        finally:
            self.calls = None
        with contextlib.suppress(Exception), instruments_off:
            differs = before is not None and _agree(before, again) and not _agree(before, _outputs(returned, args))
            if differs and _agree(before, _eager_outputs(function, arguments)):
                self._accuse(calls, values.seen)
        return returned

    def _accuse(self, calls: Sequence[_GraphCall], seen: set[Hashable]) -> None:
        caller: Context = {"place": script_place(), "module": None}
        for call in calls:
            search = _Search(call.trial.graph, seen)
            with draws_undone():
                call.trial.run(search.run)
            step = next((each for each in Steps(call.trial).all if search.unseen.intersection(each.nodes)), None)
            if step and (operator := step.main_operator(backward=False)):
                self.is_done = True
                on_gpu = any(each.is_cuda for each in tensors_in(call.trial.inputs))
                context = naming.context_of(step.nodes[0], caller)
                site = CallSite(operator[1], "gpu" if on_gpu else "cpu", functools.partial(dict, context), {})
                miscompile = {
                    "graph": call.number,
                    "backend": "eager",
                    "stage": "dynamo",
                    "operators": [operator[1]],
                    "is_reused": call.is_reused,
                    "library_line": naming.library_line(step.nodes[0]),
                }
                self.ledger.note("miscompiled", site, "dynamo", miscompile=miscompile, scripts=_scripts())
                return


class _Values(EagerMode):
    """Keeps a fingerprint of every tensor that an operator takes or gives."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[Hashable] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        restore_view_bits()
        returned = func(*args, **(kwargs or {}))
        if not works_on_shapes_only():
            self.seen.update(_fingerprints((args, returned)))
        return returned


class _Search(Interpreter):
    def __init__(self, graph: GraphModule, seen: set[Hashable]) -> None:
        super().__init__(graph)
        self._seen = seen
        self.unseen: set[Node] = set()

    def run_node(self, node: Node) -> Any:
        value = super().run_node(node)
        # One of a tuple's tensors is enough to go by only once the graph takes it out and uses it.
        if isinstance(value, torch.Tensor) and node.users and not self._seen.issuperset(_fingerprints(value)):
            self.unseen.add(node)
        return value


def _fingerprints(value: Any) -> list[Hashable]:
    def fingerprint(tensor: torch.Tensor) -> Hashable:
        flat = tensor.detach().reshape(-1)
        flat = (torch.view_as_real(flat.resolve_conj()).reshape(-1) if flat.is_complex() else flat).double()
        weights = torch.linspace(1, 2, len(flat), dtype=torch.float64, device=flat.device)
        return len(flat), f"{float(flat.nan_to_num(1, 2, 3) @ weights):.9g}"

    return [fingerprint(each) for each in tensors_in(value) if is_plain(each)]


def _copied(arguments: Any) -> Any:
    """Containers and tensors are copied. Other objects, such as modules, are the same ones."""
    with instruments_off:
        return tree_map_only(
            torch.Tensor, lambda each: each.detach().clone().requires_grad_(each.requires_grad), arguments
        )


def _eager_outputs(function: Function, arguments: Any) -> list[torch.Tensor] | None:
    try:
        with instruments_off, draws_undone(), torch.compiler.set_stance("force_eager"):
            args, kwargs = _copied(arguments)
            return _outputs(function(*args, **kwargs), args)
    except Exception:
        return None


def _outputs(returned: Any, args: Any) -> list[torch.Tensor]:
    return [each.detach().clone() for each in tree_leaves((returned, args)) if torch.is_tensor(each) and is_plain(each)]


def _agree(one: list[torch.Tensor] | None, other: list[torch.Tensor] | None) -> bool:
    if one is None or other is None or [(a.shape, a.dtype) for a in one] != [(b.shape, b.dtype) for b in other]:
        return False
    return all(
        torch.allclose(a, b, _TOLERANCE, _TOLERANCE, equal_nan=True) if is_inexact(a.dtype) else torch.equal(a, b)
        for a, b in zip(one, other)
    )


def _scripts() -> list[str]:
    """The fault lies in the history of the calls, so the script itself is the reproducer, if it is short and alone."""
    files = {frame.f_code.co_filename for frame in frames() if is_user_file(frame.f_code.co_filename)}
    if files != {getattr(sys.modules["__main__"], "__file__", None)}:
        return []
    with open(files.pop(), encoding="utf-8") as file:
        lines = [line for line in file.read().splitlines() if line.strip() and line != "import torch"]
    return [script(_CHECK, "\n".join(lines))] if len(lines) <= _MOST_SCRIPT_LINES else []
