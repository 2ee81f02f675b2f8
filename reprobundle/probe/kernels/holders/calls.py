"""See each call of a module or an autograd Function, and which kernels outside ATen run within it."""

from __future__ import annotations

import threading
import types
from typing import Any

import torch

from ...base import switches
from ...base.hooks import Function, instruments_off, wrap
from ...base.operator_names import is_holder, is_launch
from ...base.places import script_place
from ...ops.dispatch_modes import records_a_graph, works_on_shapes_only
from ...ops.operators import Operator
from ...ops.tensors import tensors_in
from ...recording import foreign
from ..bodies import inside_body
from ..context import KernelContext, Launch
from . import gradients
from .against_cpu_path import AgainstCpuPath
from .confinement import multiplies_matrices
from .held import Examiner, HeldCall, Pass
from .signs import UnseenWrites, is_capturing
from .snapshot import Snapshot
from .structure import UncopyableError
from .twins import TwinJudge, TwinRecorder
from .uses import Uses

__tracebackhide__ = True  # pytest shows the script's frames, not these


def install(context: KernelContext) -> None:
    plan = context.plan
    replaces = any(is_holder(name) or is_launch(name) for name in plan.targets("replace"))
    if plan.instrument == "twins" or (plan.side == "gpu" and (plan.instrument == "audit" or replaces)):
        Holders(context).install()


class _Running(threading.local):
    call: HeldCall | None = None


class Holders:
    def __init__(self, context: KernelContext) -> None:
        self._context = context
        self._running = _Running()
        self._writes = UnseenWrites(self._on_write, self._on_pointer)
        self._uses = Uses()
        self._device = "cuda" if context.plan.side == "gpu" else "cpu"
        self._examiner: Examiner
        if context.plan.instrument != "twins":
            self._examiner = AgainstCpuPath(context, self._writes, self._uses)
        else:
            self._examiner = (
                TwinRecorder(context, self._writes, self._uses) if self._device == "cuda" else TwinJudge(context)
            )

    def install(self) -> None:
        # A forward hook would turn torch.nn's fused paths off.
        wrap(torch.nn.Module, "__call__", self._on_call)
        if self._device == "cpu":
            return
        base = torch.autograd.Function

        def natively(kind: type, *args: Any, **kwargs: Any) -> Any:
            return super(base, kind).apply(*args, **kwargs)  # type: ignore[misc]

        unbound = types.SimpleNamespace(apply=vars(base)["apply"].__func__ if "apply" in vars(base) else natively)
        wrap(unbound, "apply", self._on_call)
        base.apply = classmethod(unbound.apply)
        self._writes.install(self._context)
        self._uses.install(self._context)
        self._context.call_listeners.append(self._on_operator)
        self._context.launch_listeners.append(self._on_launch)

    def _on_call(self, original: Function, holder: Any, /, *args: Any, **kwargs: Any) -> Any:
        if instruments_off or works_on_shapes_only() or records_a_graph() or is_capturing():
            return original(holder, *args, **kwargs)
        outer = self._running.call
        with instruments_off:
            call = HeldCall(
                holder, args, kwargs, outer, Pass(next(self._writes.clock), self._context.ledger.known_gross_faults)
            )
            self._begin(call)
        self._running.call = call
        try:
            result = original(holder, *args, **kwargs)
        except BaseException:
            with instruments_off:
                self._examiner.abandon(call)
            raise
        else:
            with instruments_off:
                self._finish(call, result)
        finally:
            self._running.call = outer
        return result

    def _begin(self, call: HeldCall) -> None:
        try:
            if self._writes.is_watching:
                self._writes.check(tensors_in((call.args, call.kwargs)), is_read=False)
            room = self._examiner.room_for(call)
            if room is not None:
                snapshot = Snapshot(call.parts, room, self._device)
                call.inputs, snapshot.live = snapshot.live, {}
                call.snapshot, call.edges = snapshot, gradients.edges_of(call.inputs)
                call.first_node = torch.autograd._get_sequence_nr() if gradients.CAN_FOLLOW else 0
        except Exception as error:
            call.obstacle = str(error) if isinstance(error, UncopyableError) else "it cannot be copied"

    def _finish(self, call: HeldCall, result: Any) -> None:
        try:
            if self._writes.is_watching:
                self._writes.check_returned(tensors_in(result), call.forward.started)
                self._writes.check(tensors_in((call.args, call.kwargs, call.forward.pointed_at)), is_read=False)
            if call.outer:
                call.outer.dtypes |= call.dtypes
                call.outer.exact_products += call.exact_products
            self._examiner.finish(call, result)
        except Exception as error:  # such as no memory for a copy
            call.obstacle = f"its audit raised {type(error).__name__}"
            self._examiner.abandon(call)

    def _passes(self) -> list[Pass]:
        """Those that are running, from the innermost outwards."""
        found, call = [], self._running.call
        while call:
            found.append(call.forward)
            call = call.outer
        backward = gradients.running_pass()
        # A forward pass may run a backward one, and a checkpoint's backward pass runs a forward one.
        return sorted([*found, *filter(None, [backward])], key=lambda each: -each.started)

    def _innermost(self, since: int | None = None) -> Pass | None:
        found = next((each for each in self._passes() if since is None or each.started <= since), None)
        if found and not found.place and found is next(iter(self._passes())):
            found.place = script_place()
        return found

    def _on_operator(self, operator: Operator, args: Any, kwargs: Any, returned: Any) -> None:
        call = self._running.call
        if call is None:
            return
        if isinstance(returned, torch.Tensor):
            call.dtypes.add(returned.dtype)
        if multiplies_matrices(operator):
            family = operator.rule.tf32_family
            call.exact_products += not (family and switches.tf32_allowed(torch, family))

    def _on_launch(self, launch: Launch) -> None:
        with instruments_off:
            self._writes.accept(tensors_in(launch.call_site.arguments))
            if not is_capturing() and (running := self._innermost()):
                running.work.launches[launch.call_site.operator, launch.unaudited] += 1

    def _on_pointer(self, tensor: torch.Tensor) -> None:
        if inside_body:
            return
        if running := self._innermost():
            running.pointed_at.append(tensor)
        else:
            foreign.extensions.may_work_unjudged = True

    def _on_write(self, since: int, has_changed: bool) -> None:
        if inside_body:
            return
        if running := self._innermost(since):
            running.work.has_extension = True
        else:
            foreign.extensions.may_work_unjudged = True
            foreign.extensions.worked_unjudged |= has_changed
