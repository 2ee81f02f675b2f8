"""Write programs that show a launch's fault with only torch and Triton."""

from __future__ import annotations

import ast
import textwrap
from typing import Any

import torch

from ...minimize.standalone import script, source_of, tensor_lines
from .judging import Finding
from .reference import Copy
from .request import Request

_LEAST_MARGIN = 1 << 14
_TRITON_INTERPRETS = (torch.float16, torch.float32, torch.float64)
_PADDED = '''\
def padded(tensor, fill):
    """The same tensor, with known memory on both sides."""
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    memory = torch.full((size + 2 * {margin},), fill, device=device).to(tensor.dtype)
    memory[{margin} : -{margin}] = tensor.as_strided((size,), (1,), 0)
    return memory.as_strided(tensor.shape, tensor.stride(), {margin} + tensor.storage_offset()), memory'''
_STRAY_LOAD = """\
first, *others = (launch(fill).double() for fill in (0, 100, -100, float("nan")))
wrong = not all(torch.allclose(first, other, 1e-3, {allowed!r}, equal_nan=True) for other in others)
print("the output depends on memory outside the tensor:", wrong)"""
_STRAY_STORE = """\
memory = launch(77).double()
wrong = bool((torch.cat([memory[:{margin}], memory[-{margin} :]]) != memory.new_tensor(77).to({dtype}).double()).any())
print("the kernel stores outside the tensor:", wrong)"""
_TUNING = """\
first, second = launch().double(), launch().double()
wrong = not torch.allclose(first, second, 1e-3, {allowed!r}, equal_nan=True)
print("the launch that was tuned differs from the next:", wrong)"""
_KNOWN_VALUE = """\
output = launch()
actual = output.as_strided((), (), output.storage_offset() + {position}).item()
print("got", actual, "and the kernel's source gives", {expected})
wrong = not (actual == {expected} or abs(actual - {expected}) <= {allowed!r})"""
_INTERPRETED = """\
import os, subprocess, tempfile
output = launch().cpu().double()
if os.environ.get("TRITON_INTERPRET") == "1":
    sys.exit(torch.save(output, sys.argv[1]))
with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, __file__, folder + "/out"], env=dict(os.environ, TRITON_INTERPRET="1"), check=True)
    expected = torch.load(folder + "/out")
wrong = not torch.allclose(output, expected, {relative!r}, {allowed!r}, equal_nan=True)
print("the GPU and Triton's interpreter differ:", wrong)"""


def reproducers(request: Request, copy: Copy, found: Finding) -> list[str]:
    """Shortest first: with random floats, and then with the launch's very values."""
    source, tensors = source_of(request.function), {}
    for argument in copy.arguments:
        if request.given.get(argument.name) is not argument.tensor:
            return []  # it is inside a tuple, a wrapper or a descriptor
        if found.reason == "tuning":
            copy.snapshot_of(argument)
        before = copy.before(argument)
        tensors[argument.name] = argument.tensor if before is None else before
    is_exact = copy.before(found.output) is not None
    written = []
    for exact in (False, True)[: 1 + is_exact]:
        lines, check = tensor_lines(tensors, exact), _check(found, tensors, exact)
        if source and lines and check:
            written.append(
                script(source, *_launch(request, copy, found, lines), check + "\nsys.exit(1 if wrong else 0)")
            )
    return sorted(set(written), key=len)


def _margin(found: Finding) -> int:
    return _LEAST_MARGIN * (2 + abs(found.access.offset if found.access else 0) // _LEAST_MARGIN)


def _check(found: Finding, tensors: dict[str, torch.Tensor], exact: bool) -> str | None:
    allowed = float(f"{8 * min(found.allowed, 1e30):.2g}")
    if found.reason == "stray_store":
        return _STRAY_STORE.format(margin=_margin(found), dtype=found.output.tensor.dtype)
    if found.reason in ("stray_load", "tuning"):
        return (_TUNING if found.reason == "tuning" else _STRAY_LOAD).format(allowed=allowed)
    if exact:
        return _KNOWN_VALUE.format(position=found.position, expected=_literal(found.expected), allowed=allowed / 4)
    if all(each.dtype in _TRITON_INTERPRETS or not each.is_floating_point() for each in tensors.values()):
        return _INTERPRETED.format(relative=0.01 * found.output.tensor.is_floating_point(), allowed=allowed)
    return None


def _launch(request: Request, copy: Copy, found: Finding, lines: list[str]) -> list[str]:
    name, options, result, parts = request.function.__name__, dict(request.options), found.output.name, []
    lines, is_padded = ["torch.manual_seed(0)", *lines], found.reason in ("stray_load", "stray_store")
    if is_padded and found.access:
        parts.append(_PADDED.format(margin=_margin(found)))
        lines.append(f"{found.access.argument.name}, padding = padded({found.access.argument.name}, outside)")
        result = "padding" if found.reason == "stray_store" else result
    if found.reason == "tuning":
        kept = {each: getattr(request.tuner, each, None) or None for each in ("reset_to_zero", "restore_value")}
        configs = f"[triton.Config({{}}, num_warps={options.get('num_warps', 4)}, num_stages=n) for n in (1, 2)]"
        parts.append(f"{name} = triton.autotune({', '.join([configs, 'key=[]', *_keywords(kept)])})({name})")
        options = {}
    passed = [key if isinstance(value, torch.Tensor) else _literal(value) for key, value in request.given.items()]
    lines += [f"{name}[{copy.grid}]({', '.join([*passed, *_keywords(options)])})", f"return {result}"]
    return [*parts, f"def launch({'outside' * is_padded}):\n" + textwrap.indent("\n".join(lines), "    ")]


def _keywords(values: dict[str, Any]) -> list[str]:
    return [f"{key}={_literal(value)}" for key, value in values.items() if value is not None and key.isidentifier()]


def _literal(value: Any) -> str:
    """Raises for a value that has no text."""
    if type(value).__module__.startswith("triton."):
        return _literal(value.value) if hasattr(value, "value") else f"triton.language.dtype({value.name!r})"
    if isinstance(value, float) and value - value != 0:
        return f'float("{value}")'
    ast.literal_eval(repr(value))
    return repr(value)
