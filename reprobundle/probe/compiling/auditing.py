"""The instrument `compiled`: leave torch.compile on, and judge the calls of each graph that it makes."""

from __future__ import annotations

import contextlib
import functools
import time
from dataclasses import dataclass, replace
from typing import Any, Iterator, Sequence

import torch
from torch.fx import GraphModule

from ..base.hooks import Function, instruments_off, wrap
from ..base.log import Log
from ..base.places import script_place
from ..base.plan import Plan
from ..ops.context import Context
from ..ops.tensors import is_plain, tensors_in
from ..recording.ledger import CallSite, Ledger
from . import functions, naming
from .backends import Backend
from .graphs import copy_of, input_names, why_not_repeatable
from .judging import Judgement, Ruling, judge
from .narrowing import narrow
from .reproducer import scripts_for
from .steps import Steps
from .trials import Trial, draws_undone

# After this much judging, a graph's calls are judged only where their number is a power of two.
_SECONDS_FOR_EVERY_CALL = 60
_MOST_GRAPHS_TO_NARROW = 1
_PLAIN_VALUES = (bool, int, float, type(None))


def install(plan: Plan, log: Log) -> None:
    ledger = Ledger(log)
    log.add_total("tally", functools.partial(ledger.tally, plan.side))
    if "eager" in plan.targets("compiler_setting"):
        functions.install(ledger)
        return
    # A run with a setting only asks whether that cures the fault.
    auditor = _Auditor(ledger, 0 if plan.has("compiler_setting") else _MOST_GRAPHS_TO_NARROW)
    wrap(torch._dynamo.output_graph.OutputGraph, "call_user_compiler", auditor.on_compile)
    wrap(torch.autograd, "_engine_run_backward", auditor.on_backward)


@dataclass
class _Graph:
    number: int
    source: GraphModule  # as Dynamo made it
    compiled: Function
    backend: Backend
    obstacle: str | None
    calls: int = 0
    is_settled: bool = False  # further calls would tell nothing new


@dataclass
class _Call:
    """`function` is the compiled form of the trial's graph."""

    graph: _Graph
    trial: Trial
    function: Function
    caller: Context

    def site(self, operator: str | None = None, context: Context | None = None) -> CallSite:
        return _site(self.graph, self.trial.inputs, context or self.caller, operator, self.trial.graph)


def _site(
    graph: _Graph, inputs: Sequence[Any], context: Context, operator: str | None, source: GraphModule
) -> CallSite:
    values = [each if isinstance(each, torch.Tensor) else None for each in inputs]
    tensors = list(tensors_in(values))
    on_gpu = any(each.is_cuda for each in tensors) if tensors else torch.cuda.is_initialized()
    name = operator or f"compiled.graph_{graph.number}"
    return CallSite(name, "gpu" if on_gpu else "cpu", lambda: context, dict(zip(input_names(source), values)))


