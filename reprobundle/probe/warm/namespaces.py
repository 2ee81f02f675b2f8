"""Notice that something has been put in the place of a library's function, class, flag or module."""

from __future__ import annotations

import contextlib
import sys
from types import ModuleType
from typing import Any, Iterator

from ..base import places


def namespace_of(module: Any) -> dict[str, Any]:
    """Asking a lazy module for any attribute would load it."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


class Namespaces:
    def __init__(self) -> None:
        self._modules: dict[str, Any] = {}
        self._held: dict[str, dict[str, Any]] = {}
        self.add_new_modules()

    def new_modules(self) -> dict[str, Any]:
        loaded = sys.modules.copy()
        return {name: loaded[name] for name in loaded.keys() - self._modules.keys()}

    def add_new_modules(self) -> None:
        for name, module in self.new_modules().items():
            self._modules[name], namespace = module, namespace_of(module).copy()
            if _is_of_a_library(namespace.get("__file__")):
                has_flags = name.partition(".")[0] != "torch"  # whose own flags change as it works
                self._held[name] = {
                    key: value
                    for key, value in namespace.items()
                    if callable(value) or (has_flags and type(value) is bool)
                }

    def replacements(self) -> Iterator[tuple[str, Any]]:
        """Each with the name of its module."""
        for name, module in self._modules.items():
            if sys.modules.get(name) is not module:
                yield name, sys.modules.get(name)
        for name, held in self._held.items():
            namespace = namespace_of(self._modules[name])
            with contextlib.suppress(Exception):  # a replacement is compared by its own method
                if held.items() <= namespace.items():
                    continue
            yield from ((name, namespace.get(key)) for key, value in held.items() if namespace.get(key) is not value)

    def are_patched_from_outside(self) -> bool:
        """A library may rearrange itself as its parts load."""
        return any(callable(new) and _package_of(new) != name.partition(".")[0] for name, new in self.replacements())


def _is_of_a_library(file: Any) -> bool:
    return places.is_library_module(file) and not (places.is_standard_file(file) or places.is_probe_module(file))


def _package_of(function: Any) -> str:
    """A wrapper may have taken the name of what it wraps, but not its globals."""
    name = getattr(function, "__globals__", {}).get("__name__") or getattr(function, "__module__", "")
    return str(name).partition(".")[0]
