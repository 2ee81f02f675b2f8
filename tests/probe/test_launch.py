import os
import subprocess
import sys

import pytest

INTROSPECTION = """
import atexit, os, pickle, sys
class Thing: pass
atexit.register(print, "at exit")
print(sys.argv, sys.path[0], __file__, __name__, __package__, __spec__ and __spec__.name, os.getcwd())
print(sorted(name for name in globals() if name != "__annotations__"))
print(type(pickle.loads(pickle.dumps(Thing()))), "torch" in sys.modules, "numpy" in sys.modules)
"""


def plain_python(probe, *arguments):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run([sys.executable, *arguments], cwd=probe.folder, env=variables, capture_output=True, text=True)


def assert_same(run, plain):
    assert (run.status, run.stdout, run.stderr) == (plain.returncode, plain.stdout, plain.stderr)


def test_a_script_sees_what_it_would_under_python(probe):
    run = probe(INTROSPECTION, arguments=["--flag", "two words"])
    assert "at exit" in run.stdout
    assert_same(run, plain_python(probe, "script.py", "--flag", "two words"))


def test_a_module_sees_what_it_would_under_python(probe):
    package = probe.folder / "tool"
    package.mkdir()
    (package / "__init__.py").write_text("VALUE = 3\n")
    (package / "__main__.py").write_text("from . import VALUE\nprint(VALUE)\n" + INTROSPECTION)
    run = probe(module="tool", arguments=["-x"])
    assert run.stdout.startswith("3\n")
    assert_same(run, plain_python(probe, "-m", "tool", "-x"))


@pytest.mark.parametrize(
    "source", ["def f():\n    raise ValueError('no')\nf()\n", "raise SystemExit(7)", "exit('why')", "x = = 1"]
)
def test_a_script_ends_as_it_would_under_python(probe, source):
    run = probe(source)
    assert run.status != 0
    assert_same(run, plain_python(probe, "script.py"))


def test_an_exception_is_placed_at_the_last_line_of_the_users_own(probe):
    (raised,) = probe("import json\n\njson.loads('{')\n").events("raised")
    assert (raised["error"], raised["place"]["line"]) == ("JSONDecodeError", 3)


@pytest.mark.slow
def test_one_seed_starts_every_generator(probe):
    source = """
        import random, numpy, torch
        print(random.random(), numpy.random.rand(), numpy.random.default_rng().random(), torch.rand(1).item())
    """
    first, again, other = (probe(source, seed=seed).stdout.split() for seed in (5, 5, 6))
    assert first == again
    assert all(one != two for one, two in zip(first, other)) and len(first) == 4


def test_the_scripts_own_seeds_are_noted(probe):
    run = probe("import random, numpy, torch\nrandom.seed(1)\nnumpy.random.seed(2)\ntorch.manual_seed(3)\n")
    assert {event["library"]: event["seed"] for event in run.events("seeded")} == {
        "python": "1",
        "numpy": "2",
        "torch": "3",
    }


def test_the_seeds_of_a_data_loaders_workers_are_not_the_scripts(probe):
    run = probe("""
        import numpy, torch
        def start(worker):
            numpy.random.seed(torch.initial_seed() % 2**32)
        if __name__ == "__main__":
            print(len(list(torch.utils.data.DataLoader([1, 2], num_workers=1, worker_init_fn=start))))
    """)
    assert (run.stdout, run.events("seeded")) == ("2\n", [])


def test_pytest_shows_none_of_the_probes_frames(probe, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    run = probe("""
        import pytest, torch
        def test_it():
            torch.ones(2).item()
        if __name__ == "__main__":
            pytest.main(["--tb=short", "-p", "no:cacheprovider", __file__])
    """)
    assert ".py:3: in test_it" in run.stdout
    assert "hooks.py" not in run.stdout and "results.py" not in run.stdout
