"""Compute what a call should have given: in float64, from contiguous copies."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any, Callable

import torch

from ..ops.calls import CPU, Arguments, Outputs, device_of, outputs_of
from ..ops.rules.rule import PACKED_FLOATS, Kind
from ..ops.tensors import is_inexact, map_tensors, tensors_in, wide_dtype
from .call import Call

# Applied to each argument, by name, after it is widened.
Alteration = Callable[[str, Any], Any]

_MOST_TRIALS = 32
# By operator, the arguments that its kernel takes only in their own dtype.
_NEVER_WIDE: dict[str, tuple[str, ...]] = {}


def widened(
    call: Call, alter: Alteration | None = None, floats: torch.dtype = torch.float64, kept: tuple[str, ...] = ()
) -> Arguments:
    """The arguments in float64, as contiguous copies: a kernel that mishandles strides may do so in float64 too."""
    operator = call.operator
    keep_dtype = operator.rule.keeps_dtype
    promotes = not call.float_inputs and any(is_inexact(tensor.dtype) for tensor in call.outputs.values())

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype in PACKED_FLOATS:
            return _contiguous_copy(tensor.view(torch.uint8))
        dtype = tensor.dtype if keep_dtype else wide_dtype(tensor.dtype, floats)
        if promotes and operator.kind is Kind.ELEMENTWISE and not is_inexact(dtype):
            dtype = torch.float64  # exp of an integer
        return tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)

    arguments = map_tensors(widen, call.arguments)
    for name in kept:
        arguments[name] = map_tensors(_contiguous_copy, call.arguments[name])
    for name, value in arguments.items():
        if isinstance(value, torch.dtype) and not keep_dtype:
            arguments[name] = wide_dtype(value, floats)
    first = next(iter(call.outputs.values()), None)
    is_factory = next(tensors_in(arguments), None) is None
    if (
        arguments.get("dtype", "absent") is None
        and first is not None
        and (promotes or is_factory)
        and not operator.written
    ):
        arguments["dtype"] = wide_dtype(first.dtype, floats)
    if arguments.get("half_to_float"):
        arguments["half_to_float"] = False
    if operator.rule.reference_arguments:
        arguments.update(operator.rule.reference_arguments(call, arguments))
    return {name: alter(name, value) for name, value in arguments.items()} if alter else arguments


def _contiguous_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def evaluate(
    call: Call, alter: Alteration | None = None, function: Any = None, floats: torch.dtype = torch.float64
) -> Outputs:
    """The reference's outputs. A `function` with the operator's own signature is used in place of the reference."""
    if function or call.operator.rule.reference or call.operator.rule.runs_users_code:
        return _evaluate(call, widened(call, alter, floats), function)
    try:
        return _evaluate(call, widened(call, alter, floats, _NEVER_WIDE.get(call.operator.full_name, ())))
    except (RuntimeError, TypeError, ValueError):
        # A GPU may not survive a call that it should have refused.
        found = None if alter or device_of(call.arguments) != CPU else _with_fewer_widened(call, floats)
        if found is None:
            raise
        return found


def _with_fewer_widened(call: Call, floats: torch.dtype) -> Outputs | None:
    """Scales, zero points and statistics may have a fixed dtype. Find the fewest arguments that must keep theirs.

    The first is always widened, or the reference would be the call itself.
    """
    names = [name for name, value in call.arguments.items() if any(is_inexact(t.dtype) for t in tensors_in(value))]
    subsets = (each for count in range(1, len(names)) for each in itertools.combinations(names[1:], count))
    for kept in itertools.islice(subsets, _MOST_TRIALS):
        with contextlib.suppress(RuntimeError, TypeError, ValueError):
            outputs = _evaluate(call, widened(call, None, floats, kept))
            _NEVER_WIDE[call.operator.full_name] = kept
            return outputs
    return None


def _evaluate(call: Call, arguments: Arguments, function: Any = None) -> Outputs:
    operator = call.operator
    spoiled = {name: arguments[name].clone() for name in call.outputs if only_read(call, name)}
    written = operator.rule.reference
    returned = written.function(**arguments) if written and not function else operator.invoke(arguments, function)
    if written and not function and operator.rule.fills_out and operator.write_only:
        arguments[operator.write_only[0]] = returned
    outputs = {**outputs_of(operator, arguments, returned), **spoiled}
    return {name: tensor for name, tensor in outputs.items() if _matters(call, name, tensor)}


def evaluate_on(call: Call, function: Callable[[torch.Tensor], torch.Tensor]) -> Outputs:
    """The reference's outputs after `function` is applied to each float tensor and each scalar factor."""

    def alter(name: str, value: Any) -> Any:
        if name in ("alpha", "beta", "value") and not isinstance(value, torch.Tensor):
            return function(torch.tensor(value, dtype=torch.complex128)).real.item()
        return map_tensors(
            lambda tensor: function(tensor).to(tensor.dtype) if is_inexact(tensor.dtype) else tensor, value
        )

    return evaluate(call, alter)


def only_read(call: Call, output: str) -> bool:
    """Whether this "output" is an input that the call had no right to change."""
    return output in call.arguments and output not in call.operator.written


def has_definition(call: Call) -> bool:
    """Whether the reference is written from the mathematics, and so shares no kernel with either device."""
    reference = call.operator.rule.reference
    return reference is not None and reference.is_definition


def _matters(call: Call, name: str, reference: torch.Tensor) -> bool:
    position = name.partition(".")[0]
    if name not in call.outputs or position in call.operator.rule.workspaces:
        return False
    wanted = call.arguments.get("output_mask", call.arguments.get("grad_input_mask"))
    if isinstance(wanted, (list, tuple)) and position.isdigit() and not wanted[int(position)]:
        return False
    # Devices differ on whether they fill in a second output that nobody asked for.
    return name == next(iter(call.outputs)) or bool(reference.numel() and call.outputs[name].numel())
