"""Run a bundle's script on a runtime, once for each experiment."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from reprobundle import progress
from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.command import Command
from reprobundle.bundle.model.runs import Experiment
from reprobundle.probe.overlap import HIDDEN_GPUS
from reprobundle.probe.plan import Plan
from reprobundle.reports.experiments import describe_experiment
from reprobundle.runtimes import events
from reprobundle.runtimes.base import Job, Runtime
from reprobundle.runtimes.recording import RunReader

AUDIT_TIME_FACTOR = 10


def default_timeout(first_run_seconds: float) -> float:
    return max(600.0, 5 * first_run_seconds)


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
    # On the reporter's machine: the folder that `files` was copied from, and where the script found its hub files.
    originals: str = ""
    hub_repositories: list[str] = field(default_factory=list)
    full_audit: bool = False

    def __call__(self, experiment: Experiment) -> Recording:
        with progress.step(describe_experiment(experiment)), self.runtime.execute(self.job(experiment)) as outcome:
            return RunReader(outcome, events.read(outcome), outcome.root, originals=self.originals).recording(
                experiment
            )

    def job(self, experiment: Experiment) -> Job:
        command = self.command
        plan = Plan(
            "run",
            script=command.script and os.path.relpath(f"/{command.script}", f"/{command.folder}"),
            module=command.module,
            arguments=command.arguments,
            side=experiment.side,
            seed=(self.seed + experiment.seed_offset) % 2**32,
            instrument=experiment.instrument,
            changes=[[change.kind, change.target] for change in experiment.changes],
            steps=command.steps or 0,
            root=os.path.relpath("/", f"/{command.folder}"),
            stdin=command.stdin,
            aliases={alias.sha256: alias.folder for alias in command.aliases},
            unread=command.unread,
            listings=command.listings,
            hub_repositories=self.hub_repositories,
            protect=bool(self.originals),
            full_audit=self.full_audit,
        )
        audits = experiment.instrument == "audit" or plan.has("exact_rounding")
        return Job(
            plan,
            timeout=self.timeout * (AUDIT_TIME_FACTOR if audits else 1),
            files=self.files,
            folder=command.folder,
            python_path=command.python_path,
            variables=run_variables(self.seed, experiment.side, self.variables),
        )
