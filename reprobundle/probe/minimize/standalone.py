"""Write the parts of a reproducer that needs the program's own code, such as a Triton kernel."""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
import zlib
from types import FunctionType, ModuleType
from typing import Any, Mapping

import torch

from ..base.places import is_user_file
from ..ops.calls import extent
from ..ops.tensors import is_plain, raw_bytes, storage_id

_MOST_PACKED_BYTES = 30_000
_MOST_BYTES_TO_PACK = 1 << 26
_MOST_LISTED = 16
_HEADER = """\
import sys
import torch
sys.excepthook = lambda *error: (sys.__excepthook__(*error), sys.exit(125))  # not this bug
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)"""


class _NotWritableError(Exception):
    """The code uses something that cannot be written as text."""


def script(*parts: str) -> str:
    """The last part ends with `sys.exit(1 if wrong else 0)`."""
    return "\n\n".join(part.strip("\n") for part in (_HEADER, *parts) if part) + "\n"


def source_of(*functions: Any) -> str | None:
    """Their text, with all that they use. Of their decorators only `triton.jit` is kept."""
    writer = _SourceWriter()
    try:
        for function in functions:
            writer.define(function)
    except (_NotWritableError, OSError, SyntaxError):
        return None
    return "\n\n".join(
        filter(None, ["\n".join(sorted(writer.imports)), "\n".join(writer.constants), *writer.functions])
    )


class _SourceWriter:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.constants: list[str] = []
        self.functions: list[str] = []
        self._bound: dict[str, Any] = {}

    def define(self, wrapped: Any) -> str:
        function, is_kernel = _python_function(wrapped), _is_triton(wrapped)
        if not self._claim(function.__name__, function):
            return function.__name__
        text = textwrap.dedent(inspect.getsource(function))
        tree = ast.parse(text).body[0]
        if not isinstance(tree, ast.FunctionDef) or tree.name != function.__name__:  # a lambda gives the code around it
            raise _NotWritableError
        tree.decorator_list = []
        code = function.__code__
        visible = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id not in (*code.co_varnames, *code.co_cellvars):
                self._provide(node.id, visible, function.__module__)
        if is_kernel:
            self._provide("triton", sys.modules, "")
        self.functions.append("@triton.jit\n" * is_kernel + "\n".join(text.splitlines()[tree.lineno - 1 :]))
        return function.__name__

    def _claim(self, name: str, value: Any) -> bool:
        """Whether the name is new. One script has one namespace, so two things cannot share a name."""
        is_new = name not in self._bound
        if self._bound.setdefault(name, value) is not value:
            raise _NotWritableError
        return is_new

    def _provide(self, name: str, visible: Mapping[str, Any], home: str) -> None:
        if name not in visible or (name == "torch" and visible[name] is torch):
            return
        value = visible[name]
        module = getattr(value, "__module__", None) or ""
        if callable(value) and not inspect.isclass(value) and (module == home or _is_the_users(module)):
            own_name = self.define(value)
            if own_name != name and self._claim(name, value):
                self.functions.append(f"{name} = {own_name}")
        elif self._claim(name, value):
            self._bind(name, value, module)

    def _bind(self, name: str, value: Any, module: str) -> None:
        own_name = getattr(value, "__name__", "")
        alias = "" if own_name == name else f" as {name}"
        if isinstance(value, ModuleType) and not _is_the_users(own_name):
            self.imports.add(f"import {own_name}{alias}")
        elif own_name and getattr(sys.modules.get(module), own_name, None) is value and not _is_the_users(module):
            self.imports.add(f"from {module} import {own_name}{alias}")
        else:
            self.constants.append(f"{name} = {self._literal(value)}")

    def _literal(self, value: Any) -> str:
        if _is_triton(value) and type(value).__name__ == "constexpr":
            self.imports.add("import triton.language")
            return f"triton.language.constexpr({self._literal(value.value)})"
        if isinstance(value, torch.dtype):
            return str(value)
        if type(value) is float:
            return _number(value)
        try:
            ast.literal_eval(repr(value))
        except ValueError as error:
            raise _NotWritableError from error
        return repr(value)


