"""End a warm run without taking its libraries apart, which takes longer than many scripts do."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
import threading
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, ModuleType

from ..base import places
from .namespaces import namespace_of

_LASTING = (ModuleType, type, FunctionType, BuiltinFunctionType, str, int, float, PurePath)


def end_quickly() -> None:
    """For a script that has reached its last line. What Python does for the script's own objects is still done."""
    if _has_other_thread():
        return
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for module in reversed(list(sys.modules.values())):
        namespace = namespace_of(module)
        if isinstance(file := namespace.get("__file__"), str) and places.is_user_file(file):
            # A finalizer may still need the module's imports, functions and constants.
            for name in reversed([name for name, value in namespace.items() if _may_need_finalizing(name, value)]):
                namespace.pop(name, None)
    gc.collect()
    unclosed = [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]
    for stream in (*reversed(unclosed), sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):  # it is closed already
            stream.flush()  # type: ignore[union-attr]
    ctypes.CDLL(None).fflush(None)
    os._exit(0)


def _has_other_thread() -> bool:
    """One that is in the script's code would meet the names that are deleted here."""
    frames = sys._current_frames()
    return any(places.users_line(frame) for thread, frame in frames.items() if thread != threading.get_ident())


def _may_need_finalizing(name: str, value: object) -> bool:
    return not (name.startswith("__") or issubclass(type(value), _LASTING))
