"""From a live call on any device to a `Call` that can be judged."""

from __future__ import annotations

import functools
from dataclasses import replace

import torch

from .. import facts, switches
from ..calls import CPU, Arguments, Outputs, copy_to, device_of, outputs_of
from ..operators import Kind, Operator
from ..tensors import is_plain, tensors_in
from .noise import attempt
from .subject import Call

_AMD_WITH_TF32 = ("gfx942", "gfx950")


def obstacle(operator: Operator, arguments: Arguments) -> str | None:
    """Why this call cannot be audited, if it cannot."""
    if operator.kind is Kind.FOREIGN:
        return "a custom operator"
    if not all(map(is_plain, tensors_in(arguments))):
        return "it takes a sparse, nested or quantized tensor"
    if device_of(arguments) != CPU and torch.cuda.is_current_stream_capturing():
        return "it was captured in a CUDA graph"
    return None


def after_call(operator: Operator, live: Arguments, before: Arguments, outputs: Outputs) -> Call:
    architecture = _architecture(device_of(live))
    if architecture != "cpu":
        torch.cuda.synchronize()  # a non-blocking copy may still be filling an output
    family = operator.tf32_family
    has_tf32 = architecture in _AMD_WITH_TF32 or (architecture.startswith("sm_") and int(architecture[3:]) >= 80)
    tf32 = has_tf32 and family is not None and switches.tf32_allowed(torch, family)
    return Call(operator, before, _on_cpu(outputs), architecture, tf32)


def run_again(call: Call, live: Arguments) -> Call | None:
    """Make the call anew, on the devices that the live arguments are on."""

    def run() -> Outputs:
        arguments = copy_to(call.arguments, CPU, like=live)
        outputs = outputs_of(call.operator, arguments, call.operator.invoke(arguments))
        return _on_cpu({name: outputs[name] for name in call.outputs})

    outputs = attempt(run)
    return replace(call, outputs=outputs) if outputs else None


@functools.lru_cache(maxsize=None)
def _architecture(device: torch.device) -> str:
    return "cpu" if device == CPU else facts.architecture(torch.cuda.get_device_properties(device))


def _on_cpu(outputs: Outputs) -> Outputs:
    return {name: tensor.detach().to(CPU, copy=True) for name, tensor in outputs.items()}
