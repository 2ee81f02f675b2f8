"""Reach a verdict from the GPU's runs alone, where the reference cannot run the script."""

from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.checks.repeats import examine_seeds, look_for_spread
from reprobundle.diagnosis.comparing.results import Comparison, compare, with_dtypes_of
from reprobundle.diagnosis.reasons.caveats import Note, ReferenceSkipped, ReferenceUnusable
from reprobundle.diagnosis.reasons.differences import SoundAlone, UnsetMemory
from reprobundle.diagnosis.reasons.obstacles import Doubt, NothingCompared, UnauditedAlone, Unexplained
from reprobundle.diagnosis.runs.endings import Failure, non_numeric_failure
from reprobundle.diagnosis.runs.setup import EAGER, Pair
from reprobundle.diagnosis.state import DiagnosisState
from reprobundle.jobs.capacity import is_too_large_for_a_cpu

FLOAT32 = Change("float32")
_LIMITS_OF_A_DEVICE = (Failure.CUT_OFF, Failure.OUT_OF_MEMORY, Failure.NEEDS_GPU, Failure.NOT_IMPLEMENTED)


def skip_slow_reference(state: DiagnosisState) -> None:
    reference, first = state.pair.reference, state.first_runs[state.subject]
    wanted = reference.device != "cpu" or reference.at_any_size or reference.has_run()
    if is_too_large_for_a_cpu(first.run) and not wanted:
        state.drop_reference(ReferenceSkipped(reference, first.run.gpu_bytes))
        if first.finished:
            state.subject.expect(instrument="audit")
            state.subject.expect(FLOAT32)


def drop_unusable_reference(state: DiagnosisState) -> None:
    reference = state.pair.reference
    run = state.first_runs[reference]
    is_stuck = run.run.ending.kind == "deadlock"  # gloo blocks in calls that NCCL only queues
    if state.first_runs[state.subject].finished and (non_numeric_failure(run) in _LIMITS_OF_A_DEVICE or is_stuck):
        state.drop_reference(ReferenceUnusable(reference, run.run.ending))


def conclude_alone(state: DiagnosisState) -> None:
    """With nothing to compare with, exit 0 needs every kernel audited, and results that repeat."""
    subject, audit = state.subject, state.audits[state.subject]
    foreign = audit.main.run.audit.foreign if audit.main.run.audit else None
    if state.unaudited or foreign != []:
        state.add(UnauditedAlone(unaudited=state.unaudited, foreign=foreign))
    elif not audit.plain.results:
        state.add(NothingCompared())
    if state.reasons:
        return
    _examine_steadiness(state)
    if not state.reasons and audit.draws_unseeded:
        examine_seeds(state)
    if not state.reasons:
        wider = _against_float32(state)
        state.add(
            SoundAlone(
                cause="precision" if wider and not wider.agree else "match", setup=subject, against_float32=wider
            )
        )


def _examine_steadiness(state: DiagnosisState) -> None:
    subject, audit = state.subject, state.audits[state.subject]
    eager = subject.run(EAGER) if audit.plain.run.compiled else audit.plain
    repeated, doubt = state.compare(eager, audit.main), Doubt.HIDDEN_BY_INSTRUMENTS
    if not repeated.agree or audit.main.observed("varies"):
        look_for_spread(state)
    if state.spread:
        repeated, doubt = state.spread, Doubt.SUBJECT_VARIES
    if not (repeated.agree or state.has("nondeterminism")):
        first, itself = repeated.differences[0], Pair(subject, subject)
        state.add(Unexplained(place=first.place, doubt=doubt, pair=itself, difference=first, ending=eager.run.ending))
    for call in audit.main.observed("uninitialised")[:1]:
        if not (state.reasons or state.compare(eager, subject.run(Change("zero_empty"))).agree):
            state.add(UnsetMemory(call=call))


def _against_float32(state: DiagnosisState) -> Comparison | None:
    """None if the script has no 16-bit type, or cannot run without it."""
    audit = state.audits[state.subject]
    if not audit.uses_sixteen_bits:
        return None
    wider = state.subject.run(FLOAT32)
    if not wider.finished:
        state.caveats.append(Note.FLOAT32_UNFINISHED)
        return None
    return state.record(wider, audit.plain, compare(with_dtypes_of(audit.plain, wider), audit.plain))
