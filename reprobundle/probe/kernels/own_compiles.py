"""Leave alone the calls of torch.compile that torch makes for flex_attention, cond and their kin.

Those compile nothing. They trace a function, to find the tensors that it captures, which would otherwise get no
gradient. Tracing refuses to work under a dispatch mode, so the modes are set aside until the traced graph runs.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from typing import Any, Callable, Iterator

import torch

from ..base.hooks import Function, wrap
from ..base.places import frames

_CALLERS = ("torch._higher_order_ops.", "torch.nn.attention.")


class _SetAside(threading.local):
    modes: tuple[Any, ...] = ()


_set_aside = _SetAside()


def install() -> None:
    """Call it after any other wrapper of torch.compile is in place."""

    def compile_as_torch_asks(original: Function, *args: Any, **kwargs: Any) -> Any:
        caller = str(next(frames()).f_globals.get("__name__"))
        if "backend" not in kwargs or not args or not caller.startswith(_CALLERS):
            return original(*args, **kwargs)
        real, modes = inspect.unwrap(original), torch.utils._python_dispatch._get_current_dispatch_mode_stack()
        if not modes or any(getattr(mode, "_mode_key", None) is not None for mode in modes):  # export's own modes
            return real(*args, **kwargs)
        return functools.partial(_without_modes, real(*args, **{**kwargs, "backend": _with_modes(kwargs["backend"])}))

    wrap(torch, "compile", compile_as_torch_asks)


@contextlib.contextmanager
def _holding(modes: tuple[Any, ...]) -> Iterator[None]:
    before, _set_aside.modes = _set_aside.modes, modes
    try:
        yield
    finally:
        _set_aside.modes = before


def _without_modes(traced: Function, /, *args: Any, **kwargs: Any) -> Any:
    with torch.utils._python_dispatch._disable_current_modes() as popped, _holding(tuple(reversed(popped))):
        return traced(*args, **kwargs)


@functools.lru_cache(maxsize=8)  # another backend object would make torch trace again
def _with_modes(backend: Any) -> Callable[[Any, Any], Function]:
    def prepare(graph: Any, inputs: Any) -> Function:
        run = torch._dynamo.lookup_backend(backend)(graph, inputs)

        def run_with_modes(*args: Any) -> Any:
            modes, stack = _set_aside.modes, torch.utils._python_dispatch
            for mode in modes:
                stack._push_mode(mode)
            try:
                with _holding(()):
                    return run(*args)
            finally:
                for _ in modes:
                    stack._pop_mode()

        return run_with_modes

    return prepare
