"""Run the probe with an interpreter on this machine. Only the first run of a capture may change the user's files."""

import dataclasses
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from reprobundle.bundle.model.runs import Run
from reprobundle.jobs import tuning
from reprobundle.jobs.job import Job, Outcome, hub_variables
from reprobundle.jobs.scratch import NoRoomError, copy_folder, scratch_folder
from reprobundle.probe.base import log, switches
from reprobundle.probe.base.plan import Plan
from reprobundle.probe.files import shadow
from reprobundle.probe.process.survey_handshake import HIDDEN_GPUS
from reprobundle.probe.system.files import TEMPORARY_VARIABLES
from reprobundle.probe.warm.protocol import OTHER_VARIABLES, RETREATED, Request
from reprobundle.runtimes.local import protection
from reprobundle.runtimes.local.caches import Caches
from reprobundle.runtimes.local.guarded import OUT, probe_command, write_plan
from reprobundle.runtimes.local.opening import opening_imports
from reprobundle.runtimes.local.process import Child, start, supervise
from reprobundle.runtimes.local.warm import WarmProcess, WarmProcesses

_FILES = "files"


class HostRuntime:
    """Its runs share the compile and tuning caches in the folder `caches`. Without one, each has empty ones.

    With `warm` as well, a run is a fork of a process that has made its script's opening imports, where that is safe.
    `first` is the run that its runs repeat, if there is one.
    """

    def __init__(
        self,
        python: str,
        hub_cache: Path | None = None,
        caches: Path | None = None,
        warm: WarmProcesses | None = None,
        first: Run | None = None,
    ) -> None:
        self.name = python
        self._python = python
        self._hub_cache = hub_cache
        self._caches = caches and Caches(caches.resolve(), compiles=first is None or first.compiled)
        # A run that is spared its imports could finish within a time limit that the first one missed.
        self._warm = None if first and first.ending.kind == "timeout" else warm
        # The first may have died as its libraries were taken apart.
        self._may_end_quickly = first is None or first.ending.kind == "finished"

    @contextmanager
    def execute(self, job: Job) -> Iterator[Outcome]:
        with scratch_folder() as scratch, self._execute_warm(job) as outcome:
            if outcome is None:
                ready, variables = self._prepare(job, scratch)
                child = self._start(ready.plan, scratch, scratch / _FILES / job.folder, variables, attached=False)
                outcome = _outcome_on_copy(child, job, scratch)
            yield outcome

    @contextmanager
    def _execute_warm(self, job: Job) -> Iterator[Outcome | None]:
        """None if the job needs a cold start."""
        candidates = self._warm_processes_for(job)
        warm = next(candidates, None)
        while warm and warm.is_alive:
            with warm.scratch_folder() as scratch:
                ready, variables = self._prepare(job, scratch)
                plan_file, cwd = write_plan(ready.plan, scratch), scratch / _FILES / job.folder
                python_path = _python_path(job, scratch)
                forked = warm.fork(
                    Request(str(plan_file), str(cwd), variables, python_path, self._may_end_quickly), job
                )
                outcome = forked and _outcome_on_copy(forked, job, scratch)
                if forked and outcome and forked.counts:
                    yield outcome
                    return
            answer = forked and forked.answer
            warm = warm if answer == RETREATED else next(candidates, None) if answer == OTHER_VARIABLES else None
        yield None

    def warm_up(
        self, plan: Plan, cwd: Path, python_path: Sequence[Path], variables: Mapping[str, str], number: int = 0
    ) -> WarmProcess | None:
        """Start loading for runs of this script with these variables, unless that is under way."""
        if not (self._warm and self._caches and (imports := opening_imports(plan, cwd, python_path))):
            return None
        variables = {**self._variables(variables, []), **self._caches.places()}
        return self._warm.get(self._python, imports, variables, self._caches.folder, plan.seed, number)

    def _warm_processes_for(self, job: Job) -> Iterator[WarmProcess]:
        """A variable that an experiment sets may be read as a library loads, in native code that we cannot watch.

        Those that hide the GPUs are read only as a GPU starts, so one warm process usually serves both sides.
        """
        plan = job.plan
        sets_variables = plan.has("variable") or any(switches.WORKAROUNDS[s].variables for s in plan.targets("switch"))
        if job.warm_process is None or not job.files or sets_variables:
            return
        python_path = [job.files / each for each in job.python_path]
        for variables in (dict(job.variables.items() - HIDDEN_GPUS.items()), job.variables):
            if warm := self.warm_up(plan, job.files / job.folder, python_path, variables, job.warm_process):
                yield warm

    def _variables(self, own: Mapping[str, str], python_path: Sequence[str]) -> dict[str, str]:
        inherited = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        path = os.pathsep.join([*python_path, *inherited])
        return {**os.environ, **hub_variables(self._hub_cache), **own, "PYTHONPATH": path}

    def _prepare(self, job: Job, scratch: Path) -> tuple[Job, dict[str, str]]:
        """Fill the scratch folder. It gives the job as it is to run there, and all its variables."""
        cwd = scratch / _FILES / job.folder
        if job.files:
            copy_folder(job.files, scratch / _FILES)
        cwd.mkdir(parents=True, exist_ok=True)
        (scratch / "tmp").mkdir()
        variables = self._variables(job.variables, _python_path(job, scratch))
        variables.update(dict.fromkeys(TEMPORARY_VARIABLES, str(scratch / "tmp")))
        if job.plan.task not in ("facts", "shapes"):  # which examine the machine as it is, and run no script
            job, caches = self._protected(job, scratch)
            variables.update({**caches, **tuning.packed_variables(cwd)})
        return job, variables

    def _protected(self, job: Job, scratch: Path) -> tuple[Job, dict[str, str]]:
        caches = self._caches or Caches(scratch / "caches", warm=False)
        variables = caches.variables(scratch / "tuning" if job.is_altered else None)
        if job.shadow:
            copy_folder(job.shadow, scratch / shadow.FOLDER, keep_links=True)
        plan = dataclasses.replace(
            job.plan,
            shadow=str(scratch / shadow.FOLDER),
            writable=[str(scratch), str(caches.folder)],
            protection=protection.method(),
        )
        return dataclasses.replace(job, plan=plan), variables

    @contextmanager
    def execute_in_place(self, job: Job, cwd: Path, meanwhile: Callable[[], float | None]) -> Iterator[Outcome]:
        """The first run of a capture: on the original files, on the user's own streams.

        `meanwhile` is called as the script starts, and gives its time limit.
        """
        with scratch_folder() as scratch:
            child = self._start(job.plan, scratch, cwd, {**os.environ, **job.variables}, attached=True)
            yield _outcome(child, job, scratch, cwd, meanwhile, attached=True)

    def _start(self, plan: Plan, scratch: Path, cwd: Path, variables: Mapping[str, str], attached: bool) -> Child:
        command = probe_command(self._python, write_plan(plan, scratch))
        command = protection.confined(command, plan.protection, plan.writable, plan.large_files.values())
        return start(command, cwd, scratch, variables, attached)


def _python_path(job: Job, scratch: Path) -> list[str]:
    return [str(scratch / _FILES / entry) for entry in job.python_path]


def _outcome_on_copy(child: Child, job: Job, scratch: Path) -> Outcome:
    outcome = _outcome(child, job, scratch, scratch / _FILES, lambda: job.timeout, attached=False)
    if (outcome.out / log.FULL).exists():
        raise NoRoomError(Path(tempfile.gettempdir()).resolve())
    return outcome


def _outcome(
    child: Child, job: Job, scratch: Path, root: Path, time_limit: Callable[[], float | None], attached: bool
) -> Outcome:
    started = time.monotonic()
    ended = dataclasses.asdict(supervise(child, time_limit, job.stop, attached))
    return Outcome(scratch / OUT, str(root), seconds=time.monotonic() - started, ended_at=time.time(), **ended)
