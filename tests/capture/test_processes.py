"""Any command is captured, and every Python process of it is recorded."""

import sys
import venv

import pytest
from bundles import REPOSITORY
from projects import assert_same_output, assert_same_results, capture, manifest_of, run_again, without_torch

from reprobundle.capture import command_line

DRAWS = """
    import multiprocessing, os, random, subprocess, sys

    def draw(name):
        print(name, random.random(), open(name + ".txt").read(), flush=True)

    if __name__ == "__main__" and len(sys.argv) > 1:
        draw(sys.argv[1])
    elif __name__ == "__main__":
        for method in ("fork", "spawn", "forkserver"):
            worker = multiprocessing.get_context(method).Process(target=draw, args=(method,))
            worker.start()
            worker.join()
        subprocess.run([sys.executable, __file__, "program"])
        subprocess.run([sys.executable, __file__, "cleared"], env={})
        os.environ["PYTHONPATH"] = "elsewhere"
        os.system(f"{sys.executable} {__file__} shell")
"""
ROUTES = ("fork", "spawn", "forkserver", "program", "cleared", "shell")


@pytest.fixture
def quick(workspace, tmp_path):
    """A capture with no torch and no diagnosis."""

    def run(*arguments, stdin="", **variables):
        return capture(
            workspace, "--quick", *arguments, stdin=stdin, variables={**without_torch(tmp_path), **variables}
        )

    return run


def test_each_process_has_its_own_seed_and_its_files_packed(workspace, quick):
    workspace.write("s.py", DRAWS)
    for route in ROUTES:
        workspace.write(f"{route}.txt", "read")
    bundle, _ = quick("s.py")
    lines = assert_same_output(bundle).splitlines()
    assert len({line.split()[1] for line in lines}) == len(ROUTES)
    assert manifest_of(bundle).files == sorted(["s.py", *(f"{route}.txt" for route in ROUTES)])


@pytest.mark.parametrize("lines", ["{own}\n{child}", "{child}\n{own}"], ids=["child last", "child first"])
def test_the_seed_that_is_listed_does_not_depend_on_which_process_is_first(workspace, quick, lines):
    child = "subprocess.run([sys.executable, '-c', 'import random; random.seed(2)'])"
    workspace.write("s.py", "import random, subprocess, sys\n" + lines.format(own="random.seed(1)", child=child))
    assert manifest_of(quick("s.py")[0]).runs[0].seeded == {"python": "1"}


def test_the_users_own_sitecustomize_still_runs(workspace, quick, tmp_path):
    (tmp_path / "libraries").mkdir()
    (tmp_path / "libraries/sitecustomize.py").write_text("MARK = 'mine'\n")
    _, done = quick("python", "-c", "import sitecustomize; print(sitecustomize.MARK)")
    assert done.stdout == "mine\n"


def test_a_shell_script_is_packed_with_what_it_names(workspace, quick):
    script = """
        #!/bin/bash
        set -e
        source "$(dirname "$0")/settings.sh"  # unlike private.txt
        cp table.txt copy.txt
        ./steps/second.sh "$1"
    """
    workspace.write("run.sh", script)
    workspace.write("settings.sh", "export SIZE=3\n")
    workspace.write("steps/second.sh", '#!/bin/sh\npython main.py "$1" > logs/out.txt\ncat logs/out.txt\n').chmod(0o755)
    workspace.write(
        "main.py", "import os, sys\nprint(os.environ['SIZE'], sys.argv[1], input(), open('copy.txt').read())"
    )
    workspace.write("table.txt", "rows"), workspace.write("private.txt", "mine"), (workspace.folder / "logs").mkdir()
    bundle, _ = quick("--python", sys.executable, "run.sh", "two words", stdin="typed\n")
    assert assert_same_output(bundle) == "3 two words typed rows\n"
    assert manifest_of(bundle).files == [
        "main.py",
        "run.sh",
        "settings.sh",
        "stdin.txt",
        "steps/second.sh",
        "table.txt",
    ]


def test_work_that_a_shell_script_leaves_in_the_background_is_waited_for(workspace, quick):
    workspace.write("run.sh", "python main.py &\nuntil test -e started; do sleep 0.05; done\n")
    workspace.write("main.py", "import time\nopen('started', 'w').close()\ntime.sleep(0.3)\nprint('done')")
    assert quick("--python", sys.executable, "run.sh")[1].stdout == "done\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failure", "kind", "error"), [("os.abort()", "signal", "SIGABRT"), ("1 / 0", "exception", "ZeroDivisionError")]
)
def test_the_ending_is_that_of_the_rank_which_failed(workspace, quick, failure, kind, error):
    workspace.write("rank.py", f"import os\nif os.environ['RANK'] == '1':\n    {failure}\n")
    launcher = """
        import os, subprocess, sys
        for rank in "01":
            subprocess.run([sys.executable, "rank.py"], env={**os.environ, "RANK": rank}, check=True)
    """
    workspace.write("s.py", launcher)
    for run in run_again(quick("s.py")[0]):
        assert (run.run.ending.kind, run.run.ending.error, run.run.ending.rank) == (kind, error, 1)


def test_a_trial_that_fails_in_a_child_is_not_the_ending(workspace, quick):
    workspace.write("s.py", "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import absent'])")
    assert manifest_of(quick("s.py")[0]).runs[0].ending.kind == "finished"


