"""Keep a fault of Dynamo's out of eager mode, where torch itself traces the functions of flex_attention and its kin."""

from __future__ import annotations

from types import CodeType, FunctionType
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from ..base.hooks import Function, wrap
from ..base.places import frames


def install() -> None:
    """A trace is used again only for the very same functions, so no missing guard lets one stand in for another."""
    last_functions: dict[CodeType, list[FunctionType]] = {}

    def compile_afresh(original: Function, *args: Any, **kwargs: Any) -> Any:
        compiled = original(*args, **kwargs)
        is_torchs_own = str(next(frames()).f_globals.get("__name__")).startswith("torch.") and "backend" in kwargs
        if not (is_torchs_own and args and isinstance(args[0], FunctionType)):
            return compiled
        code = args[0].__code__

        def call(*inputs: Any, **named: Any) -> Any:
            functions = [each for each in tree_flatten((inputs, named))[0] if isinstance(each, FunctionType)]
            if last_functions.get(code, functions) != functions:
                torch._C._dynamo.eval_frame.reset_code(code)
            last_functions[code] = functions
            return compiled(*inputs, **named)

        return call

    wrap(torch, "compile", compile_afresh)
