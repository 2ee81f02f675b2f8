"""The list of checks that make a diagnosis, and the order of rank among what they find."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from reprobundle.bundle.model.manifest import Manifest
from reprobundle.bundle.model.verdict import DEFECTS, Basis
from reprobundle.diagnosis.checks import (
    alone,
    audits,
    bad_runs,
    compiler,
    crashes,
    cures,
    failures,
    first_runs,
    graphs,
    kernels,
    news,
    nonfinite,
    pasting,
    ranks,
    repeats,
    results,
    servers,
    streams,
    twins,
    unseen,
    watch,
)
from reprobundle.diagnosis.checks.caveats import caveats_of, coverage_of
from reprobundle.diagnosis.reasons.base import Diagnosis, Reason
from reprobundle.diagnosis.reasons.defects import ClaimedKernel
from reprobundle.diagnosis.reasons.differences import StreamRace
from reprobundle.diagnosis.reasons.obstacles import RunMissing, UncheckedClaim, Unexplained
from reprobundle.diagnosis.reasons.ranks import WrongCollective
from reprobundle.diagnosis.reasons.servers import NothingServed, RequestsNotRepeated
from reprobundle.diagnosis.runs.setup import EAGER, Setup
from reprobundle.diagnosis.runs.store import NotRunError, OutOfTimeError
from reprobundle.diagnosis.state import DiagnosisState

Need = Callable[[DiagnosisState], bool]


def subject_ran(state: DiagnosisState) -> bool:
    return state.subject in state.first_runs


def work_is_seen(state: DiagnosisState) -> bool:
    """A launcher's work is all in its children, whose files a copy may lack, so repeating it would show nothing."""
    first = state.first_runs.get(state.subject)
    if any(isinstance(reason, RequestsNotRepeated) for reason in state.reasons):
        return False
    return first is not None and bool(first.results or first.run.used_gpu or not first.run.python_programs)


def has_reference(state: DiagnosisState) -> bool:
    return state.reference is not None


def no_reference(state: DiagnosisState) -> bool:
    return state.reference is None


def reference_ran(state: DiagnosisState) -> bool:
    return state.reference in state.first_runs


def never_had_reference(state: DiagnosisState) -> bool:
    return state.reference is None and not state.reference_dropped


def reference_dropped(state: DiagnosisState) -> bool:
    return state.reference_dropped


def crash_can_be_proved(state: DiagnosisState) -> bool:
    return reference_ran(state) or (state.reference_dropped and not state.subject.only_step)


def whole_run_audited(state: DiagnosisState) -> bool:
    return subject_audited(state) and not state.subject.only_step


def no_race(state: DiagnosisState) -> bool:
    """The NaN of a race is gone in any run that follows it."""
    return not any(isinstance(reason, StreamRace) for reason in state.reasons)


def has_reason(state: DiagnosisState) -> bool:
    return bool(state.reasons)


def subject_audited(state: DiagnosisState) -> bool:
    return state.subject in state.audits


def reference_audited(state: DiagnosisState) -> bool:
    return state.reference in state.audits


def no_wrong_twin(state: DiagnosisState) -> bool:
    """Nothing can replace it, so no experiment would remove the difference. Other kernels are accused later."""
    return not state.has("kernel")


def no_crash_or_miscompile(state: DiagnosisState) -> bool:
    """Either one spoils the runs that later checks would look at. So does a collective, which nothing can replace."""
    return not state.has("crash", "compiler") and not any(isinstance(each, WrongCollective) for each in state.reasons)


def no_suspect(state: DiagnosisState) -> bool:
    return not state.suspects


def no_run_missing(state: DiagnosisState) -> bool:
    return not any(isinstance(reason, RunMissing) for reason in state.reasons)


def no_failure_or_explained(state: DiagnosisState) -> bool:
    return not state.failed or state.explained_alone


def no_failure(state: DiagnosisState) -> bool:
    return not state.failed


def comparable(state: DiagnosisState) -> bool:
    """Both setups ran and had the audits that they need. Instruments that break both would break experiments too."""
    if len(state.audits) + state.reference_spared < 2 or state.failed or not no_crash_or_miscompile(state):
        return False
    return bool(state.suspects) or any(audit.is_whole or audit.main.cut_off for audit in state.audits.values())


def nothing_found(state: DiagnosisState) -> bool:
    return not (state.reasons or state.suspects)


@dataclass(frozen=True)
class Check:
    run: Callable[[DiagnosisState], None]
    needs: tuple[Need, ...] = ()


