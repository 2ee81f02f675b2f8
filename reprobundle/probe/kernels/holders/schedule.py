"""Choose the calls to take a snapshot before. That a call holds a kernel is known only once it has run."""

from __future__ import annotations

from collections import defaultdict
from typing import Hashable

import torch

from ...ops.tensors import tensors_in
from .held import HeldCall

_ROOM_ON_SPEC, _ROOM_FOR_A_HOLDER = 1 << 25, 1 << 30
# Code chooses its path by shapes, as between a prompt and a single token.
_SHAPES_TRIED = 4


class Schedule:
    def __init__(self) -> None:
        self.holders: set[Hashable] = set()
        self._tried: dict[Hashable, set[Hashable]] = defaultdict(set)

    def room_for(self, call: HeldCall) -> int | None:
        if type(call.holder) is torch.nn.Sequential:  # it has no path of its own
            return None
        kind = call.kind
        if kind in self.holders:
            return _ROOM_FOR_A_HOLDER
        tried = self._tried[kind]
        if len(tried) >= _SHAPES_TRIED:
            return None
        given = tensors_in((call.args, call.kwargs))
        shapes = tuple((each.is_cuda, each.dtype, None if each.is_nested else each.shape) for each in given)
        if shapes in tried:
            return None
        tried.add(shapes)
        return _ROOM_ON_SPEC
