"""Run a custom operator's CPU implementation, and stop it before it does anything but compute."""

from __future__ import annotations

import pickle
import random
import sys
from typing import Any

import torch

from ...ops.calls import CPU, device_of
from ...ops.dispatch_modes import EagerMode
from ...ops.operators import Operator, describe
from ...ops.rules.rule import Kind, NoReferenceError
from ...ops.tensors import is_plain, storage_id, tensors_in
from ...ranks.routes import is_collective
from .implementations import implementation_for

_DRAWS = "its CPU implementation draws random numbers"


class Confined(EagerMode):
    """For one run. Memory that is allocated and left unset holds `fill`."""

    def __init__(self, fill: int) -> None:
        super().__init__()
        self.names: list[str] = []
        self.tf32_family: Any = None
        self.is_python = False
        self._fill = fill
        self._own: set[int] = set()

    def run(self, operator: Operator, arguments: dict[str, Any]) -> Any:
        cpu = implementation_for(operator, "CPU")
        assert cpu is not None
        self.is_python = cpu.is_python
        self._own.update(map(storage_id, tensors_in(arguments)))
        state, others = torch.get_rng_state(), cpu.is_python and _pythons_generators()
        try:
            with self:
                returned = operator.invoke(arguments, cpu.call)
        finally:
            has_drawn = not torch.equal(state, torch.get_rng_state())  # native code needs no operator to draw
            if has_drawn:
                torch.set_rng_state(state)
        if has_drawn or (others and others != _pythons_generators()):
            raise NoReferenceError(_DRAWS)
        return returned

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, kwargs = describe(func), kwargs or {}
        arguments = operator.bind(args, kwargs)
        if is_collective(operator):
            raise NoReferenceError("its CPU implementation talks to other ranks")
        if device_of(arguments) != CPU:
            raise NoReferenceError("its CPU implementation uses another device")
        parts = implementation_for(operator, "CPU")
        if parts and (operator.kind is Kind.CUSTOM or parts.key == "CompositeImplicitAutograd"):
            with self:
                return parts.call(*args, **kwargs)
        if operator.is_random(arguments):
            raise NoReferenceError(_DRAWS)
        if not _storages([arguments[name] for name in operator.written]) <= self._own:
            raise NoReferenceError("its CPU implementation changes a tensor that it was not given")
        returned = func(*args, **kwargs)
        self._own |= _storages(returned) - (set() if operator.name == "lift_fresh" else _storages(arguments))
        if operator.rule.allocates and is_plain(returned) and not operator.written:
            returned.fill_(self._fill)
        if operator.kind is not Kind.NO_COMPUTE:
            self.names.append(operator.name)
        self.tf32_family = self.tf32_family or operator.rule.tf32_family
        return returned


def _storages(value: Any) -> set[int]:
    return {storage_id(tensor) for tensor in tensors_in(value) if is_plain(tensor)}


def _pythons_generators() -> bytes:
    numpy = sys.modules.get("numpy.random")
    return pickle.dumps((random.getstate(), numpy and numpy.get_state()))
