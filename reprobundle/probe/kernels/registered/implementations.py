"""Which implementations a custom operator has, and how to call one."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from dataclasses import dataclass
from typing import Any, Iterator

import torch
import torch.library

from ...base.hooks import Function, wrap
from ...ops.operators import Operator
from ...ops.tensors import tensors_in

_Key: Any = torch._C.DispatchKey
_FOR_ANY_DEVICE = ("CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
_AUTOCASTS = ("AutocastCUDA", "AutocastCPU")
# By namespace/name/key, as torch.library lists them.
_functions: dict[str, Function] = {}


@dataclass(frozen=True)
class Implementation:
    operator: Operator
    key: str

    @property
    def is_python(self) -> bool:
        return self._entry in getattr(torch.library, "_impls", ())

    @property
    def _entry(self) -> str:
        return f"{_qualified_name(self.operator).replace('::', '/')}/{self.key}"

    @property
    def function(self) -> Function | None:
        """The author's own, without what torch.library puts around it."""
        function: Any = _functions.get(self._entry)
        while inspect.isfunction(function) and function.__code__.co_filename.startswith(torch.__path__[0]):
            held = inspect.getclosurevars(function).nonlocals
            by_device = getattr(held.get("self"), "_backend_fns", {})
            function = held.get("fn") or held.get("func") or by_device.get(held.get("device_type"))
        return function

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Past the dispatch modes, which then see the calls that it makes."""
        return self.operator.overload._op_dk(getattr(_Key, self.key), *args, **kwargs)


@functools.lru_cache(maxsize=None)  # a warm process has called it already
def remember_functions() -> None:
    def register(original: Function, library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **more: Any) -> Any:
        returned = original(library, op_name, fn, dispatch_key, **more)
        name = op_name if isinstance(op_name, str) else op_name.__name__.replace(".default", "")
        _functions[f"{library.ns}/{name.split('::')[-1]}/{dispatch_key or library.dispatch_key}"] = fn
        return returned

    wrap(torch.library.Library, "impl", register)


def _qualified_name(operator: Operator) -> str:
    namespace, name, overload = operator.full_name.split(".")
    return f"{namespace}::{name}" if overload == "default" else f"{namespace}::{name}.{overload}"


def _has(operator: Operator, key: str) -> bool:
    name = _qualified_name(operator)
    known = hasattr(_Key, key) and torch._C._dispatch_has_kernel(name)
    return known and torch._C._dispatch_has_kernel_for_dispatch_key(name, getattr(_Key, key))


def implementation_for(operator: Operator, backend: str) -> Implementation | None:
    """The one that the dispatcher chooses for plain tensors of the backend, which is CPU or CUDA."""
    return next((Implementation(operator, key) for key in (backend, *_FOR_ANY_DEVICE) if _has(operator, key)), None)


def backend_of(arguments: dict[str, Any]) -> str | None:
    keys = [torch._C._dispatch_keys(tensor) for tensor in tensors_in(arguments)]
    if any(each.has(_Key.CUDA) for each in keys):
        return "CUDA"
    return "CPU" if keys and all(each.has(_Key.CPU) for each in keys) else None


def is_plain_computation(operator: Operator) -> bool:
    """Whether a native operator may be called again. One that only the CPU has may read files or keep state."""
    if torch.Tag.nondeterministic_seeded in operator.overload.tags:
        return False
    namespace = operator.full_name.partition(".")[0]
    return _has(operator, "CUDA") or (namespace in ("torchvision", "torchaudio") and namespace in sys.modules)


@contextlib.contextmanager
def callers_autocast(operator: Operator) -> Iterator[bool]:
    """A dispatch mode turns autocast off, and a body would have had it. Gives whether it is on."""
    keys = [torch._C._dispatch_key_parse(name) for name in _AUTOCASTS if not _has(operator, name)]
    is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
    with torch.overrides.enable_reentrant_dispatch():
        enabled = [key for key in keys if not is_excluded(key)]
    restored = [key for key in enabled if is_excluded(key)]
    for key in restored:
        torch._C._dispatch_tls_set_dispatch_key_excluded(key, False)
    try:
        yield bool(enabled)
    finally:
        for key in restored:
            torch._C._dispatch_tls_set_dispatch_key_excluded(key, True)
