"""A thread for the audit's own arithmetic.

Inside a dispatch mode autograd is off, and the script's autocast or inference mode may be on. All of that is
thread-local, so a thread of our own starts clean.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import queue
import threading
from concurrent.futures import Future
from typing import Any, Callable, Iterator, TypeVar

import torch

from ...base.hooks import instruments_off
from ...ops.tensors import tensors_in
from ..call import Call

Value = TypeVar("Value")
# Beside other runs, threads spend far longer waiting for each other than a small call takes.
_ELEMENTS_FOR_A_THREAD = 1 << 18


class Worker:
    # An executor refuses work once the interpreter starts to exit, and scripts still compute then.
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._pid = os.getpid()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Call | None, Future[Any]]] = queue.SimpleQueue()
        with instruments_off:
            threading.Thread(target=self._serve, name="reprobundle-audit", daemon=True).start()

    def do(self, job: Callable[[], Value], call: Call | None = None) -> Value:
        """With the `call` that it works on, it takes no more threads than that is worth."""
        if self._pid != os.getpid():  # a fork copies no thread
            self._start()
        future: Future[Value] = Future()
        self._jobs.put((job, call, future))
        return future.result()

    def _serve(self) -> None:
        with instruments_off:
            set_threads = _thread_setter()
            while True:
                job, call, future = self._jobs.get()
                try:
                    with _threads_for(call, set_threads):
                        value = job()
                    future.set_result(value)
                    del value
                except BaseException as error:
                    future.set_exception(error)
                del job, call, future


def _thread_setter() -> Callable[[int], Any] | None:
    """OpenMP's own, which holds for the calling thread. Torch's would change the script's threads too."""
    try:
        return ctypes.CDLL(None).omp_set_num_threads
    except (AttributeError, OSError, TypeError):  # on Windows, and in builds without OpenMP
        return None


@contextlib.contextmanager
def _threads_for(call: Call | None, set_threads: Callable[[int], Any] | None) -> Iterator[None]:
    if call is None or set_threads is None:
        yield
        return
    most, elements = torch.get_num_threads(), sum(each.numel() for each in tensors_in([call.arguments, call.outputs]))
    set_threads(min(1 + elements // _ELEMENTS_FOR_A_THREAD, most))
    try:
        yield
    finally:
        set_threads(most)
