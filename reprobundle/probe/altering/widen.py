"""Run a script in a wider float type than it asks for."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..base.hooks import Function, instruments_off, is_traced, wrap
from ..ops.function_modes import enter_transparent_mode
from ..ops.tensors import HALF_TYPES, map_tensors

_CASTS = {"half": torch.float16, "bfloat16": torch.bfloat16, "float": torch.float32}
# These read a tensor's bits or its description, so they must see it as it is.
_UNTOUCHED = ("view", "__get__", "__set__", "__setitem__", "__deepcopy__", "__reduce_ex__", "untyped_storage")


def install(target: torch.dtype) -> None:
    wider = dict.fromkeys(HALF_TYPES, target)
    if target == torch.float64:
        wider.update({torch.float32: torch.float64, torch.complex64: torch.complex128})
        torch.set_default_dtype(target)

    def no_autocast(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        self._enabled = False

    wrap(torch, "set_default_dtype", lambda original, dtype: original(wider.get(dtype, dtype)))
    wrap(torch.autocast, "__init__", no_autocast)
    enter_transparent_mode(lambda: _Widen(wider))


class _Widen(TorchFunctionMode):
    def __init__(self, wider: dict[torch.dtype, torch.dtype]) -> None:
        super().__init__()
        self._wider = wider

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in _UNTOUCHED or (not is_traced() and instruments_off):
            return func(*args, **kwargs)
        if _CASTS.get(name) in self._wider:
            return args[0].to(self._wider[_CASTS[name]], **kwargs)
        # Tensors read from files arrive narrow. They widen when used, unless they are the one being written.
        in_place = name.endswith("_") and not name.endswith("__")
        args = (*args[:in_place], *(self._widen(arg) for arg in args[in_place:]))
        kwargs = {key: value if key == "out" else self._widen(value) for key, value in kwargs.items()}
        return func(*args, **kwargs)

    def _widen(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return self._wider.get(value, value)
        return map_tensors(
            lambda tensor: tensor.to(self._wider[tensor.dtype]) if tensor.dtype in self._wider else tensor, value
        )
