"""Run a child under supervision: keep its output, enforce its time limit, and leave nothing running."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from reprobundle.runtimes.base import Transcript, ends_in_time

_GUARDIAN = Path(__file__).with_name("guardian.py")
_SECONDS_TO_WIND_DOWN = 5


@dataclass(frozen=True)
class Ended:
    status: int
    stdout: str
    stderr: str
    timed_out: bool
    interrupted: bool


def supervise(
    command: list[str],
    cwd: Path,
    scratch: Path,
    variables: Mapping[str, str],
    time_limit: Callable[[], float | None],
    stop: threading.Event,
    attached: bool,
) -> Ended:
    """An attached child shares our streams, and Ctrl-C ends it instead of us. If we are killed, `scratch` goes too.

    `time_limit` is called once the child has started, and its answer counts from then.
    """
    guardian = subprocess.Popen(
        [sys.executable, "-I", "-S", _GUARDIAN, str(os.getpid()), scratch, *command],
        cwd=cwd,
        env=variables,
        stdin=None if attached else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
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
        timed_out = not ends_in_time(functools.partial(_has_ended, guardian), time_limit(), stop)
    except KeyboardInterrupt:
        if not attached:
            raise
        interrupted = guardian.poll() is None
        _ask(guardian, signal.SIGUSR1)
    finally:
        _ask(guardian, signal.SIGTERM)
    # A process that is stuck in a GPU driver cannot be killed. Its guardian stays with it, and holds the pipes open.
    for pump in pumps:
        pump.join(_SECONDS_TO_WIND_DOWN)
    status = -signal.SIGKILL if guardian.returncode is None else guardian.returncode
    return Ended(status, transcripts[0].text(), transcripts[1].text(), timed_out, interrupted)


def _ask(guardian: subprocess.Popen[bytes], number: int) -> None:
    guardian.send_signal(number)
    _has_ended(guardian, _SECONDS_TO_WIND_DOWN)


def _has_ended(guardian: subprocess.Popen[bytes], seconds: float) -> bool:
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
