"""A reproducer's data as Python statements. The search runs the very statements that the user gets.

The command line imports this too, so it must not import torch.
"""

from __future__ import annotations

import keyword
import math
from typing import Any, Dict, Sequence

from .vocabulary import SWITCHES

Data = Dict[str, Any]
_TAKEN = "actual attempt child device error expected float complex multiprocessing output print pytest range sys torch"


def variable(name: str) -> str:
    """The script's name for an argument."""
    if name in ("self", "input"):
        return "x" if name == "self" else "inputs"
    return f"{name}_" if keyword.iskeyword(name) or name in (*_TAKEN.split(), "bytes", "bytearray", "zlib") else name


def settings(data: Data) -> list[str]:
    return [SWITCHES[path].format(bool(value)) for path, value in data.get("switches", {}).items()]


def set_up(data: Data) -> list[str]:
    """Build the tensors. They need `device`."""
    return [f"{variable(name)} = {_argument(value)}" for name, value in data["arguments"].items() if _is_named(value)]


def forward(data: Data) -> list[str]:
    texts = [(name, variable(name) if _is_named(each) else _argument(each)) for name, each in data["arguments"].items()]
    listed = [text if n < data["positional"] else f"{name}={text}" for n, (name, text) in enumerate(texts)]
    owner, _, method = data["function"].partition(".")
    function = f"{listed.pop(0)}.{method}" if owner == "Tensor" and data["positional"] else f"torch.{data['function']}"
    call = f"output = {function}({', '.join(listed)})"
    if not data.get("attention"):
        return [call]
    return [f"with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.{data['attention']}):", f"    {call}"]


def backward(data: Data) -> list[str]:
    return [f"output.backward({tensor(data['gradient'])})"] if data.get("gradient") else []


def observed(expectation: Data) -> str:
    """The tensor that is looked at."""
    text = variable(expectation["argument"]) if expectation.get("argument") else "output"
    if expectation.get("position") is not None:
        text += f"[{expectation['position']}]"
    return f"{text}.grad" if expectation.get("gradient") else text


def _is_named(value: Data) -> bool:
    return "tensor" in value or any(map(_is_named, value.get("items", ())))


def _argument(value: Data) -> str:
    if "tensor" in value:
        return tensor(value["tensor"])
    if "items" in value:
        return f"[{', '.join(map(_argument, value['items']))}]"
    if "number" in value:
        return _number(value["number"])
    if "constant" in value:
        return f"torch.{value['constant']}"
    if "device" in value:
        return "device" if value["device"] == "own" else '"cpu"'
    if "same_as" in value:
        return variable(value["same_as"])
    return f'"{value["word"]}"' if "word" in value else "None"


def _number(text: str) -> str:
    if text.startswith("("):
        return f'complex("{text[1:-1]}")'
    return f'float("{text}")' if text.endswith(("inf", "nan")) else text


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    """`order` lists the dimensions from the outermost in."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim], step = step, step * max(shape[dim], 1)
    return strides


def unexpanded(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    return [min(size, 1) if step == 0 else size for size, step in zip(shape, strides)]


def tensor(operand: Data) -> str:
    shape, strides, offset = list(operand["shape"]), list(operand["strides"]), operand.get("offset", 0)
    stored, dims = unexpanded(shape, strides), list(range(len(shape)))
    device = "" if operand.get("on_host") else "device"
    text, built = _values(operand["values"], operand["dtype"], stored, device)
    whole = text if built == stored else f"{text}.expand({stored})"

    def lies_in(order: list[int]) -> bool:
        pairs = zip(strides, dense_strides(stored, order))
        return not offset and all(step in (dense, 0) for step, dense in pairs)

    if lies_in(dims) or 0 in shape:
        text = text if built == stored else f"{whole}.clone(memory_format=torch.contiguous_format)"
    elif len(dims) in (4, 5) and lies_in([0, *dims[2:], 1]):
        text = f"{whole}.clone(memory_format=torch.channels_last{'_3d' * (len(dims) == 5)})"
    else:
        length = offset + 1 + sum((size - 1) * step for size, step in zip(stored, strides))
        view = ", ".join(map(str, (stored, strides, offset) if offset else (stored, strides)))
        text = f"torch.zeros({length}{_options(operand['dtype'], device)}).as_strided({view}).copy_({text})"
    text = text if stored == shape else f"{text}.expand({shape})"
    return f"{text}.requires_grad_()" if operand.get("requires_grad") else text


def _options(dtype: str, device: str) -> str:
    return f", dtype=torch.{dtype}" + (f", device={device}" if device else "")


def _values(values: Data, dtype: str, wanted: list[int], device: str) -> tuple[str, list[int]]:
    """An expression for them, and the shape that it has."""
    shape, numbers = list(values["shape"]), [_number(text) for text in values.get("numbers", ())]
    count, moved = math.prod(shape), f".to({device})" if device else ""
    if "bound_to" in values:  # only during the search, where writing the numbers out would be slow
        return f"{values['bound_to']}.clone(){moved}", shape
    if values.get("packed"):
        raw = f'bytearray(zlib.decompress(bytes.fromhex("{values["packed"]}")))'
        return f"torch.frombuffer({raw}, dtype=torch.{dtype}).view({shape}){moved}", shape
    if values.get("cycle"):
        start, period = values["cycle"]
        text = f"torch.arange({start}, {start + count})"
        text = text if period >= count else f"(torch.arange({count}) % {period} {'+-'[start < 0]} {abs(start)})"
        return f"{text}.view({shape}).to({', '.join(filter(None, (device, f'torch.{dtype}')))})", shape

    bits = values.get("bits_of")
    options, after = (_options(bits, ""), f".view(torch.{dtype}){moved}") if bits else (_options(dtype, device), "")
    if values.get("places"):
        others = f"[torch.tensor({list(values['places'])})], torch.tensor([{', '.join(numbers[1:])}]{options})"
        return f"torch.full([{count}], {numbers[0]}{options}).index_put({others}).view({shape}){after}", shape
    if len(numbers) == 1 and wanted:
        named = {"0": "zeros", "0.0": "zeros", "1": "ones", "1.0": "ones"}.get(numbers[0])
        start = f"torch.{named}({wanted}" if named else f"torch.full({wanted}, {numbers[0]}"
        return f"{start}{options}){after}", wanted
    if not count:
        return f"torch.zeros({shape}{options}){after}", shape
    return f"torch.tensor({_nested(numbers, shape)}{options}){after}", shape


def _nested(numbers: list[str], shape: list[int]) -> str:
    if not shape:
        return numbers[0]
    length = len(numbers) // shape[0]
    rows = (_nested(numbers[start : start + length], shape[1:]) for start in range(0, len(numbers), length))
    return f"[{', '.join(rows)}]"
