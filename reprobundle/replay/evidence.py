"""Judge a bundle's evidence again, so that no stored accusation is taken on trust."""

import dataclasses
import math
import os
import resource
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import safetensors.numpy
from msgspec.structs import replace

from reprobundle import progress
from reprobundle.bundle.contents import Recording, stored_tensors
from reprobundle.bundle.model.audit import Observation
from reprobundle.probe.plan import Plan
from reprobundle.reports.text import count
from reprobundle.runtimes import events
from reprobundle.runtimes.base import Job, Runtime

_TIME_LIMIT = 600
# A judge keeps several float64 copies of a call, and attention's scores are far larger than its inputs.
_MEMORY, _MEMORY_PER_ELEMENT = 8_000_000_000, 200
_SHARE_OF_MEMORY = 0.8


def judge_again(recordings: list[Recording], runtime: Runtime) -> tuple[list[Recording], list[str]]:
    """The recordings as this machine judges them, and the limits that this adds.

    An accusation that its evidence refutes is dropped. One that cannot be checked loses its `fault`.
    """
    accused = [(recording, seen) for recording in recordings for seen in recording.observed("wrong") if seen.evidence]
    judged = dict(zip((id(seen) for _, seen in accused), _run_judge(accused, runtime), strict=True)) if accused else {}
    limits = []

    def revised(seen: Observation) -> Observation | None:
        if seen.kind != "wrong":
            return seen
        judgement = judged.get(id(seen))
        if judgement is None or judgement.kind == "unaudited":
            return replace(
                seen, fault=None, detail=judgement.detail if judgement else "no evidence was kept, for its size"
            )
        if judgement.kind != "wrong":
            limits.append(f"The bundle accuses {seen.operator}, but its evidence does not bear that out.")
            return None
        assert seen.evidence is not None
        on_cpu = judgement.blames_cpu or seen.evidence.architecture == "cpu"
        return replace(seen, fault=judgement.fault, device="cpu" if on_cpu else "gpu")

    def with_revisions(recording: Recording) -> Recording:
        watch = recording.run.watch
        if watch is None:
            return recording
        watch = replace(watch, observations=list(filter(None, map(revised, watch.observations))))
        return dataclasses.replace(recording, run=replace(recording.run, watch=watch))

    return [with_revisions(recording) for recording in recordings], list(dict.fromkeys(limits))


def _run_judge(accused: list[tuple[Recording, Observation]], runtime: Runtime) -> list[events.Judged]:
    with tempfile.TemporaryDirectory(prefix="reprobundle-") as folder:
        suspects, largest = [], 0
        storages: dict[str, dict[str, str]] = {}
        for recording, seen in accused:
            assert seen.evidence is not None
            member = seen.evidence.member
            if member not in storages:
                storages[member] = _write_storages(recording.evidence[member], Path(folder), len(storages))
            evidence = msgspec.to_builtins(seen.evidence)
            suspects.append({"operator": seen.operator, "evidence": evidence, "storages": storages[member]})
            largest = max(largest, sum(math.prod(tensor.shape) for tensor in stored_tensors(seen.evidence)))
        job = Job(Plan("judge", suspects=suspects), _TIME_LIMIT, Path(folder))
        with (
            progress.step(f"judging {count(len(suspects), 'recorded call')} again"),
            _memory_limited(_MEMORY + _MEMORY_PER_ELEMENT * largest),
            runtime.execute(job) as outcome,
        ):
            judged = list(events.read(outcome).all(events.Judged))
    last_words = outcome.last_words or "it ended early"
    unreached = events.Judged("unaudited", f"the judge did not run in {runtime.name} ({last_words})", None, False)
    return (judged + [unreached] * len(suspects))[: len(suspects)]


def _write_storages(content: bytes, folder: Path, number: int) -> dict[str, str]:
    files = {}
    for position, (key, data) in enumerate(safetensors.numpy.load(content).items()):
        files[key] = f"{number}-{position}.bin"
        data.tofile(folder / files[key])
    return files


@contextmanager
def _memory_limited(wanted: int) -> Iterator[None]:
    """A stranger chose the operator's arguments. A judge on the host inherits the limit; a container has its own."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = min(wanted, int(installed * _SHARE_OF_MEMORY), *(each for each in before if each != resource.RLIM_INFINITY))
    with suppress(ValueError, OSError):  # macOS counts its shared libraries, and may refuse
        resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
