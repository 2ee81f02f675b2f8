"""Copy an operator's arguments between devices, keeping their strides and their overlaps."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Dict

import torch

from .operators import Operator
from .tensors import is_plain, map_tensors, storage_id, tensor_list, tensors_in

Arguments = Dict[str, Any]
Outputs = Dict[str, Any]
CPU = torch.device("cpu")
_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)


def device_of(arguments: Arguments, tensors: list[torch.Tensor] | None = None) -> torch.device:
    """Where a call runs: on a GPU if any part of it does. `tensors` are those of the arguments, if already known."""
    for tensor in tensor_list(arguments) if tensors is None else tensors:
        if (device := tensor.device) != CPU:
            return device
    named = arguments.get("device")
    return torch.device(named) if named else CPU


def current_stream_id(device: torch.device | None = None) -> int:
    """The handle of the stream that work goes to. Making torch's object for it takes longer than launching a kernel."""
    if device == CPU:
        return 0
    if _raw_stream is None or not torch.cuda._initialized:
        return int(torch.cuda.current_stream(device).cuda_stream)
    return _raw_stream(torch._C._cuda_getDevice() if device is None or device.index is None else device.index)


def wait_for_calls(device: torch.device) -> None:
    """NCCL's stream may hold a receive that ends only once this rank has gone on, so a rank waits for one stream."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.cuda.current_stream(device).synchronize()
    else:
        torch.cuda.synchronize(device)


def extent(tensor: torch.Tensor) -> tuple[int, int]:
    """The first element of storage that a tensor covers, and one past its last."""
    start = tensor.storage_offset()
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return start, start + reach + 1 if tensor.numel() else start


def copy_to(arguments: Arguments, device: torch.device, like: Arguments | None = None) -> Arguments:
    """A deep copy. With `like`, each tensor goes to the device that its counterpart there is on."""
    tensors = list(tensors_in(arguments))
    devices = [tensor.device for tensor in tensors_in(like)] if like else [device] * len(tensors)
    groups = defaultdict(list)
    for tensor, target in zip(tensors, devices):
        groups[storage_id(tensor), tensor.dtype, tensor.is_conj(), tensor.is_neg(), target].append(tensor)
    copies = {}
    for (*_, target), group in groups.items():
        start = min(extent(tensor)[0] for tensor in group)
        start -= start % 16  # kernels are chosen by alignment too
        end = max((extent(tensor)[1] for tensor in group if tensor.numel()), default=start)
        memory = group[0].detach().as_strided((max(end - start, 0),), (1,), start).to(target, copy=True)
        for tensor in group:
            offset = tensor.storage_offset() - start if tensor.numel() else 0
            copies[id(tensor)] = memory.as_strided(tensor.shape, tensor.stride(), offset)
    copied = map_tensors(lambda tensor: copies[id(tensor)], arguments)
    if arguments.get("device") is not None:
        copied["device"] = like["device"] if like else device
    if arguments.get("pin_memory"):
        copied["pin_memory"] = False
    return copied


def outputs_of(operator: Operator, arguments: Arguments, returned: Any) -> Outputs:
    """What a call changed, by argument name, and what else it returned, by position."""
    if isinstance(returned, torch.Tensor):  # most calls
        if not operator.written:
            return {"0": returned}
        if len(operator.written) == 1 and arguments[operator.written[0]] is returned:
            return {operator.written[0]: returned}
    outputs = dict(each for name in operator.written for each in _named_tensors(name, arguments[name]))
    changed = set(map(id, outputs.values()))
    for position, value in enumerate(returned if isinstance(returned, tuple) else (returned,)):
        outputs.update(each for each in _named_tensors(str(position), value) if id(each[1]) not in changed)
    return outputs


def filled_outputs(returned: Any) -> list[torch.Tensor]:
    """The returned tensors that have elements in ordinary memory."""
    tensors = (returned,) if type(returned) is torch.Tensor else tensors_in(returned)
    return [tensor for tensor in tensors if is_plain(tensor) and tensor.numel()]


def _named_tensors(name: str, value: Any) -> list[tuple[str, torch.Tensor]]:
    if isinstance(value, (list, tuple)):
        return [each for index, item in enumerate(value) for each in _named_tensors(f"{name}.{index}", item)]
    return [(name, value)] if isinstance(value, torch.Tensor) else []


def run_on_cpu(operator: Operator, arguments: Arguments, function: Any = None) -> Any:
    """Do a GPU call's work with the CPU's kernel, and put the results where the call would have."""
    device = device_of(arguments)
    copied = copy_to(arguments, CPU)
    returned = operator.invoke(copied, function)
    originals = {}
    for name in operator.written:
        for original, copy in zip(tensors_in(arguments[name]), tensors_in(copied[name])):
            if original.shape != copy.shape:
                original.resize_(copy.shape)
            original.copy_(copy)
            originals[id(copy)] = original
    device = arguments.get("device") or device
    return map_tensors(lambda tensor: originals[id(tensor)] if id(tensor) in originals else tensor.to(device), returned)
