"""What every runtime takes and gives."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Protocol

from reprobundle.probe.base.plan import Plan

KEPT_AT_EACH_END = 32_000
_SECONDS_BETWEEN_LOOKS = 0.1


@dataclass(frozen=True)
class Job:
    """One probe process. It works on a fresh copy of `files`; `folder` and `python_path` lie within that copy."""

    plan: Plan
    timeout: float | None = None
    files: Path | None = None
    folder: str = "."
    python_path: list[str] = field(default_factory=list)
    variables: Mapping[str, str] = field(default_factory=dict)
    shadow: Path | None = None  # what the first run found outside `files` and changed, for a run on that machine
    stop: threading.Event = field(default_factory=threading.Event)  # ends it as its time limit would
    warm_process: int | None = None  # which one it may be a fork of, where the runtime has any. None starts it cold

    @property
    def is_altered(self) -> bool:
        """Whether it does anything but run the program as written."""
        return bool(self.plan.changes) or self.plan.task != "run"


@dataclass(frozen=True)
class Outcome:
    """`out` holds what the probe wrote. `root` is where the job's files were, as the probe saw it."""

    out: Path
    root: str
    status: int  # negative for a signal
    stdout: str
    stderr: str
    seconds: float
    ended_at: float  # by time.time()
    timed_out: bool = False
    interrupted: bool = False

    @property
    def last_words(self) -> str:
        return self.stderr.strip().rpartition("\n")[2]


class Runtime(Protocol):
    @property
    def name(self) -> str:
        """For messages, such as "the container"."""

    def execute(self, job: Job) -> AbstractContextManager[Outcome]:
        """Run a job to its end or its time limit. The outcome's folder lasts as long as the context."""


def ends_in_time(has_ended: Callable[[float], bool], timeout: float | None, stop: threading.Event) -> bool:
    """`has_ended` may wait for up to the seconds that it is given."""
    started = time.monotonic()
    while not has_ended(_SECONDS_BETWEEN_LOOKS):
        if stop.is_set() or (timeout is not None and time.monotonic() - started > timeout):
            return False
    return True


def hub_variables(cache: PurePath | None) -> dict[str, str]:
    """Keep the Hugging Face libraries off the network, and on the given cache or else their usual one."""
    offline = {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1"}
    return {**offline, **dict.fromkeys(("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), str(cache))} if cache else offline


class Transcript:
    """The start and the end of a stream, however long it is."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._length = 0

    def add(self, data: bytes) -> None:
        self._length += len(data)
        room = KEPT_AT_EACH_END - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-KEPT_AT_EACH_END]

    def text(self) -> str:
        missing = self._length - len(self._head) - len(self._tail)
        gap = f"\n[{missing:,} bytes left out]\n".encode() if missing else b""
        return (self._head + gap + self._tail).decode(errors="replace").replace(os.linesep, "\n")
