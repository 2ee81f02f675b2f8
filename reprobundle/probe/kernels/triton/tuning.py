"""Tell an autotuner's trials from the launch that the script asked for, and keep the tensors from before them."""

from __future__ import annotations

import threading
from typing import Any, Iterable

import torch

from ...base.hooks import Function, instruments_off, wrap

_MOST_KEPT_BYTES = 1 << 30


class Tuning(threading.local):
    """`earlier` has the storages as the first trial found them, which is after the tuner's own hooks."""

    tuner: Any = None
    earlier: dict[int, torch.Tensor] | None = None
    is_trial = False

    def watch(self, autotuner: type) -> None:
        wrap(autotuner, "run", self._run)
        wrap(autotuner, "_bench", self._trials)

    def _run(self, original: Function, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        outer, self.tuner, self.earlier = (self.tuner, self.earlier), tuner, None
        try:
            return original(tuner, *args, **kwargs)
        finally:
            self.tuner, self.earlier = outer

    def _trials(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        was_trial, self.is_trial = self.is_trial, True
        try:
            with instruments_off:
                return original(*args, **kwargs)
        finally:
            self.is_trial = was_trial

    def tunes(self, kernel: Any) -> bool:
        """A hook may launch kernels of its own."""
        return self.tuner is not None and getattr(self.tuner, "base_fn", None) is kernel.fn

    def keep(self, kernel: Any, values: Iterable[Any]) -> None:
        if self.earlier is not None or not self.tunes(kernel):
            return
        from .arguments import tensor_of  # they import NumPy
        from .snapshots import bytes_of

        self.earlier, room = {}, _MOST_KEPT_BYTES
        if any(config.pre_hook for config in self.tuner.configs):
            return  # each configuration prepares the tensors in its own way
        for tensor in [each for each in map(tensor_of, values) if each is not None]:
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self.earlier and storage.nbytes() <= room:
                self.earlier[storage.data_ptr()] = bytes_of(tensor).to("cpu", copy=True)
                room -= storage.nbytes()
