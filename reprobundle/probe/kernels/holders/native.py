"""Tell the native code that a CPU path may call from the code that may launch a kernel."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, NoReturn

NO_PATH = "it has no CPU path"
_TRUSTED_PACKAGES = ("torch", "numpy", "builtins")


class Refusal(BaseException):
    """The message says why, as a clause. It is no Exception, which the holder's code might catch."""


class Forbidden:
    """It stands for a native object, such as a compiled kernel that is bound to the GPU's buffers."""

    def __getattr__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Refusal(NO_PATH)

    __call__ = __getitem__ = __getattr__


@functools.lru_cache(maxsize=None)
def is_trusted(module: str) -> bool:
    """Whether its native code is safe with CPU tensors."""
    package = module.partition(".")[0]
    if package in ("ctypes", "_ctypes"):
        return False
    if package in _TRUSTED_PACKAGES or package in sys.builtin_module_names:
        return True
    if hasattr(sys, "stdlib_module_names"):
        return package in sys.stdlib_module_names
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return file.startswith(os.path.dirname(os.__file__)) and "-packages" not in file
