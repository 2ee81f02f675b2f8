"""Stands between reprobundle and a probe, so that nothing which the probe starts outlives either of them.

Usage: guardian.py PARENT_PID SCRATCH_FOLDER COMMAND... It ends as the command did. SIGUSR1 sends the command Ctrl-C.
SIGTERM, which also comes when the parent dies, kills it. Linux hands this process every orphan below it,
even one in a session of its own.
"""

import contextlib
import ctypes
import os
import resource
import signal
import sys

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_AWAITED = {signal.SIGCHLD, signal.SIGTERM, signal.SIGUSR1}


def main(parent: str, scratch: str, *command: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    status = _run(command) if os.getppid() == int(parent) else 1
    if os.getppid() != int(parent):
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.kill(os.getpid(), -status)
    sys.exit(status)


def _run(command: tuple[str, ...]) -> int:
    restored = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these
    try:
        child = os.posix_spawn(command[0], command, os.environ, setpgroup=0, setsigmask=(), setsigdef=restored)
    except OSError as error:
        sys.exit(error.strerror)
    status = None
    while status is None:
        number = signal.sigwait(_AWAITED)
        if number != signal.SIGCHLD:
            _signal(-child, signal.SIGINT if number == signal.SIGUSR1 else signal.SIGKILL)
        if number == signal.SIGTERM:
            _signal(child, signal.SIGKILL)  # it may have left its group
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                status = os.waitstatus_to_exitcode(ended[1]) if ended[0] == child else status
    _signal(-child, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:  # each death hands us the next generation
            os.waitpid(-1, os.WNOHANG)
            for orphan in _children():
                _signal(orphan, signal.SIGKILL)
            os.wait()
    return status


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as source:
            if int(source.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _signal(target: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(target, number)


if __name__ == "__main__":
    main(*sys.argv[1:])
