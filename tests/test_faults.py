"""However a run or reprobundle itself ends, a valid bundle of what was seen is left, and no process."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from projects import capture, manifest_of, without_torch

from reprobundle.bundle.read import open_bundle
from reprobundle.diagnosis.failures import obstacle

ROCM_FAULT = "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x7f00. Reason: Page not present."
# The grandchild is an orphan in a session of its own, as a daemon is.
START = """
    import ctypes, importlib, os, resource, signal, subprocess, sys, time
    importlib.import_module("local")
    importlib.import_module("iniconfig")
    daemon = "import subprocess as s; print(s.Popen(['sleep', '600'], stdout=-3, start_new_session=True).pid)"
    print(os.getpid(), int(subprocess.check_output([sys.executable, "-S", "-c", daemon])), open("in.txt").read())
"""


def write_script(workspace, last_line):
    workspace.write("local.py", "")
    workspace.write("in.txt", "seen")
    workspace.write("s.py", f"{START}    {last_line}\n")


def alive(line):
    return [pid for pid in line.split()[:2] if Path("/proc", pid).exists()]


def assert_whole(bundle, kind, error=""):
    manifest = manifest_of(bundle)
    run = manifest.runs[0]
    assert (run.ending.kind, run.ending.error) == (kind, error)
    assert run.stdout.endswith("seen\n") and manifest.files == ["in.txt", "local.py", "s.py"]
    assert "iniconfig" in {package.name for package in manifest.environment.packages if package.needed}
    assert not alive(run.stdout)


@pytest.mark.parametrize(
    ("last_line", "ending"),
    [
        ("pass", ("finished",)),
        ("ctypes.string_at(0)", ("signal", "SIGSEGV")),
        (f"os.write(2, {ROCM_FAULT.encode()}); os.abort()", ("signal", "SIGABRT")),
        ("resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)); bytes(2**31)", ("exception", "MemoryError")),
        ("os.kill(os.getpid(), signal.SIGKILL)", ("signal", "SIGKILL")),
        ("signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)", ("timeout",)),
    ],
    ids=["finish", "segfault", "memory access fault", "MemoryError", "killed for memory", "hang"],
)
def test_a_fault_in_the_script(workspace, tmp_path, last_line, ending):
    write_script(workspace, last_line)
    limit = ["--timeout", "6"] if ending == ("timeout",) else []
    bundle, _ = capture(workspace, "--quick", *limit, "s.py", variables=without_torch(tmp_path))
    assert_whole(bundle, *ending)
    with open_bundle(bundle) as opened:
        (first,) = opened.recordings
    assert (ROCM_FAULT in first.run.stderr) == ("SIGABRT" in ending)
    if ending[-1] in ("MemoryError", "SIGKILL"):
        assert "out of memory" in obstacle(first).summary


def start_capture(workspace, tmp_path, **streams):
    def heed_signals():  # a background job ignores some
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    (tmp_path / "scratch").mkdir()
    variables = {**os.environ, **without_torch(tmp_path), "TMPDIR": str(tmp_path / "scratch")}
    command = [sys.executable, "-m", "reprobundle", "capture", "-o", tmp_path / "bundle.zip", "s.py"]
    streams = streams or {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=workspace.folder, env=variables, text=True, preexec_fn=heed_signals, **streams)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_capture_even_twice(workspace, tmp_path, number):
    write_script(workspace, "time.sleep(600)")
    with start_capture(workspace, tmp_path) as process:
        process.stdout.readline()
        for _ in range(2):
            process.send_signal(number)
            time.sleep(0.05)
        assert process.wait(60) == 0
    assert_whole(tmp_path / "bundle.zip", "interrupted")
    assert not os.listdir(tmp_path / "scratch")


def test_a_terminal_that_closes(workspace, tmp_path):
    write_script(workspace, "time.sleep(600)")
    screen, terminal = pty.openpty()
    with start_capture(workspace, tmp_path, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with open(screen) as shown:
            next(line for line in shown if "seen" in line)
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 0
    assert_whole(tmp_path / "bundle.zip", "interrupted")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_signal_during_the_diagnosis(workspace, tmp_path, number, status):
    later = "os.getenv('HF_HUB_OFFLINE')"
    report = "open('pids', 'w').write(f'{os.getpid()} {subprocess.Popen(SLEEP, start_new_session=True).pid} ')"
    write_script(workspace, f"SLEEP = ['sleep', '600']; {later} and ({report}, time.sleep(600))")
    with start_capture(workspace, tmp_path) as process:
        wait_until(lambda: any(each.stat().st_size for each in tmp_path.glob("scratch/*/files/pids")))
        (report,) = tmp_path.glob("scratch/*/files/pids")
        pids = report.read_text()
        assert len(alive(pids)) == 2
        process.send_signal(number)
        assert process.wait(60) == status
    wait_until(lambda: not alive(pids) and not report.exists())
    assert_whole(tmp_path / "bundle.zip", "finished")