CHECKS = (
    Check(servers.repeat_requests),
    Check(first_runs.run_subject),
    Check(unseen.find_other_processes, (subject_ran,)),
    Check(watch.find_bad_step, (work_is_seen,)),
    Check(alone.skip_slow_reference, (work_is_seen, has_reference)),
    Check(compiler.spare_the_cpu, (work_is_seen, has_reference)),
    Check(first_runs.run_reference, (work_is_seen, has_reference)),
    Check(alone.drop_unusable_reference, (reference_ran,)),
    Check(crashes.find_crash, (crash_can_be_proved,)),
    Check(audits.run_audits, (work_is_seen,)),
    Check(news.tell_suspects),
    Check(ranks.accuse_collectives),
    Check(kernels.replace_suspects_alone, (no_reference, subject_audited)),
    Check(streams.examine_streams, (whole_run_audited, no_crash_or_miscompile)),
    Check(graphs.examine_graphs, (whole_run_audited, no_crash_or_miscompile, no_race)),
    Check(compiler.examine_compiler, (no_crash_or_miscompile,)),
    Check(nonfinite.follow_bad_values, (no_crash_or_miscompile, no_suspect, no_race)),
    Check(failures.examine_failures, (work_is_seen, no_crash_or_miscompile, no_run_missing)),
    Check(audits.require_whole_audits, (no_crash_or_miscompile, no_failure_or_explained)),
    Check(unseen.find_caught_error, (comparable, reference_audited)),
    Check(compiler.set_compiling_aside, (comparable,)),
    Check(unseen.count_outputs_if_they_differ, (comparable, reference_audited)),
    Check(twins.examine_twins, (comparable, no_run_missing)),
    Check(repeats.examine_repeats, (comparable, no_wrong_twin)),
    Check(results.examine_results, (comparable, no_run_missing, no_wrong_twin)),
    Check(twins.examine_twins_in_float32, (comparable, no_run_missing)),
    Check(nonfinite.conclude_bad_values, (no_failure,)),
    Check(repeats.examine_seeds, (never_had_reference, subject_audited, nothing_found)),
    Check(alone.conclude_alone, (reference_dropped, subject_audited, nothing_found)),
)


def _last_checks(manifest: Manifest) -> tuple[Check, ...]:
    """These build on the cause that the others found, if any."""
    return (
        Check(kernels.accuse_kernels),
        Check(news.tell_proved_defect),
        Check(pasting.find_workaround, (subject_ran, has_reason)),
        Check(bad_runs.find_symptom, (work_is_seen,)),
        Check(lambda state: cures.search_for_cure(state, manifest.command), (work_is_seen,)),
    )


def diagnosis_of_unserved(manifest: Manifest, basis: Basis) -> Diagnosis | None:
    """No run of a server can show more than that it was asked for nothing."""
    why = manifest.command.server and manifest.command.server.unserved
    return Diagnosis([NothingServed(why=why)], basis if manifest.environment.gpus else "cpu-only") if why else None


def diagnose_gpu_against_cpu(gpu: Setup, cpu: Setup, manifest: Manifest, basis: Basis) -> Diagnosis:
    """With no GPU run, or one that leaves the GPU alone, the CPU is the subject and there is no reference."""
    if unserved := diagnosis_of_unserved(manifest, basis):
        return unserved
    first = gpu.run() if gpu.store.has_device("gpu") else None
    # A run that fails may have failed in starting the GPU, and another program may be what uses it.
    if first and (first.run.used_gpu or not first.finished or first.run.python_programs):
        return diagnose(DiagnosisState(gpu, cpu), manifest, basis)
    return diagnose(DiagnosisState(cpu, None, gpu_unused=first is not None), manifest, "cpu-only")


def diagnose(state: DiagnosisState, manifest: Manifest, basis: Basis) -> Diagnosis:
    """`state` is new, with only its setups. `basis` says where the subject's runs come from."""
    _run_checks(state, CHECKS)
    state = _again_without_the_screen(state)
    _run_checks(state, _last_checks(manifest))
    reasons = ranked(state.reasons)
    printed = [run.run.output for run in state.first_runs.values()]
    return Diagnosis(
        reasons,
        "gpu-only" if state.reference_dropped else basis,
        details=state.details,
        caveats=list(caveats_of(state, manifest, has_defect=reasons[0].cause in DEFECTS)),
        compared=list(state.compared.values()),
        coverage=coverage_of(state),
        printed=(printed[1], printed[0]) if len(printed) == 2 else ("", ""),
        environment=state.subject.environment,
        recorded_gpu=basis == "recorded",
        symptom=state.symptom,
        workaround=state.workaround,
        cured_run=state.cured_run.run.experiment if state.cured_run else None,
    )


def ranked(reasons: list[Reason]) -> list[Reason]:
    only_claimed = any(isinstance(each, ClaimedKernel) for each in reasons) and not any(
        each.cause in DEFECTS and each.confirmed for each in reasons
    )
    return sorted([*([UncheckedClaim()] if only_claimed else []), *reasons], key=lambda reason: reason.rank)


def _run_checks(state: DiagnosisState, checks: tuple[Check, ...]) -> None:
    """A run that is missing ends only the check that asked for it."""
    for check in checks:
        try:
            if all(need(state) for need in check.needs):
                check.run(state)
        except NotRunError as error:
            if no_run_missing(state):
                state.add(RunMissing(experiment=error.experiment, out_of_time=isinstance(error, OutOfTimeError)))


def _again_without_the_screen(state: DiagnosisState) -> DiagnosisState:
    """A fault that the GPU's float64 kernel shares passes the screen, but no experiment removes its difference."""
    unexplained = any(isinstance(reason, Unexplained) for reason in state.reasons)
    if not (unexplained and comparable(state) and no_suspect(state) and state.audits[state.subject].screened_calls):
        return state
    subject = replace(state.subject, full_audit=True, settings=state.subject.settings - {EAGER})
    reference = replace(state.pair.reference, settings=state.pair.reference.settings - {EAGER})
    again = DiagnosisState(subject, reference, compared=state.compared)
    _run_checks(again, CHECKS)
    again.caveats = state.caveats if no_run_missing(again) else again.caveats
    return again if again.suspects or no_run_missing(again) else state
