"""What the screen does for the calls of one signature, worked out once.

The widened inputs from which it computes a reference are exact copies. A call can be rebuilt from them, so its errors
may be read long after the script has overwritten or freed its tensors.
"""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...ops.calls import CPU, Arguments, Outputs, device_of, outputs_of
from ...ops.operators import SCRATCH_ARGUMENTS
from ...ops.rules.rule import Kind
from ...ops.tensors import HALF_TYPES, is_inexact, same_values, tensors_in
from ...ops.threads import one_thread_if_small
from ..call import Call
from ..reference import widened
from .on_device import is_product, product_on_device, screens_in, widens_in_blocks, with_kept_output
from .quick_test import Tolerance, quick_test
from .snapshot import is_relaxed

_ALIGNMENT = 16  # in elements, as `copy_to` keeps it
_address_of = Tensor.__base__.data_ptr  # past the probe's own wrappers
_SIMPLE_FLOATS = (torch.float64, torch.float32, *HALF_TYPES)
# Attention's backward pass is given the last two, the state of the generator, even with no dropout.
_NEVER_INDICES = ("self", "other", "tensors", "elements", "test_elements", "philox_seed", "philox_offset")


class _Layout(NamedTuple):
    dtype: torch.dtype
    shape: torch.Size
    stride: tuple[int, ...]


class Copies(NamedTuple):
    """A call's inputs from before it ran. `values` and `addresses` have an item for each tensor."""

    wide: Arguments
    values: list[Tensor]
    addresses: list[int]


class CallPlan:
    def __init__(self, call: Call, wide: Arguments, compared: tuple[str, ...]) -> None:
        operator, arguments = call.operator, call.arguments
        self.operator, self.architecture = operator, call.architecture
        self.device = device_of(arguments)
        self._floats, self._is_product = screens_in(call), is_product(call)
        self.kept_outputs = tuple(call.outputs)
        self._dtypes = {name: call.outputs[name].dtype for name in compared}
        self._layouts = [_Layout(each.dtype, each.shape, each.stride()) for each in tensors_in(arguments)]
        holders = {name: list(tensors_in(value)) for name, value in wide.items()}
        # For each argument that holds tensors: its name, whether it is a list, their wide types, and if it is written.
        self._tensors = [
            (name, not isinstance(wide[name], Tensor), [each.dtype for each in tensors], name in operator.written)
            for name, tensors in holders.items()
            if tensors
        ]
        self._options = {name: wide[name] for name in wide if not holders[name] and wide[name] != arguments[name]}
        self._given_options = {name: arguments[name] for name in self._options}
        # A product takes another route anyway, and laying a transposed weight out afresh is slow.
        self._format = torch.preserve_format if self._is_product else torch.contiguous_format
        self.bytes = _bytes_held(call)
        # A formula takes no more threads than it needs by itself.
        is_threaded = self.device == CPU and operator.kind not in (Kind.EXACT, Kind.ELEMENTWISE)
        self.threads = functools.partial(one_thread_if_small, call.elements) if is_threaded else contextlib.nullcontext
        self.is_relaxed = functools.partial(is_relaxed, operator.rule.tf32_family, call.architecture, call.narrowest)
        self.tolerate(Tolerance({}))

    def tolerate(self, tolerance: Tolerance) -> None:
        self.low_precision = tolerance.low_precision
        self.tests = {name: quick_test(self.operator, name, dtype, tolerance) for name, dtype in self._dtypes.items()}

    def copy_inputs(self, arguments: Arguments) -> Copies:
        wide, values, addresses = {**arguments, **self._options}, [], []
        for name, is_list, dtypes, is_written in self._tensors:
            copies = []
            for tensor, dtype in zip(arguments[name] if is_list else (arguments[name],), dtypes):
                copies.append(tensor.to(dtype, copy=True, memory_format=self._format))
                values.append(tensor.clone() if is_written else copies[-1])  # the reference overwrites its copy
                addresses.append(_address_of(tensor))
            wide[name] = copies if is_list else copies[0]
        return Copies(wide, values, addresses)

    def reference(self, wide: Arguments) -> tuple[Outputs, Tensor | None]:
        """As `reference_on_device`."""
        operator, rule = self.operator, self.operator.rule
        if self._is_product:
            return product_on_device(rule, wide, self._floats, self.architecture)
        if rule.reference and not rule.screen_reference:
            return outputs_of(operator, wide, rule.reference.function(**with_kept_output(rule, wide))), None
        return outputs_of(operator, wide, operator.invoke(wide, rule.screen_reference)), None

    def arguments_as_they_were(self, copies: Copies) -> Arguments:
        """On their devices, with their dtypes, strides, alignment and overlaps."""
        tensors = iter(_laid_out(self._layouts, copies))
        arguments = {**copies.wide, **self._given_options}
        for name, is_list, dtypes, _ in self._tensors:
            arguments[name] = [next(tensors) for _ in dtypes] if is_list else next(tensors)
        return arguments


