"""On the CPU, give Triton's failures a type that says what they mean."""

from __future__ import annotations

from typing import Any

from ...base.hooks import Function, after_import, wrap


class TritonNeedsGpuError(RuntimeError, ValueError):
    """It is both of the types that Triton raises, so a script that falls back on either still does."""


def install() -> None:
    after_import("triton.runtime.jit", lambda module: wrap(module.JITFunction, "run", _typed))
    after_import("triton.runtime.autotuner", lambda module: wrap(module.Autotuner, "_bench", _typed))
    after_import("triton.runtime.driver", lambda module: wrap(module, "_create_driver", _typed))


def _typed(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except (RuntimeError, ValueError) as error:
        if type(error) not in (RuntimeError, ValueError):
            raise
        raise TritonNeedsGpuError(str(error)) from None
