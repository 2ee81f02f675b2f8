"""Audit each setup's operators."""

import contextlib

from reprobundle.bundle.contents import Recording
from reprobundle.diagnosis.checks.candidates import candidates_in
from reprobundle.diagnosis.checks.elimination import expect_each_left_out
from reprobundle.diagnosis.checks.twins import expect_twins, may_have_wrong_twin
from reprobundle.diagnosis.comparing.outputs import Outputs
from reprobundle.diagnosis.comparing.results import compare
from reprobundle.diagnosis.reasons.defects import Crash
from reprobundle.diagnosis.reasons.obstacles import AuditEndsEarly
from reprobundle.diagnosis.runs.audit import NO_DROPOUT, Audit, is_marginal
from reprobundle.diagnosis.runs.endings import Failure, non_numeric_failure
from reprobundle.diagnosis.runs.setup import Setup
from reprobundle.diagnosis.runs.store import UNSCREENED, NotRunError
from reprobundle.diagnosis.state import DiagnosisState
from reprobundle.diagnosis.symptoms import symptoms_in

# Faults that depend on size can lie in a float64 kernel too, and this few large calls are soon judged in full.
_FEW_SCREENED = 20
# These can explain a difference, and are nothing to look into where there is none.
_LEAVE_NO_QUESTION = {"low_precision", "random", "uninitialised", "unspecified", "varies"}


def run_audits(state: DiagnosisState) -> None:
    crashed = {reason.setup for reason in state.reasons if isinstance(reason, Crash)}
    if state.subject in crashed:
        return
    auditable = {
        setup: plain
        for setup, plain in state.first_runs.items()
        if not (setup in crashed or plain.cut_off)
        and (setup is state.subject or non_numeric_failure(plain) is not Failure.OUT_OF_MEMORY)
    }
    for setup in auditable:
        setup.expect(instrument="audit")
    for setup, plain in auditable.items():
        if setup is state.reference and state.subject in state.audits:
            state.reference_spared = _needs_no_audit(state)
            if state.reference_spared:
                continue
            _expect_experiments(state)
        state.audits[setup] = _audit(setup, plain)
    for setup in state.setups:
        setup.cancel_audit()


def require_whole_audits(state: DiagnosisState) -> None:
    counted = [state.audits[state.subject]] if state.explained_alone else state.audits.values()
    for audit in [each for each in counted if not each.is_whole][:1]:
        ending, failure = audit.main.run.ending, non_numeric_failure(audit.main)
        state.add(AuditEndsEarly(setup=audit.setup, ending=ending, failure=failure, place=ending.place))


def _needs_no_audit(state: DiagnosisState) -> bool:
    """A CPU whose results agree with those of a GPU that is right in every call has nothing to explain."""
    reference, subject = state.pair
    audit, theirs = state.audits[subject], state.first_runs[reference]
    if (reference.device, subject.device) != ("cpu", "gpu") or reference.full_audit or reference.has_run("audit"):
        return False
    observed = {call.kind for run in audit.runs if run.run.audit for call in run.run.audit.observations}
    return (
        all(map(_is_uneventful, (*audit.runs, audit.plain, theirs)))
        and observed <= _LEAVE_NO_QUESTION
        and all(_agree(theirs, ours) for ours in (audit.plain, audit.main))
        and audit.main.run.written == theirs.run.written
    )


def _is_uneventful(recording: Recording) -> bool:
    return recording.finished and not (recording.run.compiled or recording.run.processes or any(symptoms_in(recording)))


def _agree(one: Recording, other: Recording) -> bool:
    results = compare(one, other)
    return bool(results.compared) and Outputs(()).added_to(results, one, other).agree


def _expect_experiments(state: DiagnosisState) -> None:
    """The reference's audit takes longer, and seldom adds a candidate."""
    plain = state.first_runs.values()
    if all(run.finished and not run.run.compiled for run in plain) and not compare(*state.plain_runs()).agree:
        if may_have_wrong_twin(state):
            expect_twins(state)
        else:
            expect_each_left_out(state, candidates_in(state))


def _audit(setup: Setup, plain: Recording) -> Audit:
    audit = Audit(setup, plain, setup.run(instrument="audit"))
    is_clean = audit.main.finished and all(map(is_marginal, audit.main.observed("wrong")))
    if setup.device == "gpu" and 0 < audit.screened_calls <= _FEW_SCREENED and is_clean:
        with contextlib.suppress(NotRunError):
            full = setup.run(UNSCREENED, instrument="audit")
            audit = Audit(setup, plain, full) if full.finished else audit
    if audit.draws_inside_kernels:
        audit.further.append(setup.run(NO_DROPOUT, instrument="audit"))
    return audit
