"""See each Triton launch."""

from __future__ import annotations

import functools
from typing import Any

from ...base.hooks import Function, after_import, instruments_off, wrap
from ...recording.ledger import CallSite
from ..context import KernelContext, Launch


def install(context: KernelContext) -> None:
    def run(original: Function, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        returned = original(kernel, *args, **kwargs)
        if not instruments_off and context.plan.observes_operators:
            call_site = CallSite(f"triton.{kernel.__name__}", "gpu", context.locator.locate, {})
            launch = Launch(call_site, functools.partial(run, original, kernel, *args, **kwargs), "a Triton kernel")
            context.count(call_site)
            context.ledger.note("unaudited", call_site, "a Triton kernel")
            for listener in context.launch_listeners:
                listener(launch)
        return returned

    after_import("triton.runtime.jit", lambda module: wrap(module.JITFunction, "run", run))