def _python_function(value: Any) -> FunctionType:
    while _is_triton(value) and hasattr(value, "fn"):
        value = value.fn
    function = inspect.unwrap(value)
    if not isinstance(function, FunctionType):
        raise _NotWritableError
    return function


def _is_triton(value: Any) -> bool:
    return type(value).__module__.startswith("triton.")


def _is_the_users(module: str) -> bool:
    return module == "__main__" or is_user_file(getattr(sys.modules.get(module), "__file__", None) or "")


def tensor_lines(named: Mapping[str, torch.Tensor], exact: bool) -> list[str] | None:
    """Statements that build each on `device`, with its layout. Without `exact`, floats are drawn at their scale."""
    if not all(map(is_plain, named.values())):
        return None
    groups: dict[Any, dict[str, torch.Tensor]] = {}
    for name, tensor in named.items():
        groups.setdefault((storage_id(tensor), tensor.dtype), {})[name] = tensor.detach()
    lines = []
    for group in groups.values():
        (name, first), *others = group.items()
        start, end = min(extent(each)[0] for each in group.values()), max(extent(each)[1] for each in group.values())
        is_whole = not others and first.is_contiguous()
        values = _values(first if is_whole else first.as_strided((end - start,), (1,), start), exact)
        if values is None:
            return None
        views = {
            name: f".as_strided({list(each.shape)}, {list(each.stride())}, {each.storage_offset() - start})"
            for name, each in group.items()
        }
        if others:
            lines += [f"{name}_memory = {values}", *(f"{each} = {name}_memory{view}" for each, view in views.items())]
        else:
            lines.append(f"{name} = {values}{'' if is_whole else views[name]}")
    return ["import zlib"] * any("zlib." in line for line in lines) + lines


def _values(tensor: torch.Tensor, exact: bool) -> str | None:
    shape, moved = list(tensor.shape), f".to(device, {tensor.dtype})"
    floats = tensor.dtype.is_floating_point
    flat = tensor.reshape(-1).float() if floats and tensor.element_size() < 4 else tensor.reshape(-1)
    wide = ", dtype=torch.float64" if tensor.dtype == torch.float64 else ""
    if not len(flat):
        return f"torch.zeros({shape}){moved}"
    if not tensor.is_complex():
        if bool((flat == flat[0]).all()):
            return f"torch.full({shape}, {_number(flat[0].item())}{wide}){moved}"
        if floats and not exact and bool(flat.isfinite().all()):
            return f"({_draw(flat, shape)}){moved}"
        if len(flat) <= _MOST_LISTED:
            return f"torch.tensor([{', '.join(map(_number, flat.tolist()))}]{wide}).view({shape}){moved}"
    if tensor.numel() * tensor.element_size() > _MOST_BYTES_TO_PACK:
        return None
    packed = zlib.compress(raw_bytes(tensor), 1)
    if len(packed) <= _MOST_PACKED_BYTES:
        memory = f'bytearray(zlib.decompress(bytes.fromhex("{packed.hex()}")))'
        return f"torch.frombuffer({memory}, dtype={tensor.dtype}).view({shape}).to(device)"
    if exact or floats or tensor.is_complex():
        return None
    return f"torch.randint({int(flat.min())}, {int(flat.max()) + 1}, {shape}){moved}"


def _draw(flat: torch.Tensor, shape: list[int]) -> str:
    """Numbers that are all positive stay so, since a kernel may take their root or logarithm."""
    low, high = float(flat.min()), float(flat.max())
    if low >= 0:
        return f"torch.rand({shape}) * {high - low:.2g} + {low:.2g}"
    return f"torch.randn({shape}) * {float(flat.std()):.2g} + {float(flat.mean()):.2g}"


def _number(value: float) -> str:
    return repr(value) if value - value == 0 else f'float("{value}")'
