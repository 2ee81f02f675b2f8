"""The changes that an experiment makes through torch's own switches and functions."""

from __future__ import annotations

import os
from typing import Any

import torch

from ..base import switches
from ..base.hooks import Function, after_import, wrap
from ..base.plan import Plan
from ..kernels.subclasses import share_wrapped_attention
from ..kernels.triton import precision
from . import redirect, widen

_ATTENTION_BACKENDS = ("cudnn", "flash", "mem_efficient")
_TF32_VARIABLES = (
    "HIPBLASLT_ALLOW_TF32",
    "MIOPEN_TF32_OVERRIDE",
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
)


def apply(plan: Plan) -> None:
    if plan.has("deterministic"):
        _deterministic()
    if plan.has("no_tf32"):
        _no_tf32()
    if plan.has("float64"):
        widen.install(torch.float64)
    elif plan.has("float32"):
        widen.install(torch.float32)
    if plan.side == "cpu" or plan.has("float32") or plan.has("float64"):
        # A script may pin an attention kernel that only a GPU has, or only in 16 bits.
        wrap(torch._C, "_set_sdp_use_math", lambda original, enabled: original(True))
    if plan.has("synchronise"):
        _blocking_copies()
    if plan.has("same_draws") and plan.side == "gpu":
        redirect.use_cpu_generators()
        _unfuse_dropout()
    if plan.has("eager_draws"):
        after_import("torch._inductor.config", lambda config: setattr(config, "fallback_random", True))
    if plan.has("no_dropout"):
        _no_fused_dropout()
    for name in plan.targets("switch"):
        if switches.WORKAROUNDS[name].is_python:
            exec(switches.WORKAROUNDS[name].paste, {})


def _deterministic() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch._C._set_deterministic_algorithms(True)
    _hold_cudnn_switch("deterministic", True)
    _hold_cudnn_switch("benchmark", False)
    if hasattr(torch._C, "_set_deterministic_fill_uninitialized_memory"):
        # Filling `empty` with NaN would be a second change.
        torch._C._set_deterministic_fill_uninitialized_memory(False)


def _no_tf32() -> None:
    """Turn it off, and keep the script from turning it on again."""
    os.environ.update(dict.fromkeys(_TF32_VARIABLES, "0"))
    precision.multiply_in_float32()
    torch.backends.cuda.matmul.allow_tf32 = False
    _hold_cudnn_switch("allow_tf32", False)
    for setter in ("_set_cublas_allow_tf32", "_set_float32_matmul_precision", "_set_fp32_precision_setter"):
        wrap(torch._C, setter, lambda original, *values: None)


def _hold_cudnn_switch(name: str, value: bool) -> None:
    setattr(torch.backends.cudnn, name, value)
    vars(type(torch.backends.cudnn))[name].setter = lambda value: None


def _blocking_copies() -> None:
    def blocking(original: Function, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        for tensor in (result, *args[:2]):
            if isinstance(tensor, torch.Tensor) and tensor.is_cuda:
                torch.cuda.synchronize(tensor.device)
        return result

    for name in ("to", "copy_", "cuda", "type"):
        wrap(torch.Tensor, name, blocking)


def _dropout_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> float:
    return args[4] if len(args) > 4 else kwargs.get("dropout_p", 0.0)


def _enable_attention(backends: dict[str, bool]) -> None:
    for name, enabled in backends.items():
        getattr(torch.backends.cuda, f"enable_{name}_sdp")(enabled)


def _unfuse_dropout() -> None:
    """Attention and RNN kernels draw their masks inside. Take the paths that the CPU takes, which draw outside."""

    def attention(original: Function, *args: Any, **kwargs: Any) -> Any:
        if not _dropout_of(args, kwargs):
            return original(*args, **kwargs)
        cuda = torch.backends.cuda
        names = [name for name in (*_ATTENTION_BACKENDS, "math") if hasattr(cuda, f"enable_{name}_sdp")]
        before = {name: getattr(cuda, f"{name}_sdp_enabled")() for name in names}
        _enable_attention({name: name == "math" for name in names})
        try:
            return original(*args, **kwargs)
        finally:
            _enable_attention(before)

    def recurrent(original: Function, layer: Any, *args: Any, **kwargs: Any) -> Any:
        enabled = torch.backends.cudnn.enabled
        torch._C._set_cudnn_enabled(enabled and not (layer.training and layer.dropout))
        try:
            return original(layer, *args, **kwargs)
        finally:
            torch._C._set_cudnn_enabled(enabled)

    _wrap_fused_dropout(attention, recurrent)


def _no_fused_dropout() -> None:
    """With no mask drawn inside, the same attention and RNN kernels can be audited."""

    def attention(original: Function, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 4:
            return original(*args[:4], 0.0, *args[5:], **kwargs)
        return original(*args, **{**kwargs, "dropout_p": 0.0})

    def recurrent(original: Function, layer: Any, *args: Any, **kwargs: Any) -> Any:
        layer.dropout = 0.0
        return original(layer, *args, **kwargs)

    _wrap_fused_dropout(attention, recurrent, in_compiled_code=True)
    share_wrapped_attention()


def _wrap_fused_dropout(attention: Function, recurrent: Function, in_compiled_code: bool = False) -> None:
    wrap(torch.nn.functional, "scaled_dot_product_attention", attention, in_compiled_code)
    for layer in (torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU):
        wrap(layer, "forward", recurrent)
