"""Record the values that leave torch. The methods are wrapped, since torch's modes miss several of them."""

from __future__ import annotations

import functools
import hashlib
import struct
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, Mapping, Tuple

import torch
import torch.utils.dlpack

from ..base.hooks import Flag, Function, after_import, instruments_off, wrap
from ..base.log import Log
from ..base.places import Line, frames, library_caller, package_of, place_of, script_line
from ..base.sampling import SAMPLE_STEP
from ..ops.tensors import dtype_name, is_plain, raw_bytes, storage_id
from ..system.this_process import at_fork

__tracebackhide__ = True  # pytest shows the script's frames, not these

# A site's further results are joined end to end, in blocks of about this many elements.
MOST_PER_SITE, JOINED_ELEMENTS = 5_000, 1 << 16
# Results are kept whole, up to a million elements each, until this many bytes are used. Then they are sampled.
BYTE_BUDGET = 32_000_000
WHOLE_ELEMENTS = 1 << 20
SAMPLED_ELEMENTS = 1 << 10
_STORED_AS_THEY_ARE = frozenset((torch.float32, torch.float64, torch.int32, torch.int64, torch.uint8, torch.bool))

_SCALAR_METHODS = {
    "item": "item",
    "__float__": "float",
    "__int__": "int",
    "__index__": "int",
    "__bool__": "bool",
    "__contains__": "bool",
    "equal": "equal",
    "allclose": "allclose",
}
_TENSOR_METHODS = {
    "tolist": "tolist",
    "numpy": "numpy",
    "__array__": "numpy",
    "__repr__": "print",
    "__format__": "print",
    "__reduce_ex__": "pickle",
    "__dlpack__": "dlpack",
}

# Where a value left torch: the script's line, the library function that asked, how it left, and its role.
_Site = Tuple[Line, str, str, str]


@dataclass
class _Block:
    site: dict[str, Any]
    dtype: str
    stored: str
    elements: int = 0
    data: bytearray = field(default_factory=bytearray)