def plan_for(call: Call, compared: tuple[str, ...], most_bytes: int) -> CallPlan | None:
    """From a call that the screen has cleared in one piece. None if such calls must be settled one by one."""
    if call.operator.rule.is_attention:  # its other outputs are workspaces, some of them on the host
        call = replace(call, outputs={name: call.outputs[name] for name in compared})
    if not _can_wait(call) or _bytes_held(call) > most_bytes:
        return None
    wide = widened(call, floats=screens_in(call))
    if not all(map(_is_exact_copy, tensors_in(wide), tensors_in(call.arguments))):
        return None
    plan = CallPlan(call, wide, compared)
    if call.operator.rule.reference or call.operator.rule.screen_reference:
        copies = plan.copy_inputs(call.arguments)
        plan.reference(copies.wide)  # which is free to work in place on its arguments
        if not all(map(same_values, copies.values, tensors_in(call.arguments))):
            return None
    return plan


def _bytes_held(call: Call) -> int:
    """While it waits: its widened inputs, and its outputs with their references."""
    width = torch.finfo(screens_in(call)).bits // 8
    inputs = sum(max(width, each.element_size()) * each.numel() for each in tensors_in(call.arguments))
    return inputs + sum(8 * each.numel() for each in call.outputs.values())


def _can_wait(call: Call) -> bool:
    operator, rule, arguments = call.operator, call.operator.rule, call.arguments
    if rule.over_lists or rule.screen_lookup or rule.reference_arguments or widens_in_blocks(call):
        return False
    if arguments.get("non_blocking") or any(name != "self" for name in operator.write_only):
        return False
    if any(each.numel() for name in SCRATCH_ARGUMENTS for each in tensors_in(arguments.get(name))):
        return False
    if any(map(_is_mixed_list, arguments.values())):
        return False
    inputs, device = list(tensors_in(arguments)), device_of(arguments)
    # A wrong index can bring the GPU down, and with it the errors that are still unread, so all are read before.
    others = tensors_in([value for name, value in arguments.items() if name not in _NEVER_INDICES])
    if operator.kind is not Kind.ELEMENTWISE and any(_is_integer(each) and each.numel() for each in others):
        return False
    outputs = list(call.outputs.values())
    stays = all(each.device == device for each in (*outputs, *(each for each in inputs if each.dim())))
    return stays and all(each.dtype in _SIMPLE_FLOATS or not is_inexact(each.dtype) for each in (*inputs, *outputs))


def _is_mixed_list(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and len({isinstance(each, Tensor) for each in value}) > 1


def _is_integer(tensor: Tensor) -> bool:
    return not is_inexact(tensor.dtype) and tensor.dtype != torch.bool


def _is_exact_copy(wide: Tensor, tensor: Tensor) -> bool:
    return wide.dtype == tensor.dtype or (tensor.is_floating_point() and wide.is_floating_point())


def _laid_out(layouts: list[_Layout], copies: Copies) -> list[Tensor]:
    """Tensors whose memory overlapped get one buffer."""
    sizes = [torch.empty(0, dtype=layout.dtype, device="cpu").element_size() for layout in layouts]
    spans = [(address, address + size * _reach(each)) for each, size, address in zip(layouts, sizes, copies.addresses)]
    groups: list[list[int]] = []
    for n in sorted(range(len(spans)), key=spans.__getitem__):
        if groups and spans[n][0] < max(spans[other][1] for other in groups[-1]):
            groups[-1].append(n)
        else:
            groups.append([n])
    tensors = list(copies.values)
    for group in groups:
        unit = _ALIGNMENT * max(sizes[n] for n in group)
        start = spans[group[0]][0] // unit * unit
        length = -((start - max(spans[n][1] for n in group)) // unit) * unit
        memory = copies.values[group[0]].new_zeros(length, dtype=torch.uint8)
        for n in (n for n in group if copies.values[n].numel()):
            (dtype, shape, stride), offset = layouts[n], (spans[n][0] - start) // sizes[n]
            tensors[n] = memory.view(dtype).as_strided(shape, stride, offset)
            once = tuple(slice(None if step else 1) for step in stride)  # an expanded tensor cannot be copied into
            tensors[n][once].copy_(copies.values[n][once])
    return [each if each.numel() else each.to(layout.dtype) for each, layout in zip(tensors, layouts)]


def _reach(layout: _Layout) -> int:
    """The elements of memory that it spans."""
    return 1 + sum((size - 1) * step for size, step in zip(layout.shape, layout.stride)) if layout.shape.numel() else 0
