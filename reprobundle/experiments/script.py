"""Run a bundle's script on a runtime, once for each experiment."""

import posixpath
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.command import Command
from reprobundle.bundle.model.runs import Change, Experiment
from reprobundle.bundle.model.settings import ProgramSetting
from reprobundle.diagnosis.runs.setup import plain_on_cpu
from reprobundle.experiments.requests import planned
from reprobundle.experiments.settings import arguments_with, variables_with
from reprobundle.jobs import events
from reprobundle.jobs.exchanges import exchanges_in, sent_again
from reprobundle.jobs.job import Job, Runtime
from reprobundle.jobs.large_files import Located, require_unchanged
from reprobundle.jobs.recording import RunReader
from reprobundle.jobs.replies import Served
from reprobundle.probe.base.plan import Plan
from reprobundle.probe.process.survey_handshake import HIDDEN_GPUS
from reprobundle.probe.system.commands import is_batch_file

AUDIT_TIME_FACTOR = 10
# Two layouts of memory show whether results vary. Counting how often a fault comes takes fresh ones.
_LAST_ODD_WARM_REPEAT = 3


def default_timeout(first_run_seconds: float) -> float:
    return max(600.0, 5 * first_run_seconds)


def default_cpu_timeout(gpu_run_seconds: float) -> float:
    """A diagnosis repeats the CPU run several times, so one that takes longer would hold the verdict up for long."""
    return max(90.0, 3 * gpu_run_seconds)


def run_variables(seed: int, side: str, given: Mapping[str, str]) -> dict[str, str]:
    """Sets iterate in an order that depends on the hash seed, so every run shares one."""
    hidden = HIDDEN_GPUS if side == "cpu" else {}
    hash_seed = given.get("PYTHONHASHSEED", "")
    return {**given, **hidden, "PYTHONHASHSEED": hash_seed if hash_seed.isdigit() else str(seed)}


@dataclass(frozen=True)
class ScriptRunner:
    runtime: Runtime
    command: Command
    files: Path
    seed: int
    timeout: float
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: Sequence[ProgramSetting] = ()  # as the first run noted them
    ranks: int = 0
    # On the reporter's machine: the folder that `files` was copied from, and where the script found its hub files.
    originals: str = ""
    hub_repositories: list[str] = field(default_factory=list)
    shadow: Path | None = None
    originals_until: float | None = None  # when the first run started
    cpu_timeout: float | None = None  # for the first CPU run, which shows whether the CPU can keep up at all
    large_files: Sequence[Located] = ()
    handed_over: Mapping[Experiment, list[dict[str, Any]]] = field(default_factory=dict)

    def __call__(self, experiment: Experiment, stop: threading.Event | None = None) -> Recording:
        job = self.job(experiment)
        require_unchanged(self.large_files)
        with self.runtime.execute(replace(job, stop=stop or job.stop)) as outcome:
            require_unchanged(self.large_files)
            seen, server = events.read(outcome), self.command.server
            served = Served(server, sent_again(exchanges_in(seen), len(server.requests))) if server else None
            reader = RunReader(outcome, seen, outcome.root, originals=self.originals, served=served)
            return reader.recording(experiment)

    def time_limit(self, experiment: Experiment) -> float:
        audits = experiment.instrument in ("audit", "compiled") or Change("exact_rounding") in experiment.changes
        timeout = (experiment in plain_on_cpu() and self.cpu_timeout) or self.timeout
        return timeout * (AUDIT_TIME_FACTOR if audits else 1)

    def job(self, experiment: Experiment) -> Job:
        command = self.command
        plan = Plan(
            "run",
            script=command.script and posixpath.relpath(f"/{command.script}", f"/{command.folder}"),
            module=command.module,
            program=command.program,
            is_batch_file=is_batch_file(command.script or ""),
            environment=command.environment,
            windows_encoding=command.windows_encoding,
            arguments=arguments_with(command.arguments, experiment.changes, self.settings),
            side=experiment.device,
            seed=(self.seed + experiment.seed_offset) % 2**32,
            instrument=experiment.instrument,
            changes=[[change.kind, change.target] for change in experiment.changes],
            suspects=self.handed_over.get(experiment, []),
            steps=command.steps or 0,
            ranks=self.ranks,
            expect=command.expect,
            check=command.check,
            server=planned(command.server, experiment.seed_offset or None) if command.server else None,
            root=posixpath.relpath("/", f"/{command.folder}"),
            stdin=command.stdin,
            descriptors=[(each.number, each.file) for each in command.descriptors],
            aliases={alias.sha256: alias.folder for alias in command.aliases},
            unread=command.unread,
            listings=command.listings,
            modified=command.modified,
            temporary=command.temporary,
            large_files={each.file.path: each.place for each in self.large_files},
            changed_large_files=[each.file.path for each in self.large_files if each.file.changed],
            hub_repositories=self.hub_repositories,
            originals_until=self.originals_until,
        )
        return Job(
            plan,
            timeout=self.time_limit(experiment),
            warm_process=_warm_process_for(experiment.repeat),
            files=self.files,
            shadow=self.shadow,
            folder=command.folder,
            python_path=command.python_path,
            variables=run_variables(
                self.seed, experiment.device, {**self.variables, **variables_with(experiment.changes)}
            ),
        )


def _warm_process_for(repeat: int) -> int | None:
    """Forks share the layout of their memory, which could hide that results vary from one run to the next."""
    return None if repeat % 2 and repeat > _LAST_ODD_WARM_REPEAT else repeat % 2
