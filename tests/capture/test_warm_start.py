"""A later run that is forked from a warm process is the run that a cold start gives, and is kept in the same bounds."""

import contextlib
import gzip
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
import zipfile
from pathlib import Path

import psutil
import pytest
from bundles import REPOSITORY
from runs import run as recording

from reprobundle.bundle.model.command import Command
from reprobundle.bundle.model.runs import Experiment
from reprobundle.experiments.script import ScriptRunner, run_variables
from reprobundle.jobs.job import Job
from reprobundle.probe.base import log
from reprobundle.probe.base.plan import Plan
from reprobundle.probe.warm.protocol import LATE_IMPORTS_FILE, LateImport
from reprobundle.runtimes.local import protection
from reprobundle.runtimes.local.host import HostRuntime
from reprobundle.runtimes.local.opening import opening_imports
from reprobundle.runtimes.local.warm import WarmProcesses

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has warm starts")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"s.py": '"doc"\nimport torch as t\nN = 2 * 3\nfrom a import b'}, "import torch;from a import b"),
        ({"s.py": "import os\nos.environ['A'] = '1'\nimport torch"}, ""),
        ({"s.py": "import sys, numpy\nsys.path.append('x')\nimport torch"}, "import sys;import numpy"),
        ({"s.py": "import torch\ntorch.load = None\nimport a"}, "import torch"),
        ({"s.py": "import torch\nif torch:\n    import a\nimport b"}, "import torch"),
        ({"s.py": "import torch\n@torch.compile\ndef f(): pass\nimport a"}, "import torch"),
        ({"s.py": "import torch\ndef f(x=print()): pass\nimport a"}, "import torch"),
        ({"s.py": "import own, a", "own.py": "import b\nclass C(b.C):\n  def f(s): print()"}, "import b;import a"),
        ({"s.py": "import own, a", "own.py": "import b\nprint()"}, "import b"),
        ({"s.py": "from p import m", "p/__init__.py": "from . import n", "p/n.py": "import a", "p/m.py": "import b"},
         "import a;import b"),
        ({"s.py": "import datasets", "datasets/x.csv": ""}, "import datasets"),
        ({"s.py": "import torch\n("}, ""),
    ],
)  # fmt: skip
def test_the_opening_ends_at_the_first_statement_that_could_bear_on_an_import(tmp_path, files, expected):
    write(tmp_path, files)
    assert ";".join(opening_imports(Plan("run", script="s.py"), tmp_path, [])) == expected


REFUSED = {
    "thread": "import threading, time; threading.Thread(target=time.sleep, args=(9,), daemon=True).start()",
    "descriptor": "kept = open('/dev/zero')",
    "child": "import subprocess; subprocess.Popen(['sleep', '0.5'])",
    "seed": "import random; random.seed(1)",
    "generator": "import numpy; kept = numpy.random.default_rng()",
    "arguments": "import sys; '--fast' in sys.argv",
    "search_path": "import sys; sys.path.insert(0, '/x')",
    "listing": "import os; os.listdir()",
    "write": "import os; open(os.environ['USERS_FILE'], 'a').write('x')",
    "read": "import os; open(os.environ['USERS_FILE']).read()",
    "error": "raise RuntimeError",
}
TRIALS = """
    import os, sys
    from reprobundle.probe.base.plan import Plan
    from reprobundle.probe.warm.imports import Imports
    from reprobundle.probe.warm.protocol import LateImport
    results, late = os.dup(1), os.getenv("LATE")
    imports = Imports(Plan("warm", out=sys.argv[1]))
    imports.make("import lib_plain")
    for name in os.environ["NAMES"].split():
        if not (child := os.fork()):
            imports.make(f"import {name}", late and LateImport(name, late == "pristine"))
            os._exit(0)
        if os.waitpid(child, 0)[1] == 0:
            os.write(results, f"{name} ".encode())
"""


def made_ahead(top, sources, **more):
    libraries = {f"site-packages/lib_{name}.py": text for name, text in {"plain": "def f(): pass", **sources}.items()}
    write(top, {**libraries, "file": "mine", "warm/out/1": "", "warm/cwd/x": ""})
    variables = {
        "PYTHONPATH": f"{REPOSITORY}:{top}/site-packages",
        "NAMES": " ".join(Path(name).stem for name in libraries),
        "USERS_FILE": str(top / "file"),
    }
    command = [sys.executable, "-c", textwrap.dedent(TRIALS), top / "warm/out"]
    done = subprocess.run(command, cwd=top / "warm/cwd", env=os.environ | variables | more, capture_output=True)
    return [name.removeprefix("lib_") for name in done.stdout.decode().split()]


