"""Keep tensor subclasses, such as that of causal_lower_right, working under the probe's modes and wrappers."""

from __future__ import annotations

from typing import Any

import torch

from ..base.hooks import Function, wrap
from ..ops.tensors import is_plain, tensors_in


def install() -> None:
    """Call it after attention has been wrapped."""
    _allow_construction()
    share_wrapped_attention()


def share_wrapped_attention() -> None:
    """Dynamo's graphs call it by the native name, and a subclass knows it by comparing that with the public one."""
    name = "scaled_dot_product_attention"
    if hasattr(torch._C._nn, name):
        setattr(torch._C._nn, name, getattr(torch.nn.functional, name))


def _allow_construction() -> None:
    """Under a dispatch mode, torch refuses to turn a new tensor into a subclass."""

    takes_tensor = torch.__version__ >= (2, 0)  # before that, it refuses Tensor itself

    def make(original: Function, *args: Any, **kwargs: Any) -> Any:
        if (args[0] is torch.Tensor and takes_tensor) or not all(map(is_plain, tensors_in(args))):
            return original(*args, **kwargs)
        # It only allocates or aliases, so there is nothing to miss. Old releases hold this for as long as it lives.
        unseen: Any = torch._C._DisableTorchDispatch()
        try:
            if not hasattr(unseen, "__enter__"):
                return original(*args, **kwargs)
            with unseen:
                return original(*args, **kwargs)
        finally:
            del unseen

    wrap(torch.Tensor, "__new__", make)
    if torch.__version__ < (2, 11):  # later ones set the modes aside themselves
        wrap(torch.Tensor, "as_subclass", make)
