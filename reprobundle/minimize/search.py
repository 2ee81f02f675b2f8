"""Find a reproducer for a finding, on a machine that has the fault."""

import dataclasses
import functools
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from reprobundle import progress
from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.audit import Evidence, Observation
from reprobundle.bundle.model.reproducer import Reproducer
from reprobundle.bundle.model.runs import OpenCall
from reprobundle.bundle.model.verdict import Finding, Verdict
from reprobundle.environment.variables import of_torch
from reprobundle.experiments.script import ScriptRunner
from reprobundle.jobs import events
from reprobundle.jobs.capacity import has_cores_for_parallel_runs
from reprobundle.jobs.job import Job, Runtime
from reprobundle.jobs.reproducer_run import ReproducerRun
from reprobundle.jobs.suspects import SuspectFiles
from reprobundle.minimize.trial import run_trial
from reprobundle.probe.base.operator_names import is_of_torch
from reprobundle.probe.base.plan import Plan

MOST_REPRODUCERS = 3
_SECONDS_OF_GRACE = 180
# A call that reads memory which is not its own fails in one process and passes in the next.
_FRESH_PROCESSES = 3
# These variables affect a whole script and not one call, so a reproducer leaves them out.
_OF_THE_WHOLE_SCRIPT = ("PYTHONHASHSEED", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


class NoReproducerError(Exception):
    """The message says why, as a clause."""


@dataclass(frozen=True)
class Minimizer:
    """`runner` repeats the script, for a call that the evidence does not hold whole. `variables` are the reporter's."""

    runtime: Runtime
    recordings: list[Recording]
    variables: Mapping[str, str]
    seconds: float
    runner: ScriptRunner | None = None
    most_bytes: int = 0

    def reproducer_for(self, finding: Finding) -> Reproducer:
        recording, seen = self._faulty_call(finding)
        with tempfile.TemporaryDirectory(prefix="reprobundle-") as folder:
            suspect = {
                **self._whole_call(recording, seen, SuspectFiles(Path(folder))),
                "switches": recording.run.switches or self.recordings[0].run.switches,
                "judged": isinstance(seen, Observation),
            }
            plan = Plan("minimize", suspects=[suspect], seconds=self.seconds, most_bytes=self.most_bytes)
            job = Job(plan, self.seconds + _SECONDS_OF_GRACE, Path(folder), variables=of_torch(self.variables))
            with progress.step(f"shrinking the call of {seen.operator}"), self.runtime.execute(job) as outcome:
                found = list(events.read(outcome).all(events.Minimized))
        if not any(each.reproducer for each in found):
            raise NoReproducerError(found[-1].problem if found else f"the search ended early ({outcome.last_words})")
        return self._first_that_fails(each.reproducer for each in reversed(found) if each.reproducer)

    def _faulty_call(self, finding: Finding) -> tuple[Recording, Observation | OpenCall]:
        found: list[tuple[Recording, Observation | OpenCall]] = []
        for recording in self.recordings:
            ended_in = recording.run.ending.call
            for seen in recording.observed("wrong") if finding.cause == "kernel" else filter(None, [ended_in]):
                if seen.operator == finding.operator:
                    found.append((recording, seen))
        if not found:
            raise NoReproducerError("no run holds the call")
        return min(found, key=lambda each: _is_marginal(each[1]))

    def _whole_call(self, recording: Recording, seen: Observation | OpenCall, files: SuspectFiles) -> dict[str, Any]:
        """All of the call's inputs. Sliced evidence proves a wrong output, but running the slice may not repeat it."""
        evidence: Evidence | None = seen.evidence if isinstance(seen, Observation) else None
        if evidence and not (evidence.sliced and self.runner):
            return files.from_evidence(seen.operator, evidence, recording)
        if self.runner is None:
            raise NoReproducerError("the call's inputs were not kept")
        job = self.runner.job(recording.run.experiment)
        wanted = [{"inputs": msgspec.to_builtins(seen.inputs), "marginal": _is_marginal(seen)}]
        job = dataclasses.replace(job, plan=dataclasses.replace(job.plan, extract=seen.operator, suspects=wanted))
        with progress.step(f"taking the inputs of {seen.operator}"), self.runtime.execute(job) as outcome:
            written = events.read(outcome)
        extracted = written.last(events.Extracted)
        if extracted is None:
            raise NoReproducerError("its inputs are too large or not dense, or another run did not come to the call")
        storages = {str(key): written.bytes_in(span) for key, span in enumerate(extracted.call.storages)}
        return files.from_storages(seen.operator, extracted.call, storages)

    def _first_that_fails(self, candidates: Iterable[Reproducer]) -> Reproducer:
        kept, why_not = variables_of_one_call(self.variables), ""
        for candidate in (replace(each, variables=kept) for each in candidates):
            with progress.step("running the reproducer in fresh processes"):
                trial = self._try_repeatedly(candidate)
            if trial.fails:
                return replace(candidate, library_line=trial.library_line)
            why_not = trial.why_not and f" ({trial.why_not})"
        raise NoReproducerError(f"the call does not fail in every fresh process{why_not}")

    def _try_repeatedly(self, candidate: Reproducer) -> ReproducerRun:
        """A hang is tried once, since each one may need the GPU to be reset."""
        trial = functools.partial(run_trial, candidate, self.runtime, self.most_bytes)
        # A call that crashes could take the others with it.
        is_harmless = candidate.failure == "wrong" and has_cores_for_parallel_runs()
        with ThreadPoolExecutor(_FRESH_PROCESSES) as pool:
            early = [pool.submit(trial).result for _ in range(_FRESH_PROCESSES - 1)] if is_harmless else []
            first = trial()
            others = early or [trial] * (_FRESH_PROCESSES - 1)
            if first.fails and candidate.failure != "hangs" and not all(each().fails for each in others):
                return ReproducerRun(False, "it failed in one, but not in the next")
        return first


def _is_marginal(seen: Observation | OpenCall) -> bool:
    return isinstance(seen, Observation) and seen.fault is not None and seen.fault.marginal


def variables_of_one_call(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in of_torch(variables).items() if name not in _OF_THE_WHOLE_SCRIPT}


def faults_of(verdict: Verdict) -> list[Finding]:
    """The findings that one call of a function of torch can show."""
    faults = [
        each for each in verdict.findings if each.cause in ("kernel", "crash") and each.operator and each.confirmed
    ]
    return [each for each in faults if is_of_torch(each.operator or "")]


def reproducers_for(verdict: Verdict, minimizer: Minimizer) -> tuple[list[Reproducer], list[str]]:
    """Those that could be made, and a sentence on each that could not."""
    made, notes = [], []
    for finding in faults_of(verdict)[:MOST_REPRODUCERS]:
        try:
            made.append(minimizer.reproducer_for(finding))
        except NoReproducerError as error:
            notes.append(f"There is no reproducer for {finding.operator}: {error}.")
    return made, notes
