"""Run a holder's own code on CPU copies of its inputs and weights."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable, TypeVar

import torch

from ...base.hooks import instruments_off
from ...ops.tensors import storage_id
from .confinement import Confinement, unnoticed
from .native import Refusal
from .snapshot import Snapshot, Tensors
from .structure import named_tensors

Value = TypeVar("Value")
_MOST_SECONDS = 120


def outputs_among(after: Tensors, before: Tensors, is_written: Callable[[torch.Tensor], bool]) -> Tensors:
    """What a call returned, made or changed."""
    given = set(map(id, before.values()))
    return {
        name: tensor
        for name, tensor in after.items()
        if name.startswith("result") or id(tensor) not in given or is_written(tensor)
    }


class CpuPath:
    """With `cotangents`, which are gradients by the names of outputs, a run gives the gradients named in `wanted`."""

    def __init__(self, snapshot: Snapshot, inputs: Tensors, cotangents: Tensors | None, wanted: list[str]) -> None:
        self.inputs = inputs
        self.snapshot = snapshot
        self.dtypes: set[torch.dtype] = set()
        self.products = 0  # of matrices, in the forward pass
        self.gives_gradients = cotangents is not None
        self._cotangents = cotangents
        self._wanted = wanted
        self._is_given_up = threading.Event()

    def apart(self, work: Callable[[], Value]) -> Value:
        """Runs belong in here: in a new thread, which has none of the script's modes, autocast or grad mode."""
        outcome: list[Any] = []

        def serve() -> None:
            try:
                with instruments_off, unnoticed():
                    value = work()
                outcome.append(value)
            except BaseException as error:
                outcome.append(error)

        thread = threading.Thread(target=serve, name="reprobundle-audit", daemon=True)
        thread.start()
        thread.join(_MOST_SECONDS)  # it may also be waiting for a lock that the script's thread holds
        if not outcome:
            self._is_given_up.set()
            raise Refusal("its CPU path takes too long")
        if isinstance(outcome[0], BaseException):
            raise outcome[0]
        return outcome[0]

    def run(self, convert: Callable[[torch.Tensor], torch.Tensor], autocast: torch.dtype | None = None) -> Tensors:
        """`convert` makes a new tensor of each input."""
        snapshot = self.snapshot
        leaves = {name: convert(tensor) for name, tensor in self.inputs.items()}
        for name in snapshot.differentiable:
            leaves[name] = torch.nn.Parameter(leaves[name])
        given = {name: self._as_given(name, leaf) for name, leaf in leaves.items()}
        parts = snapshot.parts_with(given)
        call = parts["self"].forward if isinstance(parts["self"], torch.nn.Module) else parts["self"].apply
        confinement = Confinement(list(given.values()), snapshot.modules, self._is_given_up)
        casting = torch.autocast("cpu", autocast) if autocast else contextlib.nullcontext()
        with torch.set_grad_enabled(snapshot.with_grad), casting:
            result = confinement.run(lambda: call(*parts["args"], **parts["kwargs"]))
        if any(storage_id(given[name]) in confinement.written for name in snapshot.overlapping):
            raise Refusal("it changes one of several tensors that share memory")
        self.products = confinement.products
        after = named_tensors({"result": result, **parts})
        outputs = outputs_among(after, given, lambda tensor: storage_id(tensor) in confinement.written)
        if self._cotangents is not None:
            cotangents = {name: convert(each).to(outputs[name].dtype) for name, each in self._cotangents.items()}
            roots, targets = [outputs[name] for name in cotangents], [leaves[name] for name in self._wanted]
            confinement.allow(list(cotangents.values()))
            found = confinement.run(
                lambda: torch.autograd.grad(roots, targets, list(cotangents.values()), allow_unused=True)
            )
            outputs = {name: gradient for name, gradient in zip(self._wanted, found) if gradient is not None}
        self.dtypes |= confinement.dtypes
        return {name: tensor.detach() for name, tensor in outputs.items()}

    def _as_given(self, name: str, leaf: torch.Tensor) -> torch.Tensor:
        if name in self.snapshot.parameters:
            return leaf if leaf.requires_grad else torch.nn.Parameter(leaf, requires_grad=False)
        return leaf.clone() if leaf.requires_grad else leaf  # a leaf may not be changed in place
