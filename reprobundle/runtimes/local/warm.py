"""Our end of the warm processes, whose forks are later runs. `probe/warm/` is the other end."""

import contextlib
import dataclasses
import json
import os
import secrets
import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from reprobundle.jobs.job import Job, ends_in_time
from reprobundle.jobs.scratch import scratch_folder
from reprobundle.probe.base.plan import Plan
from reprobundle.probe.system import signals
from reprobundle.probe.system.files import TEMPORARY_VARIABLES
from reprobundle.probe.warm import protocol
from reprobundle.runtimes.local import protection
from reprobundle.runtimes.local.guarded import Guarded, probe_command, write_plan

VARIABLE = "REPROBUNDLE_COLD_START"
_SECONDS_TO_END = 5


class Forked:
    """A run that a warm process has forked. Its guardian is at the other end of `line`."""

    def __init__(self, line: socket.socket, stdout: int, stderr: int) -> None:
        self.stdout: IO[Any] | None = open(stdout, "rb")  # noqa: SIM115
        self.stderr: IO[Any] | None = open(stderr, "rb")  # noqa: SIM115
        self.returncode: int | Any = None
        self.answer: str | None = None
        self._line = line

    @property
    def counts(self) -> bool:
        """False if it was unfit, or if its guardian was killed."""
        return self.answer not in ("", *protocol.REFUSALS)

    def poll(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)
        return None

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not _has_news(self._line, timeout):
                raise subprocess.TimeoutExpired("a run", timeout or 0)
            with self._line:
                self.answer = _answer(self._line)
            self.returncode = int(self.answer) if self.counts else -signals.KILL
        return int(self.returncode)

    def send_signal(self, sig: int) -> None:
        """Only a first run is asked to end. Any other is ended."""
        self.kill_all()

    def kill_all(self) -> None:
        with contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)


class WarmProcess:
    """It ends with the thread that made it, at the latest. Its runs' scratch folders lie in its own."""

    def __init__(
        self, python: str, variables: Mapping[str, str], caches: Path, seed: int, ending: contextlib.ExitStack
    ) -> None:
        self._folder = ending.enter_context(scratch_folder())
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._has_failed = False
        self._asked: set[object] = set()
        # Whatever a library keeps of these names is found by them, and exchanged for a run's own.
        scratch = self._folder / secrets.token_hex(6)
        cwd, self._saw_gpu = scratch / f"{scratch.name}-cwd", scratch / protocol.SAW_GPU
        for folder in (cwd, scratch / "tmp", caches):
            folder.mkdir(parents=True, exist_ok=True)
        writable = [str(self._folder), str(caches)]
        plan = Plan("warm", seed=seed, writable=writable, protection=protection.method(), control=theirs.fileno())
        ending.enter_context(self._control)
        with theirs:
            self._guardian = Guarded(
                probe_command(python, write_plan(plan, scratch)),
                self._folder,
                cwd=cwd,
                env={**variables, **dict.fromkeys(TEMPORARY_VARIABLES, str(scratch / "tmp"))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,  # so that Python sets its streams up as in a cold run
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
            )
        ending.callback(self._end)

    @property
    def is_alive(self) -> bool:
        return not self._has_failed and self._guardian.poll() is None

    @property
    def saw_gpu(self) -> bool:
        return self._saw_gpu.exists()

    def ask_to_import(self, statements: Sequence[str], late: Sequence[protocol.LateImport]) -> None:
        for kind, imports in (("statement", statements), ("late", late)):
            for each in imports:
                if each not in self._asked:
                    self._asked.add(each)
                    self._send({kind: each}, [])

    @contextlib.contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        folder = Path(tempfile.mkdtemp(prefix="", dir=self._folder))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)  # what is left goes with the folder above

    def fork(self, request: protocol.Request, job: Job) -> Forked | None:
        """It waits for the imports, for as long as the job itself may take."""
        plan_file = Path(request.plan_file)
        plan_file.with_name(protocol.REQUEST).write_text(json.dumps(dataclasses.asdict(request)))
        line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
        with contextlib.ExitStack() as unused:
            unused.enter_context(line)
            unused.callback(os.close, stdout)
            unused.callback(os.close, stderr)
            with theirs, open(their_stdout, "wb"), open(their_stderr, "wb"):
                self._send({"run": str(plan_file.parent)}, [their_stdout, their_stderr, theirs.fileno()])
            in_time = ends_in_time(lambda seconds: _has_news(line, seconds), job.timeout, job.stop)
            if in_time and _answer(line) == protocol.STARTED:
                unused.pop_all()
                return Forked(line, stdout, stderr)
        self._has_failed |= not job.stop.is_set()
        return None

    def _send(self, message: dict[str, Any], descriptors: list[int]) -> None:
        try:
            self._control.setblocking(False)
            if sys.platform == "linux":
                socket.send_fds(self._control, [json.dumps(message).encode()], descriptors)
        except OSError:
            self._has_failed = True

    def _end(self) -> None:
        self._guardian.kill_all()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._guardian.communicate(timeout=_SECONDS_TO_END)


class WarmProcesses(contextlib.ExitStack):
    """One for each interpreter, script, environment and number that is asked for. Leaving the context ends them all."""

    def __init__(self) -> None:
        super().__init__()
        self.late_imports: list[protocol.LateImport] = []  # as the first run listed them
        self._processes: dict[object, WarmProcess] = {}
        self._lock = threading.Lock()
        self._parent = self.enter_context(ThreadPoolExecutor(1))  # the threads that ask may end sooner

    def get(
        self, python: str, imports: Sequence[str], variables: Mapping[str, str], caches: Path, seed: int, number: int
    ) -> WarmProcess | None:
        if sys.platform != "linux" or os.environ.get(VARIABLE):
            return None
        key = python, tuple(imports), frozenset(variables.items()), number
        with self._lock:
            if key not in self._processes:
                self._processes[key] = self._parent.submit(WarmProcess, python, variables, caches, seed, self).result()
            self._processes[key].ask_to_import(imports, self.late_imports)
            return self._processes[key]


def _has_news(line: socket.socket, seconds: float | None) -> bool:
    with selectors.DefaultSelector() as news:
        news.register(line, selectors.EVENT_READ)
        return bool(news.select(seconds))


def _answer(line: socket.socket) -> str:
    with contextlib.suppress(ConnectionError):
        return line.recv(protocol.LONGEST_MESSAGE).decode()
    return ""
