"""Run a child under supervision: keep its output, enforce its time limit, and leave nothing running."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from reprobundle.runtimes.base import Transcript

_SECONDS_TO_WIND_DOWN = 5


@dataclass(frozen=True)
class Ended:
    status: int
    stdout: str
    stderr: str
    timed_out: bool
    interrupted: bool


def supervise(
    command: list[str], cwd: Path, variables: Mapping[str, str], timeout: float | None, attached: bool
) -> Ended:
    """An attached child shares our streams, and Ctrl-C ends it instead of us."""
    child = subprocess.Popen(
        command,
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
            (child.stdout, child.stderr), transcripts, (sys.stdout, sys.stderr), strict=True
        )
    ]
    timed_out = interrupted = False
    try:
        for pump in pumps:
            pump.start()
        child.wait(timeout)
    except subprocess.TimeoutExpired:
        timed_out = True
    except KeyboardInterrupt:
        if not attached:
            raise
        interrupted = True
        _signal_group(child, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            child.wait(_SECONDS_TO_WIND_DOWN)
    finally:
        _signal_group(child, signal.SIGKILL)
        child.wait()
    for pump in pumps:
        pump.join(_SECONDS_TO_WIND_DOWN)  # a daemon that left the group may hold the pipe open
    return Ended(child.returncode, transcripts[0].text(), transcripts[1].text(), timed_out, interrupted)


def _signal_group(child: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, number)


def _pump(source: IO[bytes], transcript: Transcript, echo: IO[bytes] | None) -> None:
    with source:
        while data := os.read(source.fileno(), 1 << 16):
            transcript.add(data)
            if echo:
                with contextlib.suppress(BrokenPipeError):  # as in `capture script.py | head`
                    echo.write(data)
                    echo.flush()
