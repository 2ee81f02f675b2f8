"""The warm process, which answers the messages of `protocol`.

It tries each import in a fork. If that goes well, the fork answers from then on, and its parent waits. When the fork
ends, because its import is refused or a run finds it unfit, the parent takes over again, without that import.
"""

from __future__ import annotations

import array
import contextlib
import json
import os
import select
import signal
import socket
import sys
from typing import Any, NoReturn

from ..base.plan import Plan
from ..system import confine, this_process
from ..system.descendants import Descendants, adopt_orphans
from ..system.signals import status_of_wait
from .imports import REFUSED, Imports, open_descriptors
from .protocol import LONGEST_MESSAGE, REFUSALS, REQUEST, RETREATED, STARTED, UNFIT, LateImport, Request
from .start import WarmStart

assert sys.platform == "linux"

_NOTHING_NEW = 4


def serve(plan: Plan) -> tuple[Plan, WarmStart]:
    """It returns only in a run's first process, with that run's plan."""
    if "torch" in sys.modules:  # a sitecustomize has imported it, and what that depended on was not seen
        os._exit(0)
    return _Server(plan).serve()


class _Server:
    def __init__(self, plan: Plan) -> None:
        self._inherited = open_descriptors() - {plan.control}
        self._control = socket.socket(fileno=plan.control)
        self._control.set_inheritable(False)
        libraries = [sys.prefix, sys.base_prefix, *(entry for entry in sys.path if entry.endswith("-packages")), "/opt"]
        self._confinement = plan.protection and confine.Provisional(plan.protection, plan.writable, libraries)
        self._imports = Imports(plan)
        self._retired, self._retire = os.pipe()
        self._has_stopped = False  # an import is missing, and those after it may depend on it
        self._is_indexed = False

    def serve(self) -> tuple[Plan, WarmStart]:
        while True:
            if not self._is_indexed and "torch" in sys.modules and not select.select([self._control], [], [], 0)[0]:
                self._index()
            if self._retired in select.select([self._control.fileno(), self._retired], [], [])[0]:
                os._exit(REFUSED)
            message, descriptors = self._receive()
            if "statement" in message:
                self._try(message["statement"], None)
                continue
            if "late" in message:
                late = LateImport(*message["late"])
                if "torch" in sys.modules and late.module not in sys.modules:
                    self._try(f"__import__({late.module!r})", late)
                continue
            if "torch" not in sys.modules:
                os._exit(0)
            self._index()
            warm_bytes = this_process.peak_memory()
            if not os.fork():
                return self._become_a_run(message["run"], descriptors, warm_bytes)
            for descriptor in descriptors:
                os.close(descriptor)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass

    def _index(self) -> None:
        if not self._is_indexed:
            self._imports.index()
        self._is_indexed = True

    def _receive(self) -> tuple[dict[str, Any], list[int]]:
        descriptors = array.array("i")
        data, attached, _, _ = self._control.recvmsg(LONGEST_MESSAGE, socket.CMSG_SPACE(3 * descriptors.itemsize))
        if not data:
            os._exit(0)
        for _, _, numbers in attached:
            descriptors.frombytes(numbers)
        return json.loads(data), list(descriptors)

    def _try(self, statement: str, late: LateImport | None) -> None:
        if self._has_stopped:
            return
        child = os.fork()
        if child:
            status = status_of_wait(os.waitpid(child, 0)[1])
            if status == 0:
                os._exit(0)
            self._has_stopped = status != _NOTHING_NEW
            return
        os.close(self._retired)
        os.close(self._retire)
        self._retired, self._retire = os.pipe()
        self._is_indexed, modules = False, len(sys.modules)
        self._imports.make(statement, late)
        if len(sys.modules) == modules:
            os._exit(_NOTHING_NEW)

    def _become_a_run(self, scratch: str, descriptors: list[int], warm_bytes: int) -> tuple[Plan, WarmStart]:
        """This process stays behind as the run's guardian. If anything fails here, the run is made cold."""
        *streams, line = descriptors
        self._control.close()
        try:
            os.write(line, STARTED.encode())
        except OSError:  # nobody waits for it any more
            os._exit(0)
        os.setsid()
        adopt_orphans()
        run = os.fork()
        if run:
            for stream in streams:
                os.close(stream)
            self._guard(run, line, scratch)
        try:
            os.setpgid(0, 0)
            for number, stream in enumerate(streams, 1):
                os.dup2(stream, number)
            with open(os.path.join(scratch, REQUEST), encoding="utf-8") as source:
                request = Request(**json.load(source))
            with open(request.plan_file, encoding="utf-8") as source:
                plan = Plan(**json.load(source))
            if self._confinement:
                self._confinement.narrow(plan.writable, list(plan.large_files.values()))
            os.chdir(request.cwd)
            for descriptor in open_descriptors() - self._inherited:
                os.close(descriptor)
            return plan, WarmStart(self._imports, request, warm_bytes)
        except BaseException:
            try:
                open(os.path.join(scratch, UNFIT), "w").close()
            finally:
                os._exit(1)

    def _guard(self, run: int, line: int, scratch: str) -> NoReturn:
        """Nothing below this process outlives the run, and the run does not outlive the other end of `line`."""
        woken, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # A scheduler signals every process of a job, and the run gets its own.
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
        status = None
        while True:
            with contextlib.suppress(ChildProcessError):
                while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    status = status_of_wait(ended[1]) if ended[0] == run else status
            if status is not None or line in select.select([line, woken], [], [])[0]:
                break
            os.read(woken, 1 << 10)
        with contextlib.suppress(ChildProcessError):
            while True:  # each death hands us the next generation
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                for pid in (-run, *Descendants(run).alive()):
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, signal.SIGKILL)
                ended = os.wait()
                status = status_of_wait(ended[1]) if ended[0] == run else status
        with contextlib.suppress(OSError):
            answer = next((each for each in REFUSALS if os.path.exists(f"{scratch}/{each}")), str(status))
            if answer == RETREATED:
                os.write(self._retire, b"\0")
            os.write(line, answer.encode())
        os._exit(0)
