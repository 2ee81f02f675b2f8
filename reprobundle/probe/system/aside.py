"""Run a function in a copy of this process, so that nothing it does can reach the original or the world."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import signal
import sys
from typing import Any, Callable, NoReturn, TypeVar

from .this_process import own_fork

Value = TypeVar("Value")
_CHANGING_EVENTS = ("os.", "shutil.", "socket.", "subprocess.")
_READING_EVENTS = ("os.listdir", "os.scandir", "os.putenv", "os.unsetenv")


class NoAnswerError(Exception):
    """The copy crashed, took too long or could not be made."""


if sys.platform == "win32":

    def run_aside(function: Callable[[], Value], seconds: float) -> Value:
        raise NoAnswerError("Windows has no forks")

else:
    import resource

    def run_aside(function: Callable[[], Value], seconds: float) -> Value:
        """The value comes back pickled."""
        reading, writing = os.pipe()
        with open(reading, "rb") as source:
            own_fork.is_under_way = True
            try:
                child = os.fork()
                if not child:
                    _serve(function, writing)
            except OSError as error:
                raise NoAnswerError(str(error)) from error
            finally:
                own_fork.is_under_way = False
                os.close(writing)
            try:
                waiting = select.poll()
                waiting.register(reading, select.POLLIN)
                if not waiting.poll(1000 * seconds):
                    raise NoAnswerError("it takes too long")
                value: Value = pickle.load(source)
                return value
            except (EOFError, pickle.UnpicklingError) as error:
                raise NoAnswerError("it crashes") from error
            finally:
                with contextlib.suppress(ChildProcessError, ProcessLookupError):  # the script may reap every child
                    if not os.waitpid(child, os.WNOHANG)[0]:
                        os.kill(child, signal.SIGKILL)
                        os.waitpid(child, 0)

    def _serve(function: Callable[[], Any], writing: int) -> NoReturn:
        try:
            with open(writing, "wb") as answer:
                _cut_off(keeping=writing)
                pickle.dump(function(), answer)
        finally:
            os._exit(0)

    def _cut_off(keeping: int) -> None:
        """Its open files and sockets lead nowhere, and it can open no others."""
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in set(map(int, os.listdir("/dev/fd"))) - {keeping, nowhere}:
            os.dup2(nowhere, descriptor)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        sys.addaudithook(_refuse_changes)

    def _refuse_changes(event: str, arguments: Any) -> None:
        if event.startswith(_CHANGING_EVENTS) and event not in _READING_EVENTS:
            raise PermissionError(event)