def test_an_import_that_does_more_than_a_fork_inherits_is_not_made_ahead(tmp_path):
    assert made_ahead(tmp_path, REFUSED) == ["plain"]
    assert (tmp_path / "file").read_text() == "mine"


@pytest.mark.parametrize(
    ("late", "expected"), [("", "plain patch print draw"), ("pristine", "plain draw"), ("disturbed", "plain")]
)
def test_a_late_import_is_not_made_ahead_if_the_lines_before_it_could_tell(tmp_path, late, expected):
    sources = {
        "patch": "import functools, lib_plain; lib_plain.f = functools.wraps(lib_plain.f)(lambda: 1)",
        "print": "print('loaded')",
        "draw": "import random; random.random()",
    }
    assert made_ahead(tmp_path, sources, LATE=late) == expected.split()


LISTINGS = """
    import os, random, sys, types, torch
    from reprobundle.probe.warm.late import LateImports
    for number, line in enumerate(sys.argv[1:]):
        if not (child := os.fork()):
            os.mkdir(str(number))
            LateImports(str(number)).install()
            import small, first
            exec(line)
            import second
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
"""
BETWEEN_IMPORTS = {
    "small.added = 1": [["second", True]],
    "random.seed(0)": [["second", False]],
    "torch.set_default_device('meta')": [["second", False]],
    "small.f = print": [],
    "first.IS_FAST = False": [],
    "torch.nn.LayerNorm = torch.nn.Identity": [],
    "os.environ['LEVEL'] = '1'": [],
    "sys.path.insert(0, 'vendored')": [],
    "sys.modules['absent'] = types.ModuleType('absent')": [],
    "sys.modules['small'] = first": [],
}


def test_the_first_run_lists_large_imports_until_the_script_changes_what_they_would_find(tmp_path):
    libraries = {"small.py": "def f(): pass"}
    for name in ("first", "second"):
        libraries |= {f"{name}/part{number}.py": "" for number in range(25)}
        libraries[f"{name}/__init__.py"] = "IS_FAST = True\n" + "".join(f"from . import part{n}\n" for n in range(25))
    write(tmp_path / "site-packages", libraries)
    variables = os.environ | {"PYTHONPATH": f"{REPOSITORY}:{tmp_path}/site-packages"}
    command = [sys.executable, "-c", textwrap.dedent(LISTINGS), *BETWEEN_IMPORTS]
    subprocess.run(command, cwd=tmp_path, env=variables, check=True)
    for number, (line, expected) in enumerate(BETWEEN_IMPORTS.items()):
        listed = (tmp_path / str(number) / LATE_IMPORTS_FILE).read_text().splitlines()
        assert list(map(json.loads, listed)) == [["first", True], *expected], line


LIBRARIES = {
    "holding.py": """
        import ctypes, os, pathlib, random, sys, tempfile
        from os import listdir
        from torch import Generator, equal, manual_seed
        from torch.cuda import get_device_name
        import numpy, torch
        LOADED_IN, FOLDERS = os.getpid(), (os.getcwd(), pathlib.Path.cwd(), tempfile.gettempdir())
        TABLE = {torch.equal: [torch.Tensor.item]}
        os.getenv("HOLDING_FAST")
        IS_HIDDEN = os.getenv("CUDA_VISIBLE_DEVICES") if os.getenv("HOLDING_LOOKS") else None
        EXAMPLE = numpy.random.default_rng().random(), random.randint(0, 99)  # as SciPy and Rich draw them
        print("holding is loaded", file=sys.stderr)
        class Holder:
            compare = staticmethod(equal)
            def name(self, ask=get_device_name): return ask()
        def write_natively(path):
            libc = ctypes.CDLL(None)
            libc.write(libc.open(path.encode(), os.O_WRONLY), b"lost", 4)
        if os.getenv("HF_HUB_OFFLINE"):
            write_natively(os.environ["USERS_FILE"])
    """,
    "asking.py": "import os, torch\nLOADED_IN, HAS_GPU = os.getpid(), torch.cuda.is_available()",
    "late.py": "import os\nLOADED_IN, LEVEL = os.getpid(), os.getenv('LATE_LEVEL')",
}
SCRIPT = """
    import os, random, subprocess, sys, tempfile, time
    import numpy, torch
    import holding
    print("warm" if holding.LOADED_IN != os.getpid() else "cold", flush=True)
    if "hang" in sys.argv:
        print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, os.getpid(), flush=True)
        time.sleep(600)
    if "crash" in sys.argv:
        os.abort()
    if "ask" in sys.argv:
        import asking, late
        sys.exit(f"{asking.LOADED_IN == os.getpid()} {late.LOADED_IN == os.getpid()}")
    if "late" in sys.argv:
        os.environ["LATE_LEVEL"] = "high"
        import late
        sys.exit(late.LEVEL)
    holding.write_natively(os.environ["USERS_FILE"])
    print(random.random(), numpy.random.rand(), numpy.random.default_rng().random(), torch.rand(2), hash("a"))
    print(holding.EXAMPLE, holding.IS_HIDDEN)
    holding.manual_seed(3)
    x = torch.randn(3, generator=holding.Generator("cuda")).cuda()
    print(holding.Holder.compare(x, x), holding.Holder().name(), holding.TABLE[torch.equal][0](x.sum()))
    assert holding.listdir is os.listdir and sys.path[0] == os.getcwd()
    assert holding.FOLDERS == (os.getcwd(), holding.pathlib.Path.cwd(), tempfile.gettempdir())
    print(sorted(map(int, os.listdir("/proc/self/fd")))[:8], os.sched_getaffinity(0))
"""


