"""Put the captured work in the place of each replay, so that every instrument and change reaches it."""

from __future__ import annotations

import contextlib
import weakref
from dataclasses import dataclass
from typing import Any, Callable

import torch

from ...base.hooks import Function, instruments_off, wrap
from ...base.places import frames
from ...recording import foreign
from ...recording.ledger import CallSite
from ..context import KernelContext, Launch
from .block import body_of_with
from .tape import Tape

_REPLAY = "graph.replay"


@dataclass
class _Graph:
    tape: Tape
    body: Callable[[], None] | None = None
    latest: Tape | None = None  # of the body's last run


class Graphs:
    """With the change no_graphs of `python`, a replay also runs the Python code that made the captured calls."""

    def __init__(self, context: KernelContext) -> None:
        self._context = context
        self._graphs: weakref.WeakKeyDictionary[Any, _Graph] = weakref.WeakKeyDictionary()
        self._recording: Tape | None = None

    def install(self) -> None:
        graphs = torch.cuda.graphs
        wrap(graphs.CUDAGraph, "capture_begin", self._on_begin)
        wrap(graphs.CUDAGraph, "capture_end", self._on_end)
        wrap(graphs.CUDAGraph, "replay", self._on_replay)
        for owner in (torch.cuda, graphs):
            wrap(owner, "make_graphed_callables", self._on_callables)
        if "python" in self._context.plan.targets("no_graphs"):
            wrap(graphs.graph, "__enter__", self._on_with)
        self._context.launch_listeners.append(self._on_launch)

    def _new_tape(self) -> Tape:
        return Tape(self._context.call_site, lambda tensor: tensor.is_cuda)

    def _on_begin(self, original: Function, graph: Any, *args: Any, **kwargs: Any) -> None:
        with instruments_off:
            original(graph, *args, **kwargs)
        if not instruments_off:
            self._recording = self._new_tape()
            self._graphs[graph] = _Graph(self._recording)
            self._recording.__enter__()

    def _on_end(self, original: Function, graph: Any) -> None:
        tape, self._recording = self._recording, None
        if tape:
            tape.__exit__(None, None, None)
            tape.is_whole = tape.is_whole and not foreign.loaded_owners()
        with instruments_off:
            original(graph)

    def _on_with(self, original: Function, context: Any) -> None:
        body = body_of_with(next(frames()))
        original(context)
        if context.cuda_graph in self._graphs:
            self._graphs[context.cuda_graph].body = body

    def _on_launch(self, launch: Launch) -> None:
        if self._recording:
            self._recording.add_launch(launch.call_site, launch.again)

    def _on_replay(self, original: Function, graph: Any) -> None:
        if instruments_off:
            return original(graph)
        known = self._graphs.get(graph)
        if known is None or not known.tape.is_whole:
            self._context.count(self._call_site())
            self._context.ledger.note(
                "unaudited", self._call_site(), "a GPU graph whose work cannot be made call by call"
            )
            with instruments_off:
                return original(graph)
        self._note_graph(known.tape.draws)
        return self._run_body(known, known.body) if known.body else known.tape.play()

    def _run_body(self, known: _Graph, body: Callable[[], None]) -> None:
        """Only a value that changes between replays is noted. One that changed before them may be another graph's."""
        self._recording = fresh = self._new_tape()
        try:
            with fresh:
                body()
        finally:
            self._recording = None
        if not fresh.is_like(known.tape):
            raise RuntimeError("reprobundle: the captured code makes other calls when it runs again")
        known.tape.take_outputs_of(fresh)
        if known.latest and (call_site := fresh.first_given_otherwise(known.latest)):
            self._context.ledger.note("frozen", call_site)
        known.latest = fresh

    def _on_callables(self, original: Function, callables: Any, *args: Any, **kwargs: Any) -> Any:
        """The script gets its own callables back, after the same warm-up, which moves statistics and generators."""
        if instruments_off:
            return original(callables, *args, **kwargs)
        given = callables if isinstance(callables, tuple) else (callables,)
        modules = {each: vars(each).get("forward") for each in given if isinstance(each, torch.nn.Module)}
        before = torch.cuda.get_rng_state()
        # The warm-up computes with uninitialised gradients. The flag holds in one thread, so backward must stay in it.
        with instruments_off, getattr(torch.autograd, "set_multithreading_enabled", contextlib.nullcontext)(False):
            original(callables, *args, **kwargs)
            self._note_graph(draws=not torch.equal(before, torch.cuda.get_rng_state()))
        for module, forward in modules.items():
            del module.forward
            if forward:
                module.forward = forward
        return callables

    def _note_graph(self, draws: bool) -> None:
        detail, reason = ("it draws random numbers", "draws") if draws else ("", None)
        self._context.ledger.note("graphed", self._call_site(), detail, reason=reason)

    def _call_site(self) -> CallSite:
        return CallSite(_REPLAY, "gpu", self._context.locator.locate, {})
