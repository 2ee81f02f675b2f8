"""Absolute paths, listings, standard input, and what a bundle says that it lacks. These scripts need no torch."""

import os
import pty
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from projects import (
    assert_same_output,
    capture,
    manifest_of,
    manifest_text,
    project_with_absolute_paths,
    run_again,
    without_torch,
)

from reprobundle.bundle.model.command import Alias
from reprobundle.capture.tree import Tree
from reprobundle.diagnosis.runs.endings import Failure, non_numeric_failure
from reprobundle.jobs.recording import without_paths
from reprobundle.probe.base.aliases import digest
from reprobundle.resources import PROBE


@pytest.fixture
def far_data():
    """Under another top folder than the tests' own, so that the common root is `/`."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder, "alice/data")


@pytest.mark.slow
def test_absolute_paths_lead_to_the_copy_in_every_later_run(workspace, tmp_path, far_data):
    cwd, variables = project_with_absolute_paths(workspace, tmp_path, far_data)
    bundle, done = capture(workspace, "s.py", cwd=cwd, variables=variables, stdin="typed\n")

    manifest = manifest_of(bundle)
    assert len(manifest.runs) > 1 and {run.stdout for run in manifest.runs} == {done.stdout}
    assert "7 input noted\nbeside linked\n" in done.stdout and "False typed\n False\n" in done.stdout
    assert (far_data / "in.txt").read_text() == "input!"
    assert "alice" not in manifest_text(bundle) and digest(str(tmp_path / "home/alice")) in manifest_text(bundle)
    assert not any(name.endswith((".jpg", "moved.txt", "runs.db")) for name in manifest.files)
    assert "6 files that the script saw but did not read" in manifest.lacks[0]

    for folder in (far_data.parent, tmp_path / "home", tmp_path / "disk"):
        shutil.rmtree(folder)
    assert_same_output(bundle)
    assert not far_data.parent.exists()


def test_no_hash_confirms_a_name_that_the_files_do_not_show(monkeypatch):
    monkeypatch.setenv("HOME", "/home/alice")
    project = Path("/home/alice/project")
    tree = Tree([project, project / "alice_net", Path("/data/set"), Path("/home/user")], [project], {})
    assert tree.stored(project / "alice_net/a.py") == "home/user2/project/alice_net/a.py"
    hidden = {digest(each) for each in ("/home/alice", "/home/alice/project", "./home/alice")}
    known, public = tree.aliases(lambda word: True), tree.aliases(lambda word: False)
    assert {alias.sha256 for alias in known if alias not in public} == hidden
    assert Alias(digest("/data"), "data") in public
    assert Alias(digest("/home"), "home") in Tree([project, Path("/home"), Path("/a")], [project], {}).aliases(bool)
    assert Tree([Path("/srv/code"), Path("/data")], [project], {}).stored(project) == "home/user/project"


def test_a_home_is_renamed_behind_a_link_and_under_sudo(tmp_path, monkeypatch):
    real = tmp_path / "export/a.smith"
    real.mkdir(parents=True)
    (tmp_path / "u123").symlink_to(real)
    monkeypatch.setenv("HOME", str(tmp_path / "u123"))
    monkeypatch.setenv("SUDO_USER", "alice")
    for project in (real / "project", Path("/home/alice/project")):
        assert Tree([project, Path("/data")], [project], {}).stored(project).endswith("/user/project")


def test_a_file_that_only_a_later_run_reads_is_named_and_not_made_up(workspace, tmp_path):
    workspace.write("big.bin", "content")
    workspace.write(
        "s.py", "import os\nif os.path.exists('big.bin') and not os.getenv('FIRST'):\n    open('big.bin')\n"
    )
    bundle, _ = capture(workspace, "--quick", "s.py", variables={**without_torch(tmp_path), "FIRST": "1"})
    _, again = run_again(bundle)
    assert "lacks the content of big.bin" in again.run.ending.message
    assert non_numeric_failure(again) is Failure.FILE_NOT_PACKED


def test_what_the_bundle_lacks_is_said_at_once(workspace, tmp_path):
    home = tmp_path / "home"
    workspace.write(home / ".cache/torch/hub/checkpoints/resnet.pth", "weights")
    workspace.write("data/handed.txt", "to a program")
    workspace.write(home / ".config/settings.ini", "[a]")
    source = f"""
        import os, socket, subprocess
        open(os.path.expanduser("~/.cache/torch/hub/checkpoints/resnet.pth"))
        open(os.path.expanduser("~/.config/settings.ini"))
        socket.create_connection((server := socket.create_server(("127.0.0.1", 0))).getsockname())
        subprocess.run("echo once >> {tmp_path}/log.txt", shell=True)
        open("{tmp_path}/log.txt")
        subprocess.run(["cat", "handed.txt"], cwd="data")
    """
    workspace.write("s.py", source)
    bundle, done = capture(workspace, "s.py", variables={**without_torch(tmp_path), "HOME": str(home)})
    said = " ".join(done.stderr.split())
    for words in ("resnet.pth, from torch's", "settings.ini, which lies", "from the network", "(echo, cat)"):
        assert words in said
    assert "it used the network" in said and (tmp_path / "log.txt").read_text() == "once\n"
    assert manifest_of(bundle).files == ["data/handed.txt", "s.py"]


def capture_reading(workspace, tmp_path, source, stdin):
    workspace.write("s.py", source)
    command = [sys.executable, "-m", "reprobundle", "capture", "--quick", "-o", tmp_path / "bundle.zip", "s.py"]
    variables = {**os.environ, **without_torch(tmp_path)}
    subprocess.run(command, cwd=workspace.folder, env=variables, stdin=stdin, check=True, timeout=120)
    return tmp_path / "bundle.zip"


@pytest.mark.parametrize("reading", ["open(0).readline()", "os.read(0, 4)", "open('/dev/stdin', 'rb').readline()"])
def test_a_pipe_that_never_closes_is_recorded(workspace, tmp_path, reading):
    source, sink = os.pipe()
    os.write(sink, b"one\n")
    assert "one" in assert_same_output(capture_reading(workspace, tmp_path, f"import os\nprint({reading})", source))
    os.close(source), os.close(sink)


def test_input_that_the_script_leaves_is_neither_taken_nor_packed(workspace, tmp_path):
    source, sink = os.pipe()
    os.write(sink, b"for the next command\n")
    os.close(sink)
    assert manifest_of(capture_reading(workspace, tmp_path, "print(1)", source)).files == ["s.py"]
    assert os.read(source, 100) == b"for the next command\n"
    os.close(source)


def test_a_file_as_input_is_kept_from_where_it_stood(workspace, tmp_path):
    workspace.write("stdin.txt", "another file")
    with open(workspace.write("input.txt", "skipped\nkept\r\n"), "rb", buffering=0) as source:
        source.seek(8)
        bundle = capture_reading(
            workspace, tmp_path, "import sys\nprint([sys.stdin.read(), *open('stdin.txt')])", source
        )
    assert assert_same_output(bundle) == "['kept\\r\\n', 'another file']\n"


def test_what_is_typed_at_a_terminal_is_kept_but_a_password_is_not(workspace, tmp_path):
    keyboard, terminal = pty.openpty()
    source = """
        import getpass, os, sys
        assert sys.stdin.isatty() == os.isatty(0)
        print(input("Name? "))
        getpass.fallback_getpass()
        print(input())
    """
    os.write(keyboard, b"Ada\nhunter2\nlast\n")
    bundle = capture_reading(workspace, tmp_path, source, terminal)
    assert assert_same_output(bundle) == "Name? Ada\nlast\n"
    manifest = manifest_of(bundle)
    assert manifest.members["files/stdin.txt"].size == len("Ada\n\nlast\n") and "password" in manifest.lacks[0]
    os.close(keyboard), os.close(terminal)


def test_a_workers_traceback_does_not_show_where_reprobundle_is_installed():
    frame = f'File "{PROBE / "base" / "hooks.py"}", line 3'
    shown = without_paths(frame, "/project").replace("\\", "/")
    assert shown == 'File "<python>/reprobundle/probe/base/hooks.py", line 3'