class ResultRecorder:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._inside = Flag()
        self._per_site: Counter[_Site] = Counter()
        self._used_bytes = 0
        self._joined: dict[tuple[_Site, str], _Block] = {}
        # While an object is being saved: how, and the tensors in it that are recorded already.
        self._saving = threading.local()
        self.on_result: Callable[[torch.Tensor, str], None] | None = None

    def install(self) -> None:
        at_fork(after_in_child=self._joined.clear)
        for name, how in _SCALAR_METHODS.items():
            wrap(torch.Tensor, name, self._leaving(how, scalar=True))
        for name, how in _TENSOR_METHODS.items():
            wrap(torch.Tensor, name, self._leaving(how, scalar=False))
        for name in ("equal", "allclose"):
            wrap(torch, name, self._leaving(name, scalar=True))
        wrap(torch, "save", self._handing_over("save"))
        wrap(torch.testing, "assert_close", self._handing_over("assert_close"))
        for owner in (torch.jit, torch.jit.ScriptModule, torch.jit.RecursiveScriptModule):
            wrap(owner, "save", self._handing_over("save"))
        for owner in (torch, torch.utils.dlpack):
            wrap(owner, "to_dlpack", self._leaving("dlpack", scalar=False))
        for name in ("save", "save_file"):
            after_import("safetensors.torch", functools.partial(wrap, name=name, around=self._handing_over("save")))

    def flush(self) -> None:
        """Write out the blocks that are not yet full."""
        while self._joined:
            self._emit_block(self._joined.popitem()[1])

    def record(self, tensor: torch.Tensor, how: str, via: str, role: str = "result") -> None:
        self._record_tensor(tensor, (script_line(), via, how, role))

    def _record_tensor(self, tensor: torch.Tensor, site: _Site) -> None:
        _, via, _, role = site
        if tensor.layout != torch.strided and not tensor.is_meta:
            tensor = tensor.to_dense()
        alone = self._has_room(site)
        if not is_plain(tensor) or not (alone or role == "result"):
            return
        if self.on_result and role == "result":
            self.on_result(tensor, via)
        most = WHOLE_ELEMENTS if self._used_bytes < BYTE_BUDGET else SAMPLED_ELEMENTS
        count, dtype = tensor.numel(), tensor.dtype
        with instruments_off:
            values = tensor if dtype in _STORED_AS_THEY_ARE and count <= most else _as_columns(tensor)
            whole = kept = raw_bytes(values)
            if count > most:
                kept = raw_bytes(values[torch.arange(most, device="cpu") * SAMPLE_STEP % count])
        if alone:
            self._emit(_fields(site), dtype_name(dtype), list(tensor.shape), dtype_name(values.dtype), kept, whole)
        else:
            self._join(site, dtype_name(dtype), dtype_name(values.dtype), min(count, most), kept)

    def _leaving(self, how: str, scalar: bool) -> Function:
        def around(original: Function, *args: Any, **kwargs: Any) -> Any:
            if how == "pickle" and getattr(self._saving, "known", None) is not None:
                self._on_saved(args[0])
            site = self._site(how)
            if site is None or not args or not isinstance(args[0], torch.Tensor):
                return original(*args, **kwargs)
            self._inside.depth += 1
            try:
                if how == "print":
                    with instruments_off:
                        value = original(*args, **kwargs)
                else:
                    value = original(*args, **kwargs)
                if scalar and type(value) in (bool, int, float):
                    self._record_number(value, args[0], site)
                else:
                    self._record_tensor(args[0], site)
            finally:
                self._inside.depth -= 1
            return value

        return around

    def _handing_over(self, how: str) -> Function:
        def around(original: Function, *args: Any, **kwargs: Any) -> Any:
            if self._site(how) is None:
                return original(*args, **kwargs)
            with self._inside:
                named = list(_named_tensors(next(iter((*args, *kwargs.values())), None), ""))
                for path, tensor in named:
                    self.record(tensor, f"{how} {path}".strip(), "")
                self._saving.known = {storage_id(tensor) for _, tensor in named if is_plain(tensor)}
                try:
                    return original(*args, **kwargs)
                finally:
                    self._saving.known = None

        return around

    def _on_saved(self, tensor: torch.Tensor) -> None:
        """Pickling reaches every tensor, in whatever kind of object it lies."""
        if is_plain(tensor) and storage_id(tensor) not in self._saving.known:
            self.record(tensor, "save", "")

    def _site(self, how: str) -> _Site | None:
        """Who wants the value, or None if it stays inside torch."""
        if instruments_off.depth or self._inside.depth:
            return None
        caller = next(frames(), None)
        # A Parameter prints through its own method in torch.
        if caller is not None and package_of(caller) == "torch" and how != "print":
            return None
        return script_line(caller), library_caller(caller), how, "result"

    def _record_number(self, value: float, tensor: torch.Tensor, site: _Site) -> None:
        """Keep the number that the script got: reading the tensor again could hide a race."""
        if isinstance(value, float):
            name, stored, data = dtype_name(tensor.dtype), "float64", struct.pack("<d", value)
        else:
            name = "bool" if isinstance(value, bool) else "int64"
            stored, data = "int64", struct.pack("<Q", value % 2**64)
        if self._has_room(site):
            self._emit(_fields(site), name, [], stored, data, data)
        else:
            self._join(site, name, stored, 1, data)
        if self.on_result:
            self.on_result(tensor, site[1])

    def _has_room(self, site: _Site) -> bool:
        self._per_site[site] = count = self._per_site[site] + 1
        return count <= MOST_PER_SITE

    def _join(self, site: _Site, dtype: str, stored: str, elements: int, data: bytes) -> None:
        key = site, dtype
        block = self._joined.get(key)
        if block is None:
            block = self._joined[key] = _Block({**_fields(site), "joined": True}, dtype, stored)
        block.elements += elements
        block.data += data
        if block.elements >= JOINED_ELEMENTS:
            self._emit_block(self._joined.pop(key))

    def _emit_block(self, block: _Block) -> None:
        whole = kept = bytes(block.data)
        if self._used_bytes >= BYTE_BUDGET and block.elements > SAMPLED_ELEMENTS:
            width = len(whole) // block.elements
            starts = (n * SAMPLE_STEP % block.elements * width for n in range(SAMPLED_ELEMENTS))
            kept = b"".join(whole[start : start + width] for start in starts)
        self._emit(block.site, block.dtype, [block.elements], block.stored, kept, whole)

    def _emit(self, site: dict[str, Any], dtype: str, shape: list[int], stored: str, kept: bytes, whole: bytes) -> None:
        self._used_bytes += len(kept)
        digest = int.from_bytes(hashlib.sha256(whole).digest()[:8], "little", signed=True)
        span = self._log.store(kept)
        self._log.emit("value", site=site, dtype=dtype, shape=shape, stored=stored, span=span, digest=digest)


def _fields(site: _Site) -> dict[str, Any]:
    line, via, how, role = site
    return {"place": place_of(line), "via": via, "how": how, "role": role}


def _as_columns(tensor: torch.Tensor) -> torch.Tensor:
    """Flat and on the CPU, in a dtype that NumPy has."""
    values = tensor.detach().cpu().resolve_conj()
    if values.is_complex():
        values = torch.view_as_real(values)
    if values.is_floating_point() and values.element_size() < 4:
        values = values.float()
    return values.reshape(tensor.numel(), 2 if tensor.is_complex() else 1)


def _named_tensors(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.nn.Module):
        value = value.state_dict()
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, (Mapping, list, tuple)) and depth < 20:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named_tensors(item, f"{path}.{key}" if path else str(key), depth + 1)
