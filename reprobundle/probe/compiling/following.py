"""Note that a script compiles, and turn that off, change it or audit it, as the experiment needs."""

from __future__ import annotations

from typing import Any

import torch

from ..base.hooks import Function, after_import, hide_from_dynamo, wrap
from ..base.log import Log
from ..base.plan import Plan
from .settings import LINES


def install(plan: Plan, log: Log, eager: bool) -> None:
    def compile_or_not(original: Function, *args: Any, **kwargs: Any) -> Any:
        log.emit("compiled")
        return original(*args, **{**kwargs, "disable": True} if eager else kwargs)

    def on_dynamo(dynamo: Any) -> None:
        if plan.instrument == "compiled":
            from . import auditing

            auditing.install(plan, log)
        hide_from_dynamo(dynamo)

    wrap(torch, "compile", compile_or_not)
    if hasattr(torch, "compile"):
        after_import("torch._dynamo", on_dynamo)
    for name in plan.targets("compiler_setting"):
        exec(LINES[name], {})
