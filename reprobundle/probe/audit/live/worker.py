"""A thread for the audit's own arithmetic.

Inside a dispatch mode autograd is off, and the script's autocast or inference mode may be on. All of that is
thread-local, so a thread of our own starts clean.
"""

from __future__ import annotations

import contextlib
import os
import queue
import threading
from concurrent.futures import Future
from typing import Any, Callable, TypeVar

from ...base.hooks import instruments_off
from ...ops.threads import threads_for
from ..call import Call

Value = TypeVar("Value")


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
            while True:
                job, call, future = self._jobs.get()
                try:
                    with threads_for(call.elements) if call else contextlib.nullcontext():
                        value = job()
                    future.set_result(value)
                    del value
                except BaseException as error:
                    future.set_exception(error)
                del job, call, future
