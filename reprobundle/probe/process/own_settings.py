"""Note the environment variables that a program reads and the options that it declares."""

from __future__ import annotations

import contextlib
import os
import sys
from types import FrameType
from typing import Any

from ..base import places
from ..base.booleans import state_of
from ..base.hooks import Function, wrap
from ..base.log import Log
from . import own_options

__tracebackhide__ = True

_MOST_VARIABLES = 2000
_MAPPING_MODULES = ("os", "collections.abc", "_collections_abc")
_DEFAULT_OF = {"get": "default", "pop": "default", "setdefault": "value"}


def install(log: Log) -> set[str]:
    """The set that it gives grows by each variable that the program or a library uses."""
    reads = _VariableReads(log)
    reads.install()
    own_options.install(log)
    return reads.noted


class _VariableReads:
    """Every use of os.environ encodes its key first. A hook there has returned before any KeyError is raised."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.noted: set[str] = set()
        self._listed: dict[str, str] = {}

    def install(self) -> None:
        wrap(os.environ, "encodekey", self._on_key)
        wrap(os.environ, "decodekey", self._on_listed)

    def _on_listed(self, original: Function, encoded: Any) -> str:
        name = original(encoded)
        self._listed[name] = name
        return name

    def _on_key(self, original: Function, name: Any) -> Any:
        encoded = original(name)
        # Copying the environment looks up the very strings that listing it gave, and is no interest in any of them.
        if name not in self.noted and self._listed.get(name) is not name and len(self.noted) < _MOST_VARIABLES:
            self._note(str(name), vars(os.environ).get("_data", {}).get(encoded))
        return encoded

    def _note(self, name: str, stored: bytes | str | None) -> None:
        methods, asker = _callers()
        if asker is None or asker.f_code.co_filename.startswith(places.PROBE_FOLDER) or places.is_standard(asker):
            return
        self.noted.add(name)
        # What the program sets for itself cannot be set from outside, and torch's switches come from a table.
        if "__getitem__" not in methods or places.package_of(asker) == "torch":
            return
        value = _default(name, methods, asker) if stored is None else os.fsdecode(stored)
        is_boolean = value is None or state_of(value) is not None
        setting = {
            "kind": "variable",
            "name": name,
            "form": "boolean" if is_boolean else "other",
            "value": value if is_boolean else None,
            "given": stored is not None,
            "library": own_options.library_of(asker),
        }
        self._log.emit("setting", setting=setting)


def _callers() -> tuple[dict[str, FrameType], FrameType | None]:
    """The methods of os.environ that are running, by name, and the code that called the outermost."""
    methods = {}
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(places.PROBE_FOLDER):
        frame = frame.f_back
    while frame and frame.f_globals.get("__name__") in _MAPPING_MODULES:
        methods[frame.f_code.co_name] = frame
        frame = frame.f_back
    return methods, frame


def _default(name: str, methods: dict[str, FrameType], asker: FrameType) -> str | None:
    """What the program takes an unset variable for. None if it does not say."""
    named = (methods[method].f_locals.get(parameter) for method, parameter in _DEFAULT_OF.items() if method in methods)
    default = next(named, None)
    if default is None and name not in asker.f_code.co_consts:
        default = _default_of_helper(asker)
    if type(default) in (bool, int):
        return str(int(default))  # type: ignore[arg-type]
    if type(default) is str:
        return default or "0"
    return None if default is None or type(default) is object else type(default).__name__


def _default_of_helper(helper: FrameType) -> Any:
    """Large projects read all their variables through one function or class, which applies the default itself."""
    code = helper.f_code
    if "default" in (*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], *code.co_freevars):
        return helper.f_locals.get("default")
    if code.co_varnames[:1] == ("self",) and code.co_argcount == 1:
        with contextlib.suppress(AttributeError):
            return object.__getattribute__(helper.f_locals.get("self"), "__dict__").get("default")
    return None
