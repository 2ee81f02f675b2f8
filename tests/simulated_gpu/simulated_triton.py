"""Triton on the simulated GPU. Its compiler stops at Triton IR, and Triton's own interpreter stands for the device.

That interpreter uses real addresses, so a test that strays outside a tensor must own the memory around it.
"""

import contextlib
import inspect
import sys
import types

import torch
import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter

TARGET = GPUTarget("cuda", 90, 32)
faults = []


def call_with_known(function, **offered):
    """Each release of Triton takes another selection of these."""
    return function(**{name: offered[name] for name in inspect.signature(function).parameters})


@contextlib.contextmanager
def interpreting():
    """The interpreter patches the language, and does not put all of it back."""
    owners = [tl, tl.core, tl.math, tl.tensor, tl.dtype, triton.JITFunction]
    owners += filter(None, [getattr(tl.core, "tensor_descriptor_base", None)])
    saved = [dict(vars(owner)) for owner in owners]
    patch = interpreter._patch_lang_tensor

    def patch_for_any_numpy(tensor, *scope):
        patch(tensor, *scope)
        tensor.__index__ = lambda self: self.handle.data.item()

    interpreter._patch_lang_tensor = patch_for_any_numpy
    triton.JITFunction.__call__ = lambda self, *args, **kwargs: interpreter.InterpretedFunction(self.fn)(
        *args, **kwargs
    )
    try:
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
            yield
    finally:
        interpreter._patch_lang_tensor = patch
        for owner, attributes in zip(owners, saved, strict=True):
            for name, value in list(vars(owner).items()):
                if name not in attributes:
                    delattr(owner, name)
                elif value is not attributes[name]:
                    setattr(owner, name, attributes[name])


class Compiled:
    function = packed_metadata = launch_enter_hook = launch_exit_hook = None

    def __init__(self, src, target, options, **_):
        backend, context, stages = triton.compiler.make_backend(target), ir.context(), {}
        self.src, self.metadata = src, backend.parse_options(options)
        ir.load_dialects(context)
        backend.load_dialects(context)
        language = getattr(src, "language", None)
        call_with_known(backend.add_stages, stages=stages, options=self.metadata, language=language)
        module = call_with_known(
            src.make_ir,
            target=target,
            options=self.metadata,
            codegen_fns=call_with_known(backend.get_codegen_implementation, options=self.metadata),
            module_map=backend.get_module_map(),
            context=context,
        )
        self.asm = {"ttir": str(stages["ttir"](module, {}))}

    def launch_metadata(self, *_):
        return None

    def run(self, x, y, z, *rest):
        arguments = rest[6:]
        if "triton_last_program" in faults:
            x -= 1
        with interpreting():
            interpreter.InterpretedFunction(self.src.fn.fn)[x, y, z](*arguments)


def time_trials(launch, quantiles):
    for _ in range(3):
        launch()
    return [1.0 for _ in quantiles]


DRIVER = types.SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: TARGET,
    get_benchmarker=lambda: time_trials,
)


def install(planted, assign=setattr):
    """A test that shares its process passes `monkeypatch.setattr`."""
    assign(sys.modules[__name__], "faults", planted)
    assign(triton.compiler, "compile", Compiled)
    config = triton.runtime.driver
    assign(config, "_active" if hasattr(config, "_active") else "active", DRIVER)