class Lab:
    def __init__(self, top, processes):
        self.top, self.processes = top, processes

    def run(self, *arguments, warm=True, timeout=100, first=None, **plan):
        """Its outcome, and its events but for what is bound to differ."""
        plan = Plan("run", script="s.py", root=".", seed=7, arguments=list(arguments), **plan)
        job = Job(plan, timeout, self.top / "project", variables=run_variables(7, "cpu", {}), warm_process=0)
        processes = self.processes if warm else None
        runtime = HostRuntime(sys.executable, caches=self.top / "caches", warm=processes, first=first)
        with runtime.execute(job) as outcome:
            lines = (outcome.out / log.EVENTS).read_text().replace(outcome.root, "").splitlines()
            return outcome, [json.loads(line) | {"pid": 0, "host_bytes": 0} for line in lines]


@contextlib.contextmanager
def lab_in(top, method):
    write(top / "site-packages", LIBRARIES)
    write(top, {"project/s.py": SCRIPT, "file": "mine"})
    with pytest.MonkeyPatch.context() as patch, WarmProcesses() as processes:
        patch.setenv("PYTHONPATH", str(top / "site-packages"))
        patch.setenv("USERS_FILE", str(top / "file"))
        patch.setenv(protection.VARIABLE, method)
        if protection.method() is None:
            pytest.skip(f"this system does not offer {method}")
        yield Lab(top, processes)


@pytest.mark.slow
def test_a_warm_run_has_the_results_and_events_of_a_cold_one(tmp_path, monkeypatch):
    monkeypatch.setenv("HOLDING_LOOKS", "1")  # the runs on the CPU then need a warm process of their own
    with lab_in(tmp_path, "namespace") as lab:
        for plan in ({}, {"instrument": "audit", "changes": [["float64", ""]]}):
            (warm, warm_events), (cold, cold_events) = lab.run(**plan), lab.run(warm=False, **plan)
            assert (warm.status, warm.stderr) == (0, "holding is loaded\n")
            assert (warm.stdout[:4], warm.stdout.replace("warm", "cold")) == ("warm", cold.stdout)
            assert warm_events == cold_events


@pytest.mark.slow
def test_repeats_do_not_all_share_one_layout_of_memory(tmp_path):
    with lab_in(tmp_path, "landlock") as lab:
        write(tmp_path, {"project/s.py": "import torch, holding, os\nprint(holding.LOADED_IN, os.getpid())"})
        runtime = HostRuntime(sys.executable, caches=tmp_path / "caches", warm=lab.processes)
        runner = ScriptRunner(runtime, Command("s.py", None, [], ".", []), tmp_path / "project", 7, 100)
        runs = [runner(Experiment("cpu", repeat=repeat)).run.output.split() for repeat in (1, 2, 3, 4, 5)]
    (first, _), (second, _), (third, _), (fourth, _), (fifth, its_own) = runs
    assert first == third != second == fourth and fifth == its_own


ENDING = """
    import atexit, ctypes, gzip, logging, os, threading, time, zipfile
    import torch, holding
    print("warm" if holding.LOADED_IN != os.getpid() else "cold")
    WORD = "finalized"
    class Noisy:
        def __del__(self): print(WORD)
    kept, plain, packed = Noisy(), open("plain", "w"), gzip.open("packed", "wt")
    archive = zipfile.ZipFile("z", "w")
    holding.held = open("held", "w")
    for each in (plain, packed, holding.held):
        each.write("unclosed")
    archive.writestr("member", "unclosed")
    atexit.register(print, "at exit")
    threading.Timer(0.2, print, ["in a thread"]).start()
    ctypes.CDLL(None).printf(b"native")
"""


