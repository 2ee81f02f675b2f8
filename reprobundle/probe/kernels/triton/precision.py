"""Turn TF32 off in tl.dot, which uses it for float32 whatever torch's switches say."""

from __future__ import annotations

import os
from typing import Any

from ...base.hooks import after_import

_VARIABLE = "TRITON_F32_DEFAULT"


def multiply_in_float32() -> None:
    after_import("triton", _set_variable)


def _set_variable(triton: Any) -> None:
    """A release whose cache ignores the variable would hand these kernels to later runs."""
    if _VARIABLE not in os.environ:
        os.environ[_VARIABLE] = "ieee"
        if _VARIABLE not in getattr(triton._C.libtriton, "get_cache_invalidating_env_vars", dict)():
            del os.environ[_VARIABLE]