class _Auditor:
    def __init__(self, ledger: Ledger, graphs_to_narrow: int) -> None:
        self._ledger = ledger
        self._graphs_to_narrow = graphs_to_narrow
        self._graphs = 0
        self._seconds = 0.0
        self._differentiated: list[_Call] = []

    def on_compile(self, original: Function, output: Any, source: GraphModule, *args: Any, **kwargs: Any) -> Any:
        if instruments_off:
            return original(output, source, *args, **kwargs)
        try:
            copy = copy_of(source)
            obstacle = why_not_repeatable(copy)
            dynamic = any(isinstance(node.meta.get("example_value"), torch.SymInt) for node in source.graph.nodes)
            backend = Backend.behind(output.compiler_fn, dynamic)
        except Exception as error:
            copy, obstacle, backend = source, _failure(error), Backend(output.compiler_fn)
        graph = _Graph(self._graphs, copy, original(output, source, *args, **kwargs), backend, obstacle)
        self._graphs += 1

        def call(*arguments: Any) -> Any:
            return graph.compiled(*arguments) if instruments_off else self._on_call(graph, arguments)

        return call

    def on_backward(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        """A graph's backward pass is judged once the script's has ended, with the gradients that it was given."""
        returned = original(*args, **kwargs)
        while self._differentiated and not instruments_off and torch._C._current_graph_task_id() == -1:
            call = self._differentiated.pop(0)
            self._ledger.calls[call.site().operator, call.site().device] += 1
            with self._own_work(call.site()):
                if not call.graph.is_settled or call.function is not call.graph.compiled:
                    self._conclude(call, judge(call.trial, call.trial.run(call.function), ask_the_cpu=True))
        return returned

    def _on_call(self, graph: _Graph, arguments: Sequence[Any]) -> Any:
        caller: Context = {"place": script_place(), "module": None}
        site = _site(graph, arguments, caller, None, graph.source)
        self._ledger.calls[site.operator, site.device] += 1
        graph.calls += 1
        call = None
        if obstacle := self._why_not_judged(graph, arguments):
            self._ledger.note("unaudited", site, obstacle)
        elif not graph.is_settled:
            with self._own_work(site):
                call = _Call(graph, Trial.of(graph.source, arguments), graph.compiled, caller)
        returned = graph.compiled(*arguments)
        if call:
            with self._own_work(site):
                self._judge_forward(call, returned, arguments)
        return returned

    def _why_not_judged(self, graph: _Graph, arguments: Sequence[Any]) -> str | None:
        if not all(is_plain(each) if torch.is_tensor(each) else isinstance(each, _PLAIN_VALUES) for each in arguments):
            return "one of its inputs is not a plain tensor or number"
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return "it was captured in a GPU graph"
        if self._seconds > _SECONDS_FOR_EVERY_CALL and graph.calls & (graph.calls - 1):
            return "there was no time for all of its calls"
        return graph.obstacle

    def _judge_forward(self, call: _Call, returned: Any, arguments: Sequence[Any]) -> None:
        judgement = judge(call.trial, call.trial.outcome(returned, arguments), ask_the_cpu=True)
        if judgement.ruling is Ruling.DRAWS:
            call = self._without_draws(call)
            judgement = judge(call.trial, call.trial.run(call.function), ask_the_cpu=True)
        elif judgement.ruling is Ruling.WRONG:
            # The copies of the inputs must give the compiled graph the same fault, or they are what differs.
            again = judge(call.trial, call.trial.run(call.function))
            if again.ruling is not Ruling.WRONG:
                self._ledger.note("unaudited", call.site(), "it differs from eager mode, but not when called again")
                return
        self._conclude(call, judgement)
        if judgement.ruling is not Ruling.WRONG:
            self._await_backward(call, returned)

    def _without_draws(self, call: _Call) -> _Call:
        """Compiled code draws other numbers. So the steps that draw are cut out, and the rest is compiled again."""
        self._ledger.note("random", call.site())
        call.graph.is_settled = True
        steps = Steps(call.trial)
        trial = steps.trial_of([step for step in steps.all if not step.draws])
        backend = replace(call.graph.backend.without_gpu_graphs(), dynamic=False)
        return replace(call, trial=trial, function=backend.compile(trial.graph))

    def _await_backward(self, call: _Call, returned: Any) -> None:
        cotangents: dict[int, torch.Tensor] = {}
        is_cut = call.trial.graph is not call.graph.source
        backward = replace(call, trial=replace(call.trial, backward=True, cotangents=None if is_cut else cotangents))

        def on_gradient(position: int, gradient: torch.Tensor | None) -> None:
            if gradient is not None and is_plain(gradient):
                if not cotangents:
                    self._differentiated.append(backward)
                cotangents[position] = gradient.detach().clone()

        for position, output in enumerate(tensors_in(returned)):
            if output.grad_fn is not None:
                output.register_hook(functools.partial(on_gradient, position))

    def _conclude(self, call: _Call, judgement: Judgement) -> None:
        if judgement.ruling is Ruling.RIGHT:
            self._ledger.count_audited(call.site(), 0.0)
        elif judgement.ruling is Ruling.EAGER_IS_WRONG:
            self._accuse(call, judgement, call.site(), stage="eager")
        elif judgement.ruling is Ruling.WRONG:
            # This stands if the search below ends the process.
            self._accuse(call, judgement, call.site())
            if self._graphs_to_narrow:
                self._graphs_to_narrow -= 1
                self._name_the_culprit(call, judgement)
        else:
            self._ledger.note("unaudited", call.site(), judgement.ruling.value)

    def _name_the_culprit(self, call: _Call, judgement: Judgement) -> None:
        with torch._inductor.config.patch(compile_threads=1):  # a pool takes longer to start than these to compile
            culprit = narrow(call.trial, call.graph.backend)
        if culprit is None:
            return
        backward = call.trial.backward
        step = naming.main_step(culprit.steps, backward)
        operator = step.main_operator(backward)
        context = naming.context_of(step.nodes[0], call.caller)
        scripts = []
        with contextlib.suppress(Exception):  # the naming is worth having without them
            scripts = scripts_for(culprit)
        self._accuse(
            call,
            judgement,
            replace(call, trial=culprit.trial).site(operator and operator[1], context),
            scripts,
            stage=culprit.stage,
            setting=culprit.setting,
            operators=naming.operators_of(culprit.steps, backward),
            steps=len(culprit.steps),
            is_smallest=culprit.is_smallest,
            dynamic=culprit.backend.dynamic,
            library_line=naming.library_line(step.nodes[0]),
        )

    def _accuse(
        self, call: _Call, judgement: Judgement, site: CallSite, scripts: Sequence[str] = (), **found: Any
    ) -> None:
        call.graph.is_settled = True
        miscompile = {
            "graph": call.graph.number,
            "backend": call.graph.backend.name,
            "backward": call.trial.backward,
            "in_float64": judgement.in_float64,
            **found,
        }
        detail = found.get("stage", "")
        self._ledger.note("miscompiled", site, detail, fault=judgement.fault, miscompile=miscompile, scripts=scripts)

    @contextlib.contextmanager
    def _own_work(self, site: CallSite) -> Iterator[None]:
        """Nothing that goes wrong here may end or change the script's run."""
        started, tracker = time.monotonic(), torch._dynamo.mutation_guard.GenerationTracker
        generation = tracker.generation  # a new one lets GPU graphs overwrite their outputs
        try:
            with instruments_off, draws_undone(), _saving_as_usual():
                yield
        except Exception as error:
            self._ledger.note("unaudited", site, _failure(error))
        finally:
            tracker.generation = generation
            self._seconds += time.monotonic() - started


def _saving_as_usual() -> Any:
    """Activation checkpointing has hooks that count the tensors which are saved for the backward pass."""
    top = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: None)
    hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor)
    return hooks if top(True) else contextlib.nullcontext()


def _failure(error: Exception) -> str:
    return f"its audit raised {type(error).__name__}"
