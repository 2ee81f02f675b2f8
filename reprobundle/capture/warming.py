"""Have the later runs' imports made while the first run is still going, as far as there are cores for it."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from reprobundle.experiments.queue import SHARING_CORES
from reprobundle.experiments.script import run_variables
from reprobundle.jobs.capacity import has_cores_for_parallel_runs, has_more_cores_than
from reprobundle.probe.base.plan import Plan
from reprobundle.probe.warm.protocol import LATE_IMPORTS, LATE_IMPORTS_FILE
from reprobundle.runtimes.local import protection
from reprobundle.runtimes.local.host import HostRuntime
from reprobundle.runtimes.local.warm import WarmProcesses


class Warming:
    """It guesses the later runs' variables. A run that has others gets a warm process of its own when it starts."""

    def __init__(self, processes: WarmProcesses, caches: Path, jobs: int | None, is_wanted: bool) -> None:
        self.processes = processes
        self.caches = caches
        self._is_parallel = has_cores_for_parallel_runs() if jobs is None else jobs > 1
        # With no protection, the user is asked before anything runs again.
        self._is_wanted = is_wanted and protection.method() is not None

    def start(self, python: str, plan: Plan, cwd: Path, variables: Mapping[str, str], busy_cores: int) -> None:
        if self._is_wanted and has_more_cores_than(busy_cores):
            python_path = [cwd / entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
            variables = run_variables(plan.seed, "gpu", {**(SHARING_CORES if self._is_parallel else {}), **variables})
            HostRuntime(python, caches=self.caches, warm=self.processes).warm_up(plan, cwd, python_path, variables)

    def learn_from_first_run(self, out: Path) -> None:
        with contextlib.suppress(OSError):
            loaded = (out / LATE_IMPORTS_FILE).read_text().split()
            self.processes.late_imports = [name for name in LATE_IMPORTS if name in loaded]
