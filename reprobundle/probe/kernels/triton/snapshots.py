"""Copy a storage to the host, a page at a time if it is large, since a few programs touch little of it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .formats import Array, bits_type, decode, encode, width_of
from .ir import UninterpretableError

_PAGE = 1 << 14
_WHOLE_UP_TO = 1 << 20
_MOST_BYTES = 1 << 28


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """Its whole storage."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _on_host(tensor: torch.Tensor) -> Array:
    return tensor.to("cpu", copy=True).numpy()


class Snapshot:
    """An `offset` counts bytes in the storage, and a `place` counts bytes in this copy of its pages."""

    def __init__(self, source: torch.Tensor) -> None:
        self._source = source
        self.size = len(source)
        self.is_whole = self.size <= _WHOLE_UP_TO
        pages = -(-self.size // _PAGE)
        self.capacity = min(max(pages, 1) * _PAGE, _MOST_BYTES)
        self.bytes = np.zeros(self.capacity, np.uint8)
        self._pages: list[int] = []
        self._place_of_page = np.full(pages, -1)
        if self.is_whole:
            self.bytes[: self.size] = _on_host(source)

    @property
    def used(self) -> int:
        return self.capacity if self.is_whole else len(self._pages) * _PAGE

    def places(self, offsets: Array) -> Array:
        if self.is_whole:
            return offsets
        pages = offsets // _PAGE
        starts = self._place_of_page[pages]
        if (starts < 0).any():
            self._fetch(np.unique(pages[starts < 0]))
            starts = self._place_of_page[pages]
        return starts + offsets % _PAGE

    def offsets(self, places: Array) -> Array:
        return places if self.is_whole else np.array(self._pages, np.int64)[places // _PAGE] * _PAGE + places % _PAGE

    def elements(self, slots: Array, kind: str) -> Array:
        """A `slot` is a place that counts elements."""
        return decode(self.bytes.view(bits_type(kind))[slots], kind)

    def read(self, offsets: Array, kind: str) -> Array:
        return self.elements(self.places(offsets) // width_of(kind), kind)

    def has_changed(self) -> bool:
        now, starts = Snapshot(self._source), self.offsets(np.arange(0, self.used, _PAGE))
        pages = now.places(starts) // _PAGE
        return not np.array_equal(now.bytes.reshape(-1, _PAGE)[pages].ravel(), self.bytes[: self.used])

    def _fetch(self, pages: Array) -> None:
        start, full = self.used, self.size // _PAGE
        if start + len(pages) * _PAGE > self.capacity:
            raise UninterpretableError(f"it touches over {_MOST_BYTES >> 20} MB of one tensor")
        chosen = torch.from_numpy(pages[pages < full]).to(self._source.device)
        parts = [self._source[: full * _PAGE].view(full, _PAGE).index_select(0, chosen).view(-1)]
        parts += [self._source[full * _PAGE :]] if pages[-1] == full else []
        fetched = np.concatenate(list(map(_on_host, parts)))
        self.bytes[start : start + len(fetched)] = fetched
        self._place_of_page[pages] = start + np.arange(len(pages)) * _PAGE
        self._pages += pages.tolist()


def write(target: torch.Tensor, offsets: Array, data: Array, kind: str) -> None:
    """Put elements into a storage's bytes."""
    width, bits = width_of(kind), torch.from_numpy(encode(data, kind))
    elements: Any = target[: len(target) // width * width].view(bits.dtype)
    elements[torch.from_numpy(offsets // width).to(target.device)] = bits.to(target.device)
