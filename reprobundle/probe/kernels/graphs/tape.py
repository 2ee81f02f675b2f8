"""The calls that a GPU graph captured, kept so that they can be made again one by one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, Hashable

import torch

from ...base.hooks import instruments_off
from ...ops.dispatch_modes import EagerMode
from ...ops.operators import Operator, describe
from ...ops.rules.rule import Kind
from ...ops.tensors import is_expanded, is_plain, map_tensors, storage_id, tensors_in
from ...ranks.routes import is_collective
from ...recording.ledger import CallSite


@dataclass(frozen=True)
class Step:
    """`given` is what Python passed it, apart from the tensors that earlier steps made."""

    call_site: CallSite
    given: Hashable
    again: Callable[[], Any] | None  # None for a view or an allocation, which has no work to repeat
    made: list[torch.Tensor] = field(default_factory=list)  # the outputs in memory of their own


class Tape(EagerMode):
    """Enter it to record. It keeps every tensor alive, so no two of them share a graph's memory."""

    supports_higher_order_operators = True

    def __init__(
        self, call_site: Callable[[str, dict[str, Any]], CallSite], is_captured: Callable[[torch.Tensor], bool]
    ) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.is_whole = True
        self.draws = False
        self._call_site = call_site
        self._is_captured = is_captured
        self._own: set[int] = set()
        self._kept: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if instruments_off:
            return func(*args, **kwargs)
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # the subclass turns it into plain calls, which come back here
        with instruments_off:
            returned = func(*args, **kwargs)
            is_ordinary = hasattr(func, "overloadpacket") and not is_collective(describe(func))
            if is_ordinary and all(map(is_plain, tensors_in((args, kwargs, returned)))):
                self._add_call(describe(func), args, kwargs, returned)
            else:
                self.is_whole = False
        return returned

    def add_launch(self, call_site: CallSite, again: Callable[[], Any]) -> None:
        self.steps.append(Step(self._located(call_site), self._given(call_site.arguments), again))

    def play(self) -> None:
        # Autograd and autocast had their turn when the calls were captured.
        with torch.inference_mode(), torch.autocast("cuda", enabled=False):
            for step in self.steps:
                if step.again:
                    step.again()

    def take_outputs_of(self, other: Tape) -> None:
        """The script reads this tape's tensors, and `other` has just done the same work in tensors of its own."""
        with torch.inference_mode():
            for step, twin in zip(self.steps, other.steps):
                _fill(step.made, twin.made)

    def is_like(self, other: Tape) -> bool:
        return _outline(self) == _outline(other)

    def first_given_otherwise(self, other: Tape) -> CallSite | None:
        return next((step.call_site for step, twin in zip(self.steps, other.steps) if step.given != twin.given), None)

    def _add_call(self, operator: Operator, args: Any, kwargs: Any, returned: Any) -> None:
        if not any(map(self._is_captured, tensors_in((args, kwargs, returned)))):
            return  # work on the host is done once, and is no part of the graph
        arguments = operator.bind(args, kwargs)
        given, inputs = self._given(arguments), set(map(storage_id, tensors_in(arguments)))
        is_new = [storage_id(tensor) not in inputs for tensor in tensors_in(returned)]
        # `data` has its own shape and version, which the script's later changes to a tensor leave alone.
        made = [tensor.data for tensor, new in zip(tensors_in(returned), is_new) if new]
        self._own.update(map(storage_id, made))
        copies = operator.name in ("copy", "_to_copy")  # those read the host's memory anew in each replay
        args, kwargs = map_tensors(
            lambda tensor: tensor.data if copies or self._is_captured(tensor) else tensor.clone(), (args, kwargs)
        )
        self._kept.append((args, kwargs))

        def again() -> None:
            _fill(made, [tensor for tensor, new in zip(tensors_in(operator.overload(*args, **kwargs)), is_new) if new])

        computes = operator.kind is not Kind.NO_COMPUTE or (bool(made) and not operator.rule.allocates)
        self.draws = self.draws or operator.is_random(arguments)
        call_site = self._located(self._call_site(operator.full_name, operator.bind(args, kwargs)))
        self.steps.append(Step(call_site, given, again if computes else None, made))

    def _given(self, arguments: dict[str, Any]) -> Hashable:
        def identity(tensor: torch.Tensor) -> Any:
            if not self._is_captured(tensor):
                return tensor.item() if tensor.numel() == 1 else None
            return None if storage_id(tensor) in self._own else (storage_id(tensor), tensor.storage_offset())

        with instruments_off:
            return repr(map_tensors(identity, dict(arguments)))

    @staticmethod
    def _located(call_site: CallSite) -> CallSite:
        return CallSite(call_site.operator, call_site.device, call_site.context.copy, call_site.arguments)


def _outline(tape: Tape) -> list[Any]:
    return [(step.call_site.operator, [each.shape for each in step.made]) for step in tape.steps]


def _fill(targets: list[torch.Tensor], values: list[torch.Tensor]) -> None:
    for target, value in zip(targets, values):
        if target.shape == value.shape and not is_expanded(target):
            target.copy_(value)
