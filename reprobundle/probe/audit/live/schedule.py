"""Which calls go straight to the CPU's judge. The others are screened where they ran."""

from __future__ import annotations

import math
from typing import Any, Hashable

import torch

from ...ops.calls import Arguments, extent, filled_outputs
from ...ops.operators import Operator
from ...ops.tensors import tensor_list

# In all of a call's inputs. The judge takes some milliseconds over that many.
SMALL_ELEMENTS = 1 << 19
# Few inputs can give a large result, and a few elements can lie far apart in the memory that is copied for the judge.
_SMALL_RESULT, _SMALL_SPAN = 1 << 21, 1 << 24
FIRST_CALLS = 200
# Of the calls with one signature, these are judged.
_TURNS = frozenset(16**power for power in range(16))
MOST_SIGNATURES = 20_000
_SPEAK_FOR_THEMSELVES = frozenset((int, bool, str, type(None), torch.dtype, torch.device, torch.memory_format))


def signature(operator: Operator, arguments: Arguments) -> Hashable:
    """What decides which kernel runs. Float arguments are left out, since optimizers change them at every step."""
    return operator.full_name, *map(_outline, arguments.values())


def _outline(value: Any) -> Hashable:
    kind = type(value)
    if kind in _SPEAK_FOR_THEMSELVES:
        return value
    if kind is float:
        return float
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride(), value.device
    if isinstance(value, (list, tuple)):
        return tuple(map(_outline, value))
    return value if isinstance(value, (int, str)) else kind.__name__


def is_small(arguments: Arguments) -> bool:
    made = math.prod(arguments["size"]) if isinstance(arguments.get("size"), list) else 0
    tensors = tensor_list(arguments)
    is_compact = all(end - start <= _SMALL_SPAN for start, end in map(extent, tensors))
    return is_compact and made + sum(tensor.numel() for tensor in tensors) <= SMALL_ELEMENTS


def is_large_result(returned: Any) -> bool:
    return sum(tensor.numel() for tensor in filled_outputs(returned)) > _SMALL_RESULT


class Schedule:
    def __init__(self) -> None:
        self._turns: dict[Hashable, int] = {}
        self._calls = 0

    def count(self, key: Hashable) -> int:
        """Which call of this signature it is, from 1."""
        if len(self._turns) >= MOST_SIGNATURES:
            self._turns.clear()
        self._turns[key] = turn = self._turns.get(key, 0) + 1
        self._calls += 1
        return turn

    def wants_judge(self, operator: Operator, arguments: Arguments, turn: int) -> bool:
        # Only the CPU can show that it would have broken a tie another way.
        due = turn in _TURNS or self._calls <= FIRST_CALLS or operator.rule.choice is not None
        return due and is_small(arguments)
