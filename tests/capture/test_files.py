"""After `capture`, the user's files are as one run of plain `python` leaves them, and the script has its verdict.

A Python child with -S is outside the probe. It goes by the name `child`, since a script that is seen to start such a
Python may not be repeated at all.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import psutil
import pytest
from bundles import REPOSITORY
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from projects import assert_same_output, manifest_of, without_torch

from reprobundle.bundle.model.command import Command
from reprobundle.bundle.model.runs import Change, Experiment
from reprobundle.experiments.script import ScriptRunner
from reprobundle.runtimes.local import protection
from reprobundle.runtimes.local.caches import Caches
from reprobundle.runtimes.local.host import HostRuntime


@pytest.fixture(params=["namespace", pytest.param("landlock", marks=pytest.mark.slow)])
def method(request, monkeypatch):
    monkeypatch.setenv(protection.VARIABLE, request.param)
    if protection.method() is None:
        pytest.skip(f"this system does not offer {request.param}")
    return request.param


class User:
    """A home, a project in it, a data folder and a temporary folder."""

    def __init__(self, top, workspace):
        self.top, self.home, self.data, self.temporary = top, top / "home", top / "data", top / "tmp"
        self.project = self.home / "project"
        for folder in (self.project, self.data, self.temporary):
            folder.mkdir(parents=True)
        self.workspace = type(workspace)(self.project)
        self.write = self.workspace.write
        self.variables = {
            "HOME": str(self.home),
            "TMPDIR": str(self.temporary),
            "XDG_CACHE_HOME": "",
            "HF_HOME": str(top / "hf"),
            "OUT": str(self.data),
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def capture(self, *options, gpu=False, **variables):
        quick = {} if gpu else without_torch(self.top.parent)
        bundle = self.top.parent / "bundle.zip"
        done = self.workspace.run(
            "capture", "-o", bundle, *options, "s.py", gpu=gpu, variables={**self.variables, **quick, **variables}
        )
        assert done.status == 0, done.stderr
        return manifest_of(bundle), done

    def files(self):
        return {
            str(path.relative_to(self.top)): (path.is_file() and path.read_bytes(), path.stat().st_mode)
            for path in self.top.rglob("*")
        }

    def capture_like_python(self):
        """Both start from the same files, at the same paths."""
        before = shutil.copytree(self.top, self.top.with_name("before"))
        plain = subprocess.run(
            [sys.executable, "s.py"], cwd=self.project, env={**os.environ, **self.variables}, capture_output=True
        )
        assert plain.returncode == 0, plain.stderr
        expected = self.files()
        shutil.rmtree(self.top)
        before.rename(self.top)
        manifest, done = self.capture()
        assert len(manifest.runs) > 1, done.stderr
        assert self.files() == expected
        return manifest


@pytest.fixture
def user(workspace):
    # Not below tmp_path, which is too long a path for a socket.
    with tempfile.TemporaryDirectory() as folder:
        yield User(Path(folder, "u").resolve(), workspace)


def assert_all_alike(manifest):
    first = manifest.runs[0]
    for run in manifest.runs:
        assert (run.ending, run.stdout) == (first.ending, first.stdout), run.stderr
    assert first.ending.kind == "finished" and not first.ending.failed_programs


RESUMING = """
    import glob, os, torch
    folder = os.path.expandvars(os.path.expanduser({folder!r}))
    state = torch.load(f"{{folder}}/last.pt")
    epoch, weights = state["epoch"] + 1, state["weights"].cuda() * 2
    print(epoch, weights.sum().item(), sorted(os.listdir(folder)))
    torch.save({{"epoch": epoch, "weights": weights.cpu()}}, f"{{folder}}/epoch{{epoch}}.pt")
    torch.save({{"epoch": epoch, "weights": weights.cpu()}}, f"{{folder}}/last.tmp")
    os.replace(f"{{folder}}/last.tmp", f"{{folder}}/last.pt")
    for old in sorted(glob.glob(f"{{folder}}/epoch*.pt"))[:-2]:
        os.remove(old)
    print(sorted(os.listdir(folder)))
