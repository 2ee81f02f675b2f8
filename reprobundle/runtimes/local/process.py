"""Run a child under supervision: keep its output, enforce its time limit, and leave nothing running."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol

from reprobundle import progress
from reprobundle.jobs.job import Transcript, ends_in_time
from reprobundle.probe.system import signals
from reprobundle.runtimes.local.guarded import Guarded

_SECONDS_TO_WIND_DOWN = 5


class Signalled(KeyboardInterrupt):
    """A request to stop, with the signal that made it."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@dataclass(frozen=True)
class Ended:
    status: int
    stdout: str
    stderr: str
    timed_out: bool
    interrupted: bool


class Child(Protocol):
    """A probe's process below its guardian, as much of a Popen as is needed."""

    stdout: IO[Any] | None
    stderr: IO[Any] | None
    returncode: int | Any

    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...
    def send_signal(self, sig: int) -> None: ...
    def kill_all(self) -> None: ...


def start(command: list[str], cwd: Path, scratch: Path, variables: Mapping[str, str], attached: bool) -> Guarded:
    """An attached child shares our descriptors. If we are killed, `scratch` goes."""
    return Guarded(
        command,
        scratch,
        cwd=cwd,
        env=variables,
        stdin=None if attached else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        close_fds=not attached,  # only those that we inherited can be inherited
    )


def supervise(guardian: Child, time_limit: Callable[[], float | None], stop: threading.Event, attached: bool) -> Ended:
    """An attached child gets our signals instead of us. The answer of `time_limit` counts from when it is given."""
    transcripts = Transcript(), Transcript()
    pumps = [
        threading.Thread(target=_pump, args=(source, transcript, echo.buffer if attached else None), daemon=True)
        for source, transcript, echo in zip(
            (guardian.stdout, guardian.stderr), transcripts, (sys.stdout, sys.stderr), strict=True
        )
    ]
    timed_out = interrupted = False
    try:
        for pump in pumps:
            pump.start()
        with _passing_user_signals(guardian) if attached else contextlib.nullcontext():
            timed_out = not ends_in_time(functools.partial(_has_ended, guardian), time_limit(), stop)
    except KeyboardInterrupt as request:
        if not attached:
            raise
        interrupted = guardian.poll() is None
        with contextlib.suppress(KeyboardInterrupt):  # a later request ends the wait, and the bundle is still saved
            _let_it_end(guardian, request.number if isinstance(request, Signalled) else signal.SIGINT)
    finally:
        guardian.kill_all()
        _has_ended(guardian, _SECONDS_TO_WIND_DOWN)
    # A process that is stuck in a GPU driver cannot be killed. Its guardian stays with it, and holds the pipes open.
    for pump in pumps:
        pump.join(_SECONDS_TO_WIND_DOWN)
    status = -signals.KILL if guardian.returncode is None else signals.status_of(guardian.returncode)
    return Ended(status, transcripts[0].text(), transcripts[1].text(), timed_out, interrupted)


@contextlib.contextmanager
def _passing_user_signals(guardian: Child) -> Iterator[None]:
    """Schedulers send these to have a script save a checkpoint and go on."""
    numbers = signals.USER_SIGNALS
    before = [signal.signal(number, lambda number, frame: guardian.send_signal(number)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def _let_it_end(guardian: Child, number: int) -> None:
    """A script that outlives SIGTERM or SIGHUP has a handler, and killing it could leave half a checkpoint."""
    _ask(guardian, number)
    if number != signal.SIGINT and not _has_ended(guardian, _SECONDS_TO_WIND_DOWN):
        name = signal.Signals(number).name
        progress.say(f"the script got {name} and is still running. Another signal kills it and keeps the bundle.")
        guardian.wait()


def _ask(guardian: Child, number: int) -> None:
    guardian.send_signal(number)
    _has_ended(guardian, _SECONDS_TO_WIND_DOWN)


def _has_ended(guardian: Child, seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        guardian.wait(seconds)
    return guardian.returncode is not None


def _pump(source: IO[bytes], transcript: Transcript, echo: IO[bytes] | None) -> None:
    with source:
        while data := os.read(source.fileno(), 1 << 16):
            transcript.add(data)
            if echo:
                with contextlib.suppress(OSError):  # as in `capture script.py | head`, or a closed terminal
                    echo.write(data)
                    echo.flush()
