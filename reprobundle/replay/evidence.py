"""Judge a bundle's evidence again, so that no stored accusation is taken on trust."""

import dataclasses
import math
import tempfile
from pathlib import Path

from msgspec.structs import replace

from reprobundle import progress
from reprobundle.bundle.contents import Recording, stored_tensors
from reprobundle.bundle.model.audit import Observation
from reprobundle.diagnosis.reasons.base import Caveat
from reprobundle.diagnosis.reasons.caveats import RefutedAccusation
from reprobundle.jobs import events
from reprobundle.jobs.capacity import memory_cap
from reprobundle.jobs.job import Job, Runtime
from reprobundle.jobs.suspects import SuspectFiles
from reprobundle.probe.base.operator_names import is_of_torch
from reprobundle.probe.base.plan import Plan
from reprobundle.text import count

_TIME_LIMIT = 600
# A judge keeps several float64 copies of a call, and attention's scores are far larger than its inputs.
_MEMORY, _MEMORY_PER_ELEMENT = 8_000_000_000, 200


class NoTorchError(Exception):
    """The interpreter that was to judge the evidence has no torch."""


def judge_again(recordings: list[Recording], runtime: Runtime) -> tuple[list[Recording], list[Caveat]]:
    """The recordings as this machine judges them, and the caveats that this adds.

    An accusation that its evidence refutes is dropped. One that cannot be checked loses its `fault`.
    """
    accused = [(recording, seen) for recording in recordings for seen in recording.observed("wrong") if seen.evidence]
    judged = dict(zip((id(seen) for _, seen in accused), _run_judge(accused, runtime), strict=True)) if accused else {}
    caveats: list[Caveat] = []

    def revised(seen: Observation) -> Observation | None:
        if seen.kind != "wrong":
            return seen
        judgement = judged.get(id(seen))
        if judgement is None or judgement.kind == "unaudited":
            if seen.fault and seen.fault.marginal:
                return seen  # it accuses nobody by itself
            return replace(seen, fault=None, detail=judgement.detail if judgement else _why_no_evidence(seen))
        if judgement.kind != "wrong":
            caveats.append(RefutedAccusation(seen.operator))
            return None
        assert seen.evidence is not None
        on_cpu = judgement.blames_cpu or seen.evidence.architecture == "cpu"
        return replace(seen, fault=judgement.fault, device="cpu" if on_cpu else "gpu")

    def with_revisions(recording: Recording) -> Recording:
        watch = recording.run.audit
        if watch is None:
            return recording
        watch = replace(watch, observations=list(filter(None, map(revised, watch.observations))))
        return dataclasses.replace(recording, run=replace(recording.run, audit=watch))

    return [with_revisions(recording) for recording in recordings], caveats


def _why_no_evidence(seen: Observation) -> str:
    if is_of_torch(seen.operator):
        return "no evidence was kept, for its size"
    return "its reference is made from the reporter's own code, which was not run for this"


def _run_judge(accused: list[tuple[Recording, Observation]], runtime: Runtime) -> list[events.Judged]:
    with tempfile.TemporaryDirectory(prefix="reprobundle-") as folder:
        files, suspects, largest = SuspectFiles(Path(folder)), [], 0
        for recording, seen in accused:
            assert seen.evidence is not None
            suspects.append(files.from_evidence(seen.operator, seen.evidence, recording))
            largest = max(largest, sum(math.prod(tensor.shape) for tensor in stored_tensors(seen.evidence)))
        plan = Plan("judge", suspects=suspects, most_bytes=memory_cap(_MEMORY + _MEMORY_PER_ELEMENT * largest))
        with (
            progress.step(f"judging {count(len(suspects), 'recorded call')} again"),
            runtime.execute(Job(plan, _TIME_LIMIT, Path(folder))) as outcome,
        ):
            reported = events.read(outcome)
    if reported.last(events.Tried):
        raise NoTorchError
    judged = list(reported.all(events.Judged))
    last_words = outcome.last_words or "it ended early"
    unreached = events.Judged("unaudited", f"the judge did not run in {runtime.name} ({last_words})", None, False)
    return (judged + [unreached] * len(suspects))[: len(suspects)]
