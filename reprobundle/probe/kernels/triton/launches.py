"""See each Triton launch."""

from __future__ import annotations

import functools
import importlib.util
import inspect
from typing import Any

import torch

from ...base.hooks import Function, after_import, instruments_off, wrap
from ...ops.dispatch_modes import works_on_shapes_only
from ...ops.tensors import tensors_in
from ...recording.ledger import CallSite
from ..context import KernelContext, Launch
from .request import Request
from .tuning import Tuning


def install(context: KernelContext) -> None:
    launches = Launches(context)
    after_import("triton.runtime.jit", lambda module: wrap(module.JITFunction, "run", launches.run))
    after_import("triton.runtime.autotuner", lambda module: launches.tuning.watch(module.Autotuner))


class Launches:
    def __init__(self, context: KernelContext) -> None:
        self._context = context
        self._rounds_exactly = context.plan.has("exact_rounding")
        self.tuning = Tuning()

    @functools.cached_property
    def _auditor(self) -> Any:
        from .auditor import LaunchAuditor  # it imports NumPy

        return LaunchAuditor(self._context.ledger)

    def run(self, original: Function, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        context = self._context
        given = None if kwargs.get("warmup") or works_on_shapes_only() else _by_name(kernel, args, kwargs)
        if given is None or (instruments_off and not self.tuning.is_trial):
            return original(kernel, *args, **kwargs)
        launch = functools.partial(original, kernel, *args, **kwargs)
        with instruments_off:
            context.ledger.catch_up()  # a stray store could reach the copies of an operator call that is still waiting
            tensors = {name: value for name, value in given.items() if next(iter(tensors_in(value)), None) is not None}
            call_site = CallSite(f"triton.{kernel.__name__}", "gpu", context.locator.locate, tensors)
            is_wanted = context.audits(call_site) or context.replaces(call_site) or self._rounds_exactly
            is_captured = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
            if self.tuning.is_trial:
                if is_wanted and not is_captured and _has_numpy():
                    self.tuning.keep(kernel, given.values())
                return launch()
            why: str | None = None
            if is_captured or not is_wanted:
                returned = launch()
            else:
                returned, why = self._judge(kernel, given, kwargs, call_site, launch)
            if not is_captured:
                context.count(call_site)
            if why:
                context.ledger.note("unaudited", call_site, why)
        for listener in context.launch_listeners:
            listener(Launch(call_site, functools.partial(self.run, original, kernel, *args, **kwargs), why))
        return returned

    def _judge(
        self, kernel: Any, given: dict[str, Any], kwargs: dict[str, Any], call_site: CallSite, launch: Function
    ) -> tuple[Any, str | None]:
        if not _has_numpy():
            return launch(), "the interpreter needs NumPy"
        returned = []
        tunes = self.tuning.tunes(kernel)
        request = Request(
            function=kernel,
            given=given,
            options={name: value for name, value in kwargs.items() if name not in (*given, "grid", "warmup")},
            grid=kwargs.get("grid"),
            compile=functools.partial(launch, warmup=True),
            earlier=(tunes and self.tuning.earlier) or {},
            tuner=self.tuning.tuner if tunes else None,
        )
        if self._context.replaces(call_site):
            self._auditor.replace(request, lambda: returned.append(launch()))
            return returned[0] if returned else request.compile(), None
        if self._rounds_exactly and not self._context.audits(call_site):
            self._auditor.round_exactly(request, lambda: returned.append(launch()))
            return returned[0], None
        why = self._auditor.audit(request, call_site, lambda: returned.append(launch()))
        return returned[0], why


@functools.lru_cache(maxsize=None)
def _has_numpy() -> bool:
    return importlib.util.find_spec("numpy") is not None


def _by_name(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """None if Triton will refuse these arguments."""
    signature: inspect.Signature = kernel.signature
    try:
        bound = signature.bind(*args, **{name: kwargs[name] for name in kwargs.keys() & signature.parameters.keys()})
    except TypeError:
        return None
    bound.apply_defaults()
    return dict(bound.arguments)
