"""Let a script make tensor subclasses, which torch refuses to do in these ways under a dispatch mode."""

from __future__ import annotations

from typing import Any

import torch

from ..base.hooks import Function, wrap
from ..ops.tensors import is_plain, tensors_in


def install() -> None:
    def make(original: Function, *args: Any, **kwargs: Any) -> Any:
        if args[0] is torch.Tensor or not all(map(is_plain, tensors_in(args))):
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
