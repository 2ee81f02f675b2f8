"""Set this machine's diagnosis beside the one that the reporter's runs give, and decide which leads."""

from dataclasses import replace

from reprobundle.bundle.contents import Bundle, Recording
from reprobundle.bundle.model.runs import Experiment
from reprobundle.bundle.model.verdict import DEFECTS
from reprobundle.diagnosis.comparing.results import compare
from reprobundle.diagnosis.diagnose import diagnose_gpu_against_cpu
from reprobundle.diagnosis.environment import failed_check
from reprobundle.diagnosis.reasons.base import ComparedRuns, Diagnosis
from reprobundle.diagnosis.reasons.caveats import (
    DiffersFromRecorded,
    Note,
    NotReproduced,
    OwnCpuEnding,
    OwnCpuInconclusive,
)
from reprobundle.diagnosis.reasons.defects import BrokenEnvironment
from reprobundle.diagnosis.reasons.obstacles import ReplayingMachineBroken
from reprobundle.diagnosis.runs.setup import Setup, plain_on_cpu
from reprobundle.errors import EXIT_UNKNOWN
from reprobundle.replay.recorded import Recorded, reporters_machine, with_caveats_first


def merge_with_recorded(
    ours: Diagnosis, first: Recording, recorded: Recorded, bundle: Bundle, alone: bool
) -> Diagnosis:
    """`first` is this machine's first run. With `alone`, the reporter's evidence never leads."""
    theirs = recorded.diagnosis
    same = _same_cause(ours, theirs)
    if isinstance(ours.lead, BrokenEnvironment) and not (
        same or failed_check(ours) in reporters_machine(bundle).failed
    ):
        # A fault that the reporter did not have says nothing about their report. `git bisect` skips such a build.
        skipped = Diagnosis([ReplayingMachineBroken(fault=ours.lead)], ours.basis)
        leading = skipped if alone else theirs if theirs.exit_code != EXIT_UNKNOWN else ours
        return with_caveats_first(leading, Note.REPLAYING_MACHINE_BROKEN)
    reproduced = None
    if "cpu-only" not in (theirs.basis, ours.basis):
        reproduced = compare(recorded.store.recordings[0], first).agree if theirs.cause == "inconclusive" else same
    if theirs.cause in DEFECTS and not same and not alone:
        ours = _prefer_recorded_defect(theirs, ours)
    return replace(ours, reproduced=reproduced)


def recorded_gpu_against_own_cpu(cpu: Setup, recorded: Recorded, bundle: Bundle) -> Diagnosis:
    """For a machine with no GPU. The subject is the reporter's GPU, if they had one."""
    theirs = recorded.diagnosis
    if theirs.cause == "environment":
        return with_caveats_first(theirs, OwnCpuEnding(cpu.run().run.ending))
    compared = []
    made = [each.run.experiment for each in recorded.store.recordings]
    if plain := next((each for each in plain_on_cpu() if each in made), None):
        compared.append(ComparedRuns((plain, plain), compare(recorded.store.get(plain), cpu.run(*plain.changes))))
        # Another torch or processor is a second difference, which the recorded experiments cannot remove.
        if theirs.basis != "cpu-only" and not compared[0].comparison.agree:
            return with_caveats_first(replace(theirs, compared=[*compared, *theirs.compared]), Note.OTHER_CPU_RESULTS)
    gpu = Setup("gpu", bundle.manifest.environment, recorded.store)
    ours = diagnose_gpu_against_cpu(gpu, cpu, bundle.manifest, "recorded")
    ours = replace(ours, compared=[*compared, *ours.compared])
    if theirs.cause in DEFECTS and not _same_cause(ours, theirs):
        return _prefer_recorded_defect(theirs, ours)
    if ours.cause == "inconclusive" != theirs.cause and theirs.basis != "cpu-only":
        return with_caveats_first(theirs, OwnCpuInconclusive(ours.lead))
    return ours


def differences_from_recorded(own: list[Recording], bundle: Bundle) -> list[DiffersFromRecorded]:
    """For each device that both machines ran the script on as written."""
    ours, theirs = (
        {each.run.experiment: each for each in runs if not each.cut_off} for runs in (own, bundle.recordings)
    )
    return [
        DiffersFromRecorded(plain.device, difference)
        for plain in (Experiment("gpu"), Experiment("cpu"))
        if plain in ours and plain in theirs
        for difference in compare(theirs[plain], ours[plain]).differences[:1]
    ]


def _same_cause(one: Diagnosis, other: Diagnosis) -> bool:
    """A fused operator has another name on each vendor's GPU, but a defect in another operator is another defect."""
    same_operator = one.lead.operator == other.lead.operator
    if "environment" in (one.cause, other.cause):
        # One broken kernel may fail a self-test on one machine, and only the audit on the other.
        same_kernel = one.lead.operator is not None and same_operator and one.exit_code == other.exit_code
        return same_kernel or failed_check(one) == failed_check(other)
    return one.cause == other.cause and (one.cause not in DEFECTS or same_operator)


def _prefer_recorded_defect(theirs: Diagnosis, ours: Diagnosis) -> Diagnosis:
    """A defect that does not show here is still a defect, since its evidence was judged again."""
    reasons = [*theirs.reasons, *(reason for reason in ours.reasons if reason.cause in DEFECTS)]
    merged = replace(theirs, basis=ours.basis, recorded_gpu=ours.recorded_gpu, reasons=reasons, compared=ours.compared)
    return with_caveats_first(merged, NotReproduced(ours.cause))