@pytest.mark.parametrize("words", [["s.py"], ["python", "-I", "child.py"]])
def test_an_isolated_python_is_named(workspace, quick, words):
    workspace.write("s.py", "import subprocess, sys\nsubprocess.run([sys.executable, '-uI', 'child.py'])")
    workspace.write("child.py", "")
    manifest = manifest_of(quick(*words)[0])
    assert manifest.runs[0].python_programs == ["child.py"] and "child.py" in manifest.files


@pytest.mark.parametrize(
    ("typed", "later"),
    [
        ("python -u s.py a", ("s.py", None, None, ["a"])),
        ("python3 -m pkg.main a", (None, "pkg.main", None, ["a"])),
        ("python -X dev s.py", (None, None, "python", ["-X", "dev", "s.py"])),
        ("uv run --with numpy s.py a", ("s.py", None, None, ["a"])),
        ("uv run --frozen python -m pkg", (None, "pkg", None, [])),
        ("uv run -p 3.12 torchrun s.py", (None, None, "torchrun", ["s.py"])),
        ("uv sync", (None, None, "uv", ["sync"])),
    ],
)
def test_what_later_runs_start(workspace, monkeypatch, typed, later):
    workspace.write("s.py", ""), workspace.write("tools/uv", "").chmod(0o755)
    monkeypatch.chdir(workspace.folder)
    monkeypatch.setenv("PATH", str(workspace.folder / "tools"))
    found, _ = command_line.parse(typed.split(), sys.executable)
    assert (found.script, found.module, found.program, found.arguments) == later


@pytest.mark.slow
def test_a_process_that_cannot_be_entered_never_gets_exit_0(workspace):
    workspace.write("run.sh", "python seen.py\nPYTHONPATH=. python unseen.py\n")
    workspace.write("seen.py", "import torch\nprint(torch.ones(1, device='cuda').item())")
    workspace.write("unseen.py", "import time, torch\ntime.sleep(1)")
    verdict = workspace.capture("--python", sys.executable, "run.sh", gpu=True)["verdict"]
    assert verdict["exit_code"] == 125 and "(unseen.py)" in verdict["findings"][0]["summary"]


@pytest.mark.slow
def test_a_process_whose_own_sitecustomize_loads_torch_is_entered_all_the_same(workspace, tmp_path):
    (tmp_path / "site").mkdir()
    hook = "import sys\nif sys.argv == ['-c']:\n    import time, torch\n    time.sleep(1)\n"
    (tmp_path / "site/sitecustomize.py").write_text(hook)
    variables = {"PYTHONPATH": f"{REPOSITORY}:{tmp_path / 'site'}"}
    (run,) = workspace.capture("--quick", "python", "-c", "import torch; torch.ones(1).item()", variables=variables)[
        "runs"
    ]
    assert run["python_programs"] == [] and run["processes"][0]["results"] == 1


@pytest.mark.slow
def test_a_pool_of_forked_workers_is_audited_in_whatever_order_it_works(verdict_of):
    source = """
        import multiprocessing, random, time
        def work(n):
            time.sleep(random.SystemRandom().random() / 20)
            return torch.arange(n, n + 2.0, device=dev).tanh().tolist()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(work, range(6), chunksize=1))
    """
    verdict = verdict_of(source, faults="halved")
    finding, coverage = verdict["findings"][0], verdict["coverage"]
    assert (verdict["cause"], verdict["operator"], finding["line"]) == ("kernel", "aten.tanh.default", 7)
    assert "replaced by its reference, the results agree" in finding["proof"] and coverage["audited"] == 24


@pytest.mark.slow
def test_the_environment_that_a_shell_script_activates_is_examined_and_stood_in_for(workspace):
    venv.create(workspace.folder / "env")
    packages = next((workspace.folder / "env/lib").glob("*/site-packages"))
    (packages / "outer.pth").write_text(next(each for each in sys.path if each.endswith("site-packages")))
    workspace.write(packages / "only_here-1.0.dist-info/METADATA", "Name: only-here\nVersion: 1.0\n")
    workspace.write("run.sh", "set -e\n. env/bin/activate\nMIOPEN_FIND_MODE=2 env/bin/python main.py\n")
    workspace.write("main.py", "import torch\nprint(torch.rand(2).tolist())")
    bundle, _ = capture(workspace, "--quick", "run.sh")
    manifest = manifest_of(bundle)
    assert "only-here" in [each.name for each in manifest.environment.packages]
    assert manifest.environment.variables["MIOPEN_FIND_MODE"] == "2" and manifest.files == ["main.py", "run.sh"]
    assert_same_results(bundle)


@pytest.mark.slow
def test_steps_end_a_program_that_waits_for_its_training_worker(workspace):
    source = """
        import multiprocessing, torch
        def train(done):
            weight = torch.ones(1, requires_grad=True)
            optimizer = torch.optim.SGD([weight], lr=0.1)
            while True:
                weight.sum().backward()
                optimizer.step()
        done = multiprocessing.Queue()
        multiprocessing.get_context("fork").Process(target=train, args=(done,)).start()
        done.get()
    """
    workspace.write("s.py", source)
    (run,) = workspace.capture("--quick", "--steps", "3", "s.py")["runs"]
    assert (run["ending"]["kind"], run["ending"]["steps"], run["processes"][0]["results"]) == ("finished", 3, 2)
