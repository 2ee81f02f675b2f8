"""Its memory, its forks and its output."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading
from typing import Callable

_used_before_fork = 0


def count_as_used(most_bytes: int) -> None:
    """The system does not count for a fork the libraries that only its parent has touched."""
    global _used_before_fork
    _used_before_fork = most_bytes


class _OwnFork(threading.local):
    """The probe's own forks are no processes of the run."""

    is_under_way = False


own_fork = _OwnFork()

if sys.platform == "win32":
    from . import win32

    START_METHOD = "spawn"

    def at_fork(**actions: Callable[[], object]) -> None:
        """Windows has no forks."""

    def is_alone_after_a_fork() -> bool:
        return False

    def limit_memory(most_bytes: int) -> None:
        win32.Job(most_bytes).add()

    def peak_memory() -> int:
        return win32.peak_memory()

    def print_as_on_a_console() -> None:
        """Into a pipe or a file, Python prints in the code page, and fails on any other character."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")

else:
    import resource

    from .descendants import read_about

    START_METHOD = "fork"

    def at_fork(**actions: Callable[[], object]) -> None:
        def unless_own(action: Callable[[], object]) -> Callable[[], object]:
            return lambda: own_fork.is_under_way or action()

        os.register_at_fork(**{when: unless_own(action) for when, action in actions.items()})

    def is_alone_after_a_fork() -> bool:
        """With no other thread and no child. OpenBLAS stops its threads at a fork, and restarts them if needed."""
        child = os.fork()
        if not child:
            os._exit(0)
        os.waitpid(child, 0)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
            return False
        others = [int(thread) for thread in os.listdir("/proc/self/task") if int(thread) != os.getpid()]
        # jemalloc, which comes with PyArrow, knows that a fork has lost its thread, and does without.
        return all(read_about(thread, "comm") == b"jemalloc_bg_thd\n" for thread in others)

    def limit_memory(most_bytes: int) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or most_bytes < soft:
            with contextlib.suppress(ValueError, OSError):  # macOS counts its shared libraries, and may refuse
                resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, hard))

    def peak_memory() -> int:
        return max(_used_before_fork, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

    def print_as_on_a_console() -> None:
        """Here a pipe has the terminal's encoding."""
