"""Keep the probe's own arithmetic on the CPU to as few threads as it is worth."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from typing import Any, Callable, ContextManager, Iterator

import torch

# Beside other runs, threads spend far longer waiting for each other than a small call takes.
_ELEMENTS_FOR_A_THREAD = 1 << 18


@contextlib.contextmanager
def threads_for(elements: int) -> Iterator[None]:
    most, set_threads = torch.get_num_threads(), _thread_setter()
    set_threads(min(1 + elements // _ELEMENTS_FOR_A_THREAD, most))
    try:
        yield
    finally:
        set_threads(most)


def one_thread_if_small(elements: int) -> ContextManager[None]:
    """For the script's own thread. A smaller team would end the other threads, and its next call start them again."""
    return threads_for(elements) if elements < _ELEMENTS_FOR_A_THREAD else contextlib.nullcontext()


@functools.lru_cache(maxsize=None)
def _thread_setter() -> Callable[[int], Any]:
    """OpenMP's own, which holds for the calling thread. Torch's would change the script's threads too."""
    try:
        return ctypes.CDLL(None).omp_set_num_threads
    except (AttributeError, OSError, TypeError):  # on Windows, and in builds without OpenMP
        return lambda count: None
