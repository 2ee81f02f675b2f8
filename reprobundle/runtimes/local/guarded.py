"""A probe's process, started so that nothing below it outlives reprobundle."""

import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Any

from reprobundle.probe.base.plan import Plan
from reprobundle.probe.system import signals
from reprobundle.probe.system.commands import ignores_python_path
from reprobundle.probe.system.process_tree import ProcessTree
from reprobundle.resources import PROBE

OUT = "out"  # the probe's folder, within the scratch folder


def write_plan(plan: Plan, scratch: Path) -> Path:
    (scratch / OUT).mkdir()
    plan_file = scratch / "plan.json"
    plan_file.write_text(json.dumps(dataclasses.asdict(dataclasses.replace(plan, out=str(scratch / OUT)))))
    return plan_file


def probe_command(python: str, plan_file: Path) -> list[str]:
    # As ComfyUI starts it. The user's own packages are those of another Python.
    options = ["-s"] * ignores_python_path(python)
    return [python, *options, str(PROBE / "__main__.py"), str(plan_file)]


if sys.platform == "win32":

    class Guarded(ProcessTree):
        def __init__(self, command: list[str], scratch: Path, **options: Any) -> None:
            self._interruption = signals.interruption(str(scratch / OUT))
            super().__init__(command, **options)

        def send_signal(self, sig: int) -> None:
            self._interruption.set()

else:
    from reprobundle.runtimes.local import guardian

    class Guarded(ProcessTree):
        def __init__(self, command: list[str], scratch: Path, **options: Any) -> None:
            guard = [sys.executable, "-I", "-S", guardian.__file__, str(os.getpid()), str(scratch)]
            super().__init__([*guard, *command], **options)

        def kill_all(self) -> None:
            self.send_signal(guardian.KILL_COMMAND)
