"""Write a reproducer that holds the reporter's code as a script, or as a pytest test."""

import re

from reprobundle.bundle.model.reproducer import CodeReproducer
from reprobundle.environment.variables import of_torch

CAUTION = "It holds code from the reporter's program, so read it before you run it."


def script_for(reproducer: CodeReproducer) -> str:
    settings = [f"os.environ.setdefault({name!r}, {value!r})" for name, value in of_torch(reproducer.variables).items()]
    lines = [
        _title(reproducer),
        "# This script exits 1 where that bug is present, and 0 where it is not.",
        *["import os"] * bool(settings),
        *settings,
    ]
    return "\n".join([*lines, reproducer.source])


def pytest_for(reproducer: CodeReproducer) -> str:
    """Triton reads a kernel's source from its file, so the test writes the script out and runs it."""
    name = re.sub(r"\W", "", reproducer.operator.split(".")[1], flags=re.ASCII).strip("_")
    skip = '@pytest.mark.skipif(not torch.cuda.is_available(), reason="this call needs a GPU")'
    on_gpu = reproducer.device == "gpu"
    lines = [
        _title(reproducer),
        "# This test fails where that bug is present.",
        "import subprocess",
        "import sys",
        *["", "import pytest", "import torch"] * on_gpu,
        "",
        "SCRIPT = [",
        *(f"    {line!r}," for line in script_for(reproducer).split("\n")[2:]),
        "]",
        "",
        "",
        *[skip] * on_gpu,
        f"def test_{name}(tmp_path):",
        '    (tmp_path / "bug.py").write_text("\\n".join(SCRIPT), "utf-8")',
        '    subprocess.run([sys.executable, tmp_path / "bug.py"], check=True)',
    ]
    return "\n".join(lines) + "\n"


def _title(reproducer: CodeReproducer) -> str:
    when = " under torch.compile" * reproducer.compiled
    return f"# {reproducer.operator} is wrong{when} on the {reproducer.device.upper()} with torch {reproducer.torch}."
