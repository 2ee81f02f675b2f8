"""Note that a script compiles, and turn that off where an experiment needs eager mode."""

from __future__ import annotations

from typing import Any

import torch

from ..base.hooks import Function, after_import, hide_from_dynamo, wrap
from ..base.log import Log
from ..base.plan import Plan


def install(plan: Plan, log: Log, eager: bool) -> None:
    def compile_or_not(original: Function, *args: Any, **kwargs: Any) -> Any:
        log.emit("compiled")
        return original(*args, **{**kwargs, "disable": True} if eager else kwargs)

    wrap(torch, "compile", compile_or_not)
    if hasattr(torch, "compile"):
        after_import("torch._dynamo", hide_from_dynamo)