@pytest.mark.slow
def test_a_warm_run_ends_as_python_would_for_the_scripts_own_objects(tmp_path):
    with lab_in(tmp_path, "landlock") as lab:
        write(tmp_path, {"project/s.py": ENDING})
        job = Job(Plan("run", script="s.py", root="."), 100, tmp_path / "project", warm_process=0)
        with HostRuntime(sys.executable, caches=tmp_path / "caches", warm=lab.processes).execute(job) as outcome:
            files = Path(outcome.root)
            contents = [(files / name).read_bytes() for name in ("plain", "held")]
            contents += [
                gzip.decompress((files / "packed").read_bytes()),
                zipfile.Path(files / "z", "member").read_bytes(),
            ]
    assert (outcome.status, contents) == (0, [b"unclosed"] * 4)
    assert sorted(outcome.stdout.replace("native", "native\n").splitlines()) == [
        *("at exit", "finalized", "in a thread", "native", "warm")
    ]


@pytest.mark.slow
def test_a_crash_as_the_libraries_are_taken_apart_is_met_again(tmp_path):
    script = """
        import ctypes, torch
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc.abort, None, None)
    """
    with lab_in(tmp_path, "landlock") as lab:
        write(tmp_path, {"project/s.py": script})
        assert lab.run(first=recording(ending="signal").run)[0].status == -signal.SIGABRT
        assert lab.run(first=recording(ending="finished").run)[0].status == 0


@pytest.mark.slow
def test_a_run_that_timed_out_is_repeated_with_its_imports(tmp_path):
    with lab_in(tmp_path, "landlock") as lab:
        write(tmp_path, {"project/s.py": "import asking, os\nprint(asking.LOADED_IN == os.getpid())"})
        imported = [lab.run(first=recording(ending=kind).run)[0].stdout for kind in ("timeout", "finished")]
    assert imported == ["True\n", "False\n"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["namespace", "landlock"])
def test_a_warm_run_changes_no_file_and_leaves_no_process(tmp_path, method):
    with lab_in(tmp_path, method) as lab:
        finished, crashed, hung = (
            lab.run(how, timeout=limit)[0] for how, limit in (("", 100), ("crash", 100), ("hang", 4))
        )
        assert [each.stdout[:4] for each in (finished, crashed, hung)] == ["warm"] * 3
        assert (finished.status, crashed.status, hung.timed_out) == (0, -signal.SIGABRT, True)
        assert [psutil.pid_exists(int(pid)) for pid in hung.stdout.split()[1:]] == [False, False]
        folder = Path(hung.root).parent.parent
        started = [each for each in psutil.process_iter(["cmdline"]) if str(folder) in str(each.info["cmdline"])]
    assert started and not any(each.is_running() for each in started)
    assert (tmp_path / "file").read_text() == "mine" and not folder.exists()


@pytest.mark.slow
def test_a_run_does_without_the_imports_that_would_have_gone_differently_in_it(tmp_path):
    with lab_in(tmp_path, "landlock") as lab:
        lab.processes.late_imports = [LateImport(name, True) for name in ("torch._dynamo", "late", "asking")]
        # Nothing that an audit wraps is called by dynamo's import. A run of ranks has its own answers about the GPU.
        assert lab.run("ask", instrument="audit")[0].last_words == "False False"
        assert lab.run("ask", ranks=2)[0].last_words == "True False"
        outcome, _ = lab.run("late")
        assert (outcome.stdout, outcome.last_words) == ("warm\n", "high")

        # The standard library's module of this name is one that torch imports.
        write(tmp_path, {"project/tarfile.py": "raise SystemExit('the project has its own')"})
        assert lab.run()[0].last_words == "the project has its own"


@pytest.mark.slow
def test_killing_a_capture_ends_its_warm_process_and_its_runs(workspace, tmp_path):
    later = "os.getenv('HF_HUB_OFFLINE') and (open('waiting', 'w'), time.sleep(600))"
    workspace.write("s.py", f"import os, time, torch\nprint(torch.ones(1))\n{later}")
    (scratch := tmp_path / "scratch").mkdir()
    variables = {**os.environ, "TMPDIR": str(scratch), "PYTHONPATH": str(REPOSITORY)}
    command = [sys.executable, "-m", "reprobundle", "capture", "--yes", "s.py"]
    with subprocess.Popen(command, cwd=workspace.folder, env=variables, stderr=subprocess.DEVNULL) as capture:
        while not (waiting := list(scratch.glob("*/*/files/waiting"))):  # a cold run's folder lies less deep
            assert capture.poll() is None and not list(scratch.glob("*/files/waiting"))
            time.sleep(0.1)
        started = psutil.Process(capture.pid).children(recursive=True)
        capture.kill()
    left = psutil.wait_procs(started, timeout=30)[1]
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in left) and not waiting[0].parents[2].exists()
