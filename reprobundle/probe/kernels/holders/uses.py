"""Notice whether the script goes on to use an output. Kernels leave scratch values in those that nobody needs."""

from __future__ import annotations

from typing import Any, Callable, Iterable

import torch

from ...base.hooks import Function, instruments_off, wrap
from ...ops.operators import Operator
from ...ops.rules.rule import Kind
from ...ops.tensors import StorageNotes, is_plain, tensors_in
from ..context import KernelContext
from .gradients import is_in_backward


class Uses:
    def __init__(self) -> None:
        self._waiting: StorageNotes[list[Callable[[], None]]] = StorageNotes()

    def install(self, context: KernelContext) -> None:
        context.early_listeners.append(self._on_operator)
        context.launch_listeners.append(lambda launch: self._use(tensors_in(launch.call_site.arguments)))
        for name in ("__repr__", "__format__", "tolist", "data_ptr"):
            wrap(torch.Tensor, name, self._on_method)

    def when_used(self, tensor: torch.Tensor, action: Callable[[], None]) -> None:
        self._waiting.put(tensor, [*(self._waiting.get(tensor) or ()), action])

    def _on_operator(self, operator: Operator, args: Any, kwargs: Any) -> None:
        reads = operator.kind is not Kind.NO_COMPUTE or operator.name == "_local_scalar_dense"
        if self._waiting and reads and not operator.rule.reads_shape_only:
            self._use(tensors_in((args, kwargs)))

    def _on_method(self, original: Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if self._waiting and not instruments_off:
            self._use([tensor])
        return original(tensor, *args, **kwargs)

    def _use(self, tensors: Iterable[torch.Tensor]) -> None:
        """What a backward pass reads may be that very scratch value, and shows in the gradients."""
        with instruments_off:
            for tensor in filter(is_plain, tensors) if self._waiting and not is_in_backward() else ():
                actions = self._waiting.get(tensor) or ()
                self._waiting.drop(tensor)
                for action in actions:
                    action()
