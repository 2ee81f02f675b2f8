"""From a live call on any device to a `Call` that can be judged."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, Callable

import torch

from ...base import switches
from ...hardware import facts
from ...ops.calls import CPU, Arguments, Outputs, copy_to, device_of, outputs_of, wait_for_calls
from ...ops.operators import RESERVES, SCRATCH_ARGUMENTS, Operator
from ...ops.rules.rule import Kind
from ...ops.tensors import is_inexact, is_plain, map_tensors, raw_bytes, storage_id, tensors_in
from ..call import Call
from ..judging.noise import attempt

_MOST_ELEMENTS_RECHECKED = 1 << 20
_AMD_WITH_TF32 = ("gfx942", "gfx950")


def why_unauditable(operator: Operator, arguments: Arguments) -> str | None:
    """Why this call cannot be audited, if it cannot."""
    if operator.kind is Kind.CUSTOM:
        return "a custom operator"
    if not all(map(is_plain, tensors_in(arguments))):
        return "it takes a sparse, nested or quantized tensor"
    if device_of(arguments) != CPU and torch.cuda.is_current_stream_capturing():
        return "it was captured in a CUDA graph"
    return None


def observe(operator: Operator, live: Arguments, execute: Callable[[], Any]) -> tuple[Any, Call | None]:
    """Make a call. Give what it returned and, unless it cannot be audited, a copy of it to judge."""
    before = None if why_unauditable(operator, live) else copy_to(live, CPU)
    returned = execute()
    return returned, None if before is None else observed(operator, live, before, returned)


def observed(operator: Operator, live: Arguments, before: Arguments, returned: Any) -> Call | None:
    """The second half of `observe`."""
    outputs = outputs_of(operator, live, None if operator.rule.is_mutating_composite else returned)
    if not all(map(is_plain, outputs.values())):
        return None
    return after_call(operator, live, before, {**outputs, **_illegally_mutated_inputs(operator, live, before, outputs)})


def after_call(
    operator: Operator, live: Arguments, before: Arguments, outputs: Outputs, relaxed: bool | None = None
) -> Call:
    architecture = _architecture(device_of(live))
    if architecture != "cpu":
        wait_for_calls(device_of(live))  # a non-blocking copy may still be filling an output
    return with_relaxation(Call(operator, before, _on_cpu(outputs), architecture), relaxed)


def with_relaxation(call: Call, relaxed: bool | None = None) -> Call:
    """As the switches are now, unless `relaxed` says how they were."""
    if relaxed is None:
        family = call.operator.rule.tf32_family
        relaxed = family is not None and is_relaxed(family, call.architecture, call.narrowest)
    return replace(call, relaxed=relaxed)


def observe_on_device(operator: Operator, live: Arguments, execute: Callable[[], Any]) -> tuple[Any, Call]:
    """As `observe`, but nothing leaves its device, and only what the call may change is copied."""
    before = clone_mutated_inputs(operator, live)
    returned = execute()
    return returned, observed_on_device(operator, live, before, returned)


def observed_on_device(operator: Operator, live: Arguments, before: Arguments, returned: Any) -> Call:
    """The second half of `observe_on_device`."""
    if live.get("non_blocking") and device_of(live) != CPU:
        wait_for_calls(device_of(live))
    return Call(operator, before, outputs_of(operator, live, returned), _architecture(device_of(live)))


def clone_mutated_inputs(operator: Operator, live: Arguments) -> Arguments:
    """The arguments, with copies of those that the call reads and that lie in memory that it writes."""
    changed = [*operator.written, *(name for name in RESERVES if name in live)]
    if not changed:
        return live
    written = {storage_id(tensor) for name in changed for tensor in tensors_in(live[name])}
    exposed = {
        name: value
        for name, value in live.items()
        if name not in operator.write_only and any(storage_id(tensor) in written for tensor in tensors_in(value))
    }
    tensors = list(tensors_in(exposed))
    if len(tensors) == len(written) == len(set(map(storage_id, tensors))) and all(map(_owns_its_memory, tensors)):
        return {**live, **map_tensors(torch.Tensor.clone, exposed)}  # the same copy, in a tenth of the time
    return {**live, **copy_to(exposed, CPU, like=exposed)}


def _owns_its_memory(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.storage_offset()


def _illegally_mutated_inputs(operator: Operator, live: Arguments, before: Arguments, outputs: Outputs) -> Outputs:
    """The inputs that the call changed although its schema says that it only reads them."""
    written = {storage_id(tensor) for tensor in outputs.values()}
    return {
        name: tensor
        for name, tensor in live.items()
        if isinstance(tensor, torch.Tensor)
        and name not in (*SCRATCH_ARGUMENTS, *operator.written)
        and is_inexact(tensor.dtype)
        and tensor.numel() <= _MOST_ELEMENTS_RECHECKED
        and storage_id(tensor) not in written
        and tensor.shape == before[name].shape
        and raw_bytes(tensor) != raw_bytes(before[name])
    }


def is_relaxed(family: str | None, architecture: str, narrowest: torch.dtype) -> bool:
    if family is None:
        return False
    if architecture == "cpu":
        return narrowest == torch.float32 and switches.cpu_float32_is_relaxed(torch, family)
    if narrowest == torch.float16:
        return bool(getattr(torch._C, "_get_cublas_allow_fp16_accumulation", bool)())
    has_tf32 = architecture in _AMD_WITH_TF32 or (architecture.startswith("sm_") and int(architecture[3:]) >= 80)
    return has_tf32 and narrowest in (torch.float32, torch.complex64) and switches.tf32_allowed(torch, family)


def run_again(call: Call, live: Arguments) -> Call | None:
    """Make the call anew, on the devices that the live arguments are on."""

    def run() -> Outputs:
        arguments = copy_to(call.arguments, CPU, like=live)
        outputs = outputs_of(call.operator, arguments, call.operator.invoke(arguments))
        return _on_cpu({name: outputs[name] if name in outputs else arguments[name] for name in call.outputs})

    outputs = attempt(run)
    return replace(call, outputs=outputs) if outputs else None


def identical(one: Call, other: Call, names: Any = None) -> bool:
    return all(
        raw_bytes(one.outputs[name]) == raw_bytes(other.outputs[name])
        for name in (one.outputs if names is None else names)
    )


@functools.lru_cache(maxsize=None)
def _architecture(device: torch.device) -> str:
    return "cpu" if device == CPU else facts.architecture(torch.cuda.get_device_properties(device))


def _on_cpu(outputs: Outputs) -> Outputs:
    return {name: tensor.detach().to(CPU, copy=True) for name, tensor in outputs.items()}
