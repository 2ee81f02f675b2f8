"""Have the later runs' imports made while the first run is still going, as far as there are cores for it."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from reprobundle.experiments.queue import SHARING_CORES
from reprobundle.experiments.script import run_variables
from reprobundle.jobs.capacity import has_cores_for_parallel_runs, has_more_cores_than
from reprobundle.jobs.scratch import NoRoomError
from reprobundle.probe.base.plan import Plan
from reprobundle.probe.process.survey_handshake import DONE
from reprobundle.probe.warm.protocol import LATE_IMPORTS_FILE, LateImport
from reprobundle.runtimes.local import protection
from reprobundle.runtimes.local.host import HostRuntime
from reprobundle.runtimes.local.warm import WarmProcess, WarmProcesses

_SECONDS_BETWEEN_LOOKS = 0.1
# Most diagnoses repeat no run, so the process for repeats loads ahead only where cores are to spare.
_CORES_WITH_NONE_FOR_REPEATS = 7


class Warming:
    """It guesses the later runs' variables. A run that has others gets a warm process of its own when it starts."""

    def __init__(self, processes: WarmProcesses, caches: Path, jobs: int | None, is_wanted: bool) -> None:
        self.processes = processes
        self.caches = caches
        self._is_parallel = has_cores_for_parallel_runs() if jobs is None else jobs > 1
        # With no protection, the user is asked before anything runs again.
        self._is_wanted = is_wanted and protection.method() is not None

    @contextlib.contextmanager
    def beside(self, python: str, first: Plan, cwd: Path, variables: Mapping[str, str]) -> Iterator[None]:
        """The first run is made within this."""
        shared, is_over = Path(first.overlap), threading.Event()
        python_path = [cwd / entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        variables = {**(SHARING_CORES if self._is_parallel else {}), **variables}
        runtime = HostRuntime(python, caches=self.caches, warm=self.processes)

        def warm_up(side: str, number: int = 0) -> WarmProcess | None:
            with contextlib.suppress(OSError, NoRoomError):  # the first later run will meet that again
                return runtime.warm_up(first, cwd, python_path, run_variables(first.seed, side, variables), number)
            return None

        def follow() -> None:
            asked_for, warm = None, None
            while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
                self._learn_late_imports(shared)
                busy_cores = 1 if (shared / DONE).exists() else 2  # the survey takes one
                cpu_needs_its_own = bool(warm and warm.saw_gpu) and has_more_cores_than(busy_cores + 1)
                wanted = self.processes.late_imports, cpu_needs_its_own
                if self._is_wanted and has_more_cores_than(busy_cores) and asked_for != wanted:
                    asked_for, warm = wanted, warm_up("gpu")
                    if cpu_needs_its_own:
                        warm_up("cpu")
                    if has_more_cores_than(_CORES_WITH_NONE_FOR_REPEATS):
                        warm_up("gpu", 1)

        follower = threading.Thread(target=follow)
        follower.start()
        try:
            yield
        finally:
            is_over.set()
            follower.join()
        self._learn_late_imports(shared)

    def _learn_late_imports(self, shared: Path) -> None:
        with contextlib.suppress(OSError):
            *lines, _ = (shared / LATE_IMPORTS_FILE).read_text().split("\n")  # the last may be half written
            self.processes.late_imports = [LateImport(*json.loads(line)) for line in lines]
