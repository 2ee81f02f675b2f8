"""Find the first optimizer step whose loss or weights are not finite, and observe the operators of one step alone."""

from __future__ import annotations

import atexit
import contextlib
import math
from typing import Any, Callable

import torch

from ..base.hooks import Function, instruments_off, wrap
from ..ops.tensors import is_plain, joined
from .results import ResultRecorder
from .steps import Steps, parameters_of

# Reading a value makes the host wait for the GPU, so that is done only after this many steps.
_STEPS_BETWEEN_LOOKS = 64
# Up to this many weights, laying them end to end costs less than a result for each tensor.
_MOST_JOINED = 1 << 20


class Watch:
    """It ends the run once it has found the step."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._pending: list[tuple[int, torch.Tensor]] = []
        self._watched: dict[int, list[Callable[[], torch.Tensor]]] = {}

    def install(self) -> None:
        # Only NaN counts in a loss, since a gradient scaler may try a scale that makes it infinite.
        _on_each_loss(lambda loss: self._pending.append((self._steps.taken + 1, loss.detach().clamp(-1, 1))))
        self._steps.listeners.append(self._on_step)
        atexit.register(self._look)

    def _on_step(self, number: int, optimizer: Any) -> None:
        key = id(optimizer)
        with instruments_off, torch.no_grad():
            if key not in self._watched or number % _STEPS_BETWEEN_LOOKS == 0:
                self._watched[key] = [_gauge(tensors) for tensors in _alike(parameters_of(optimizer))]
            for gauge in self._watched[key]:
                self._pending.append((number, gauge()))
        if number % _STEPS_BETWEEN_LOOKS == 0:
            self._look()
            if self._steps.first_bad:
                self._steps.end_run()

    def _look(self) -> None:
        pending, self._pending = self._pending, []
        with instruments_off, contextlib.suppress(RuntimeError):  # a GPU that has failed cannot be read
            if not all(joined(group).isfinite().all() for group in _alike([values for _, values in pending])):
                self._steps.first_bad = next(number for number, values in pending if not values.isfinite().all())


def observe_one_step(number: int, steps: Steps, recorder: ResultRecorder, start: Callable[[], None]) -> None:
    """The run ends with that step, so its loss and weights stand for the results that they would have spoiled."""

    def as_result(tensor: torch.Tensor) -> None:
        if recorder.on_result:
            recorder.on_result(tensor, "")

    def on_step(taken: int, optimizer: Any) -> None:
        if taken == number - 1:
            start()
        elif taken == number:
            for parameter in parameters_of(optimizer):
                as_result(parameter)
            steps.end_run()

    _on_each_loss(as_result)
    steps.listeners.append(on_step)
    if number == 1:
        start()


def _on_each_loss(callback: Callable[[torch.Tensor], None]) -> None:
    def backward(original: Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if is_plain(tensor) and tensor.numel() == 1:
            callback(tensor)
        return original(tensor, *args, **kwargs)

    wrap(torch.Tensor, "backward", backward)


def _alike(tensors: list[torch.Tensor]) -> list[list[torch.Tensor]]:
    """One kernel can take the tensors of one device and dtype together."""
    groups: dict[tuple[torch.device, torch.dtype], list[torch.Tensor]] = {}
    for tensor in tensors:
        if is_plain(tensor) and tensor.numel():
            groups.setdefault((tensor.device, tensor.dtype), []).append(tensor)
    return list(groups.values())


def _gauge(tensors: list[torch.Tensor]) -> Callable[[], torch.Tensor]:
    """A function that gives a few numbers, which are finite if all the elements of the tensors are."""
    if not tensors[0].is_cuda:
        # On a CPU a sum is many times faster. Sixteen bits would overflow.
        wide = torch.float32 if tensors[0].element_size() < 4 else None
        return lambda: torch.stack([each.sum(dtype=wide) for each in tensors])
    if sum(each.numel() for each in tensors) <= _MOST_JOINED:
        return lambda: torch.linalg.vector_norm(joined(tensors), math.inf)
    return lambda: torch.stack(torch._foreach_norm(tensors, math.inf))