"""


@pytest.mark.slow
def test_a_script_that_resumes_from_a_hidden_folder_gets_its_verdict(user):
    import torch

    folder = user.home / ".cache/myproj"
    folder.mkdir(parents=True)
    for name in ("epoch0.pt", "epoch1.pt", "last.pt"):
        torch.save({"epoch": 1, "weights": torch.ones(3)}, folder / name)
    user.write("s.py", RESUMING.format(folder="~/.cache/myproj"))
    manifest, _ = user.capture(gpu=True)
    assert manifest.verdict.cause == "match" and manifest.files == ["s.py"]
    assert_all_alike(manifest)
    assert sorted(os.listdir(folder)) == ["epoch1.pt", "epoch2.pt", "last.pt"]
    assert torch.load(folder / "last.pt")["weights"].tolist() == [2, 2, 2]


@pytest.mark.parametrize("folder", ["~/.myproj", "$HF_HOME"])
def test_a_hidden_folder_is_as_the_first_run_found_it_and_is_not_packed(user, method, folder):
    real = user.home / ".myproj" if folder == "~/.myproj" else user.top / "hf"
    for name, text in {"count": "41", "token": "private-words", "old/a": "1", "old/b/c": "2"}.items():
        user.write(real / name, text)
    source = f"""
        import os, pathlib, shutil, tempfile
        folder = pathlib.Path(os.path.expandvars({folder!r})).expanduser()
        print(sorted(str(each.relative_to(folder)) for each in folder.rglob("*")), len(open(folder / "token").read()))
        (folder / "count").write_text(str(int((folder / "count").read_text()) + 1))
        (folder / "new").mkdir()
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
            file.write("weights")
        os.rename(file.name, folder / "new/weights")
        shutil.rmtree(folder / "old")
        print((folder / "count").read_text(), sorted(os.listdir(folder)), os.listdir(folder / "new"))
    """
    user.write("s.py", source)
    manifest = user.capture_like_python()
    assert_all_alike(manifest)
    assert "42 ['count', 'new', 'token'] ['weights']" in manifest.runs[-1].stdout
    with zipfile.ZipFile(user.top.parent / "bundle.zip") as archive:
        assert not any(b"private-words" in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize(
    "line",
    [
        'subprocess.run("echo x >> r.txt", shell=True, cwd=OUT, check=True)',
        'os.system("echo x >> $OUT/r.txt")',
        """subprocess.run(["child", "-Sc", f"open('{OUT}/r.txt', 'a').write('x')"], executable=sys.executable)""",
    ],
)
def test_a_program_that_is_given_a_path_writes_to_the_copy(user, method, line):
    user.write(user.data / "r.txt", "before\n")
    user.write("s.py", f"import os, subprocess, sys\nOUT = os.environ['OUT']\n{line}\nprint(*open(OUT + '/r.txt'))\n")
    assert_all_alike(user.capture_like_python())


def test_a_large_hidden_file_keeps_its_content_where_the_script_reads_it(user):
    for name in ("handed.bin", "last/weights.bin"):
        os.truncate(user.write(user.home / ".myproj" / name, "text"), 70_000_000)
    source = """
        import os, subprocess
        folder = os.path.expanduser("~/.myproj")
        subprocess.run(["test", "-s", f"{folder}/handed.bin"])
        os.rename(f"{folder}/last", f"{folder}/previous")
        print([open(f"{folder}/{name}").read(4) for name in ("handed.bin", "previous/weights.bin")])
    """
    user.write("s.py", source)
    manifest, done = user.capture()
    assert done.stdout.startswith("['text', 'text']") and len(manifest.runs) > 1
    assert_all_alike(manifest)


def test_a_database_that_is_named_by_a_uri_is_a_copy(user, method):
    source = f"""
        import sqlite3
        with sqlite3.connect("file:{user.data}/m.db?mode=rwc", uri=True) as database:
            database.execute("create table if not exists runs (n)")
            database.execute("insert into runs values (1)")
            print(database.execute("select count(*) from runs").fetchall())
    """
    user.write("s.py", source)
    assert_all_alike(user.capture_like_python())


def test_a_mount_that_goes_while_a_run_is_confined_costs_neither_the_run_nor_its_protection(tmp_path, monkeypatch):
    monkeypatch.setenv(protection.VARIABLE, "namespace")
    if protection.method() is None:
        pytest.skip("this system does not offer namespace")
    (scratch := tmp_path / "scratch").mkdir()
    source = f"""if True:
        from reprobundle.probe.system import confine
        confine._fit_for_overlays = lambda mounts: ["{tmp_path}/gone"]
        confine._overlay = lambda folder, layer: None
        touch = ["/bin/sh", "-c", "touch {scratch}/in {tmp_path}/out"]
        confine.main("namespace", "{scratch}", "--large", "--", *touch)
    """
    subprocess.run([sys.executable, "-c", source], cwd=REPOSITORY, capture_output=True)
    assert (scratch / "in").exists() and not (tmp_path / "out").exists()


def test_a_write_that_cannot_be_redirected_lands_in_an_overlay_or_is_named(user, method):
    user.write("job", f"printf x >> {user.data}/r.txt\n")
    user.write("s.py", "import subprocess\nsubprocess.run(['child', 'job'], executable='sh')\n")
    first, *later = user.capture_like_python().runs
    # An overlay would hide a mount below its folder, such as a container engine's, so that folder gets none.
    top = f"/{user.data.parts[1]}/"
    has_overlay = method == "namespace" and not any(
        each.mountpoint.startswith(top) for each in psutil.disk_partitions(all=True)
    )
    refused = () if has_overlay else ("child",)
    assert first.ending.failed_programs == () and {run.ending.failed_programs for run in later} == {refused}


@pytest.mark.slow
def test_where_nothing_protects_the_files_capture_asks_and_replay_warns(user):
    user.write("s.py", "print(1)\n")
    manifest, done = user.capture(**{protection.VARIABLE: "none"})
    said = " ".join(done.stderr.split())
    assert len(manifest.runs) == 1 and "from changing your files" in said and "--yes" in said
    assert len(user.capture("--yes", **{protection.VARIABLE: "none"})[0].runs) > 1
    variables = {**user.variables, **without_torch(user.top.parent), protection.VARIABLE: "none"}
    done = user.workspace.run("replay", "--runtime", "host", user.top.parent / "bundle.zip", variables=variables)
    assert "from changing your files" in " ".join(done.stderr.split()) and "CPU run" in done.stderr


def test_an_unknown_protection_is_refused_before_the_script_runs(user):
    user.write("s.py", "open('ran', 'w')\n")
    done = user.workspace.run("capture", "s.py", variables={protection.VARIABLE: "on"})
    assert done.status == 2 and "namespace, landlock or none" in done.stderr and not (user.project / "ran").exists()


def runner_for(user, source, monkeypatch):
    """As `replay --runtime host` runs a script."""
    for name, value in user.variables.items():
        monkeypatch.setenv(name, value)
    user.write("s.py", source)
    runtime = HostRuntime(sys.executable, caches=user.top.parent / "caches")
    return ScriptRunner(runtime, Command("s.py", None, [], ".", []), user.project, 0, 600)


def test_native_code_in_a_replay_changes_nothing(user, method, monkeypatch):
    user.write(user.data / "kept", "precious")
    source = f"""
        import ctypes, os, pty
        libc, kept = ctypes.CDLL(None), b"{user.data}/kept"
        libc.truncate(kept, 0), libc.link(kept, b"linked"), libc.creat(b"linked", 0o644), libc.creat(kept, 0o644)
        libc.mkdir(kept + b".d", 0o755), libc.symlink(kept, kept + b".l"), libc.rename(kept, b"mine"), libc.unlink(kept)
        {"libc.chmod(kept, 0)" if method == "namespace" else "os.chmod(kept, 0)"}
        os.write(os.open(f"/proc/self/task/{{os.getpid()}}/comm", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), b"named")
        open(os.devnull, "w"), pty.openpty()
    """
    runner = runner_for(user, source, monkeypatch)
    before = user.files()
    run = runner(Experiment("cpu")).run
    assert run.ending.kind == "finished", run.stderr
    assert user.files() == before


def test_a_hub_cache_can_be_locked_and_listed_and_stays_as_it_is(user, method, monkeypatch):
    user.write(user.data / "models--a--b/snapshots/1/config.json", "{}")
    monkeypatch.setenv("HF_HUB_CACHE", str(user.data))
    source = """
        import os
        repository = os.environ["HF_HUB_CACHE"] + "/models--a--b"
        open(repository + "/file.lock", "w").close()
        print(sorted(os.listdir(repository)), os.listdir(repository + "/snapshots"))
    """
    runner = runner_for(user, source, monkeypatch)
    before = user.files()
    run = runner(Experiment("cpu")).run
    assert run.stdout == "['file.lock', 'snapshots'] ['1']\n" and user.files() == before, run.stderr


def test_runs_share_a_copy_of_the_caches_but_an_altered_run_tunes_alone(user, method, monkeypatch):
    for name in (".config/miopen/db", ".cache/miopen/3.4.0/db", ".triton/cache/db", ".nv/ComputeCache/db"):
        user.write(user.home / name, "u")
    user.write(user.data / "tuned0.csv", "u")
    monkeypatch.setenv("PYTORCH_TUNABLEOP_FILENAME", str(user.data / "tuned.csv"))
    source = """
        import os
        names = "MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"
        tuned = os.environ["PYTORCH_TUNABLEOP_FILENAME"].replace(".csv", "0.csv")
        for file in (tuned, *(os.environ[name] + "/db" for name in names)):
            print(open(file).read(), end=" ")
            open(file, "a").write(os.environ.get("MIOPEN_DEBUG_CONV_WINOGRAD", "+"))
    """
    runner = runner_for(user, source, monkeypatch)
    before = user.files()
    plain, switched = Experiment("gpu"), Experiment("gpu", (Change("switch", "no_winograd"),))
    seen = [runner(each).run.stdout for each in (plain, switched, plain)]
    assert seen == ["u u u u u ", "u u u+ u+ u+ ", "u+ u+ u+0 u+0 u+0 "]
    assert user.files() == before


@pytest.mark.parametrize(("compiles", "copied"), [(True, ["kernel"]), (False, [])])
def test_inductors_cache_is_copied_only_for_a_script_that_compiles(tmp_path, monkeypatch, compiles, copied):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/kernel").touch()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "mine"))
    assert os.listdir(Caches(tmp_path / "copy", compiles=compiles).variables(None)["TORCHINDUCTOR_CACHE_DIR"]) == copied


@pytest.mark.slow
def test_compilers_and_workers_work_under_protection(user, method, monkeypatch):
    if not (shutil.which("g++") and shutil.which("ninja")):
        pytest.skip("it needs g++ and ninja")
    source = """
        import ctypes, torch
        from torch.utils.cpp_extension import load_inline
        print([each.item() for each in torch.utils.data.DataLoader(range(2), num_workers=1)])
        print(torch.compile(lambda x: x * 2 + 1)(torch.ones(1)).item())
        library = load_inline("f", 'extern "C" int f() { return 7; }', is_python_module=False, no_implicit_headers=True)
        print(ctypes.CDLL(library).f())
    """
    run = runner_for(user, source, monkeypatch)(Experiment("cpu")).run
    assert run.stdout == "[0, 1]\n3.0\n7\n" and not run.ending.refused_write, run.stderr


@pytest.mark.slow
def test_healthy_scripts_that_depend_on_their_files_match(user):
    user.write("results/old.txt", "old")
    user.write("models--v2/scale.txt", "3")
    user.write(user.temporary / "state.txt", "5")
    for age, name in enumerate("bdac"):
        os.utime(user.write(f"inputs/{name}.txt", str(age + 1)), (0, 1_700_000_000 - age))
    source = f"""
        import glob, os, shutil, tempfile, torch
        shutil.rmtree("{user.project}/results")
        os.mkdir("{user.project}/results")
        state = os.path.join(tempfile.gettempdir(), "state.txt")
        count = int(open(state).read()) if os.path.exists(state) else 0
        open(state, "w").write(str(count + 1))
        newest = sorted(glob.glob("inputs/*"), key=os.path.getmtime)[-3:]
        values = [count, int(open("models--v2/scale.txt").read()), *(int(open(name).read()) for name in newest)]
        print((torch.tensor(values).cuda() * 2).tolist())
    """
    user.write("s.py", source)
    manifest, done = user.capture(gpu=True)
    assert manifest.verdict.cause == "match" and done.stdout.startswith("[10, 6, 6, 4, 2]")
    assert (user.temporary / "state.txt").read_text() == "6"
    shutil.rmtree(user.top)
    assert_same_output(user.top.parent / "bundle.zip")


def with_a_small_disk(user, size, source):
    """Capture with a temporary folder of that size, which only this command sees."""
    user.write("s.py", source)
    mount = ["unshare", "-Urm", "sh", "-c", f'mount -t tmpfs -o size={size} none "$TMPDIR" && exec "$@"', "sh"]
    variables = {**os.environ, **user.variables, **without_torch(user.top.parent)}
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], env=variables).returncode:
        pytest.skip("this system does not let a user mount a small disk")
    command = [*mount, sys.executable, "-m", "reprobundle", "capture", "-o", "bundle.zip", "s.py"]
    done = subprocess.run(command, cwd=user.project, env=variables, capture_output=True, text=True)
    return done, " ".join(done.stderr.split())


def test_a_temporary_folder_that_is_nearly_full_is_not_used(user):
    done, said = with_a_small_disk(user, "8k", "print(1)\n")
    assert done.returncode == 0 and "is nearly full" in said and manifest_of(user.project / "bundle.zip").verdict


def test_a_temporary_folder_that_fills_ends_neither_the_script_nor_the_capture(user):
    source = """
        import os
        os.system("until [ -e $TMPDIR/*/shared/done ]; do sleep 0.1; done")  # the machine has been examined
        os.system("cat /dev/zero > $TMPDIR/filler")
        for number in range(500):
            open(f"{number}.txt", "w").close()
        print("done")
    """
    done, said = with_a_small_disk(user, "70m", source)
    assert done.returncode == 0 and "is full. Free some space" in said, said
    assert manifest_of(user.project / "bundle.zip").runs[0].stdout == "done\n"


FOLDERS = {
    "relative": "'sub'",
    "project": "os.path.expanduser('~/project/sub')",
    "absolute": "os.environ['OUT']",
    "hidden": "os.path.expanduser('~/.cache/myproj')",
    "temporary": "tempfile.gettempdir()",
    "named temporary": "{temporary!r}",
}
# Each is a statement on `path`. The child and the native code get it in a form that cannot be redirected.
ROUTES = [
    "open(path, 'w').write(mark)",
    "open(path, 'a').write(mark)",
    "pathlib.Path(path).write_text(mark)",
    "pathlib.Path(path).unlink()",
    "os.rename(path, path + '2')",
    "os.chmod(path, 0o600 if os.stat(path).st_mode & 0o040 else 0o640)",
    "shutil.copy(__file__, path)",
    "shutil.move(path, 'moved')",
    "shutil.rmtree(os.path.dirname(path) + '/tree')",
    "os.system(f'echo {mark} >> {path}')",
    "os.system(f'rm {path}')",
    "subprocess.run(f'echo {mark} >> {os.path.basename(path)}', shell=True, cwd=os.path.dirname(path))",
    "subprocess.run(['mv', path, path + '2'])",
    "subprocess.run(['child', '-Sc', APPEND], executable=sys.executable, input=path.encode())",
    "sqlite3.connect(f'file:{path}.db?mode=rwc', uri=True).executescript(ADD_A_ROW)",
    "libc.write(libc.open(path.encode(), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644), b'x', 1)",
    "libc.rename(path.encode(), path.encode() + b'2')",
    "libc.unlink(path.encode())",
    "torch.save(mark, path)",
]
MIXED = """
import contextlib, ctypes, os, pathlib, shutil, sqlite3, subprocess, sys, tempfile
libc = ctypes.CDLL(None)
APPEND = "open(input(), 'a').write('x')"
ADD_A_ROW = "create table if not exists t (n); insert into t values (1)"
# A run that reached the real files would leave another mark.
mark = "first" if os.environ["TMPDIR"] == {temporary!r} else "later"
"""


def mixed_script(user, steps):
    lines = [MIXED.format(temporary=str(user.temporary))]
    for route, folder, name in steps:
        path = f"os.path.join({FOLDERS[folder].format(temporary=str(user.temporary))}, {name!r})"
        lines.append(f"path = {path}\nwith contextlib.suppress(OSError, sqlite3.Error):\n    {route}")
    for folder in (user.project / "sub", user.data, user.home / ".cache/myproj", user.temporary):
        for name in ("a", "b", "tree/c"):
            user.write(folder / name, name)
    return "\n".join(lines) + "\n"


@pytest.mark.slow
@settings(
    max_examples=6,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # a step takes a process or more, so shrinking would take minutes
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_mixed_routes_leave_the_files_that_python_leaves(workspace, method, data):
    place = st.tuples(st.sampled_from(list(FOLDERS)), st.sampled_from(["a", "b", "new"]))
    steps = [(route, *data.draw(place)) for route in data.draw(st.permutations(ROUTES[:-1]))]
    with tempfile.TemporaryDirectory() as folder:
        user = User(Path(folder, "u").resolve(), workspace)
        user.write("s.py", mixed_script(user, steps))
        user.capture_like_python()


@pytest.mark.slow
def test_torch_saves_to_every_kind_of_folder_once(user):
    import torch

    steps = [(ROUTES[-1], folder, "a") for folder in FOLDERS]
    user.write("s.py", f"import torch\n{mixed_script(user, steps)}print(torch.ones(1).cuda().item())\n")
    assert len(user.capture(gpu=True)[0].runs) > 1
    saved = [torch.load(path) for path in user.top.rglob("a")]
    assert saved == ["first"] * 4
