"""Let a script that hard-codes `cuda` run on the CPU."""

from __future__ import annotations

import abc
import contextlib
import itertools
import sys
import time
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..base.hooks import Function, after_import, is_traced, wrap
from ..base.places import frames, is_user_file
from ..kernels.triton import without_gpu
from ..ops.function_modes import enter_transparent_mode
from ..ops.tensors import StorageNotes, is_plain
from . import redirect_ranks

_NO_EFFECT = (
    "empty_cache",
    "init",
    "ipc_collect",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "set_device",
    "set_per_process_memory_fraction",
    "set_rng_state",
    "set_stream",
    "synchronize",
)
_ZERO = ("current_device", "max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved")


def names_gpu(device: Any) -> bool:
    if isinstance(device, torch.device):
        return device.type == "cuda"
    return type(device) is int or (isinstance(device, str) and device.partition(":")[0] == "cuda")


def to_cpu(device: Any) -> Any:
    return "cpu" if names_gpu(device) else device


def install(claim_gpu: bool, ranks: int) -> None:
    """With `claim_gpu`, the script itself is told that there is a GPU, for those that refuse to run without one."""
    _stand_in_for_cuda(claim_gpu, ranks)
    redirect_ranks.install(ranks)
    without_gpu.install()
    use_cpu_generators()
    _redirect_autocast()
    _redirect_loading()
    after_import("transformers.training_args", _redirect_trainer)
    wrap(torch, "set_default_tensor_type", lambda original, kind: original(_cpu_tensor_type(kind)))
    after_import("torch.utils._device", _redirect_default_device)
    enter_transparent_mode(_Redirect)


def use_cpu_generators() -> None:
    native = torch.Generator

    class Meta(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, native)

    class Generator(metaclass=Meta):
        def __new__(cls, device: Any = "cpu") -> Any:
            return native(to_cpu(device))

    torch.Generator = Generator


class _Redirect(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name == "cuda":
            return _moved(args[0], args[0].to(memory_format=kwargs.get("memory_format", torch.preserve_format)))
        if name == "pin_memory":
            return args[0].clone()
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if name == "type" and len(args) == 2:
            args = (args[0], _cpu_tensor_type(args[1]))
        if name == "to" and len(args) > 1 and names_gpu(args[1]):
            return _moved(args[0], func(args[0], "cpu", *args[2:], **kwargs))
        if name != "device" and names_gpu(kwargs.get("device")):
            kwargs["device"] = "cpu"
            return _moved(args[0] if name == "to" else None, func(*args, **kwargs))
        return func(*args, **kwargs)


_believed_on_gpu: StorageNotes[bool] = StorageNotes()


def _moved(source: Any, result: Any) -> Any:
    """A move to the GPU is a copy. Scripts that compare the two devices rely on that."""
    if is_traced() or not isinstance(result, torch.Tensor) or not is_plain(result):
        return result
    if result is source and not _believed_on_gpu.get(source):
        result = source.clone()
    _believed_on_gpu.put(result, True)
    return result


def _cpu_tensor_type(kind: Any) -> Any:
    return kind.replace("torch.cuda.", "torch.") if isinstance(kind, str) else kind


def _stand_in_for_cuda(claim_gpu: bool, ranks: int) -> None:
    def claimed_gpus() -> int:
        if claim_gpu and any(is_user_file(frame.f_code.co_filename) for frame in itertools.islice(frames(), 1)):
            return max(ranks, 1)
        return ranks if ranks and redirect_ranks.launcher_is_asking() else 0

    def answering(value: Any) -> Function:
        return lambda original, *args, **kwargs: value

    properties = SimpleNamespace(name="cpu", major=0, minor=0, total_memory=0, multi_processor_count=0, gcnArchName="")
    answers = {
        **dict.fromkeys(_NO_EFFECT),
        **dict.fromkeys(_ZERO, 0),
        "current_stream": _Stream(),
        "default_stream": _Stream(),
        "get_device_capability": (0, 0),
        "get_device_name": "cpu",
        "get_device_properties": properties,
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "mem_get_info": (0, 0),
        "memory_summary": "",
        "stream": contextlib.nullcontext(),
    }
    for name, value in answers.items():
        wrap(torch.cuda, name, answering(value))
    wrap(torch.cuda, "is_available", lambda original: claimed_gpus() > 0)
    wrap(torch.cuda, "device_count", lambda original: claimed_gpus())
    for name, stand_in in (("Event", _Event), ("Stream", _Stream), ("device", _Device)):
        # Torch 2.5 checks for these abstract bases as it loads dynamo, which every optimizer makes it do.
        for base in getattr(torch.cuda, name).__mro__[1:]:
            if isinstance(base, abc.ABCMeta) and base is not abc.ABC:
                base.register(stand_in)
        setattr(torch.cuda, name, stand_in)
    for name in dir(torch.cuda):
        if name.endswith("Tensor") and name != "Tensor" and hasattr(torch, name):
            setattr(torch.cuda, name, getattr(torch, name))


class _Device(contextlib.nullcontext):  # type: ignore[type-arg]
    def __init__(self, device: Any) -> None:
        super().__init__()


class _Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._seconds = 0.0

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: _Event) -> float:
        return (end._seconds - self._seconds) * 1000

    def synchronize(self, *waited_for: Any) -> None:
        """The CPU has always finished."""

    def query(self) -> bool:
        return True

    wait = synchronize


class _Stream(contextlib.nullcontext):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)

    def record_event(self, event: Any = None) -> _Event:
        return event or _Event()

    synchronize = wait_event = wait_stream = _Event.synchronize
    query = _Event.query


def _redirect_autocast() -> None:
    def start(original: Function, self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
            if dtype == torch.float16 and torch.__version__ < (2, 2):  # its CPU refuses that, even when disabled
                dtype, args, kwargs = torch.bfloat16, (), {"enabled": False}
        original(self, device_type, dtype, *args, **kwargs)

    wrap(torch.autocast, "__init__", start)


def _redirect_default_device(module: Any) -> None:
    wrap(module.DeviceContext, "__init__", lambda original, self, device: original(self, to_cpu(device)))


def _redirect_loading() -> None:
    def restore(original: Function, storage: Any, location: Any) -> Any:
        return original(storage, to_cpu(location))

    def load_file(original: Function, filename: Any, device: Any = "cpu", *args: Any, **kwargs: Any) -> Any:
        return original(filename, to_cpu(device), *args, **kwargs)

    def on_transformers(module: Any) -> None:
        original = module.PreTrainedModel.from_pretrained.__func__

        def from_pretrained(cls: Any, *args: Any, **kwargs: Any) -> Any:
            placement = kwargs.get("device_map")
            if isinstance(placement, dict):
                kwargs["device_map"] = {name: to_cpu(device) for name, device in placement.items()}
            elif placement is not None:
                kwargs["device_map"] = "cpu"
            return original(cls, *args, **kwargs)

        from_pretrained.__doc__ = original.__doc__
        module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)

    wrap(sys.modules["torch.serialization"], "default_restore_location", restore)
    after_import("safetensors.torch", lambda module: wrap(module, "load_file", load_file))
    after_import("transformers.modeling_utils", on_transformers)


def _redirect_trainer(module: Any) -> None:
    """With no GPU, Trainer refuses bf16 and tf32. It has no float16 autocast for a CPU, so that becomes float32."""

    def check(original: Function, settings: Any) -> None:
        setattr(settings, "use_cpu" if hasattr(settings, "use_cpu") else "no_cuda", True)
        settings.tf32, settings.fp16 = None, False
        original(settings)

    wrap(module.TrainingArguments, "__post_init__", check)
