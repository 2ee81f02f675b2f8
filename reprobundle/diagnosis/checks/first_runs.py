"""Run the script as written in each setup."""

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.reasons.caveats import Note
from reprobundle.diagnosis.runs.endings import Failure, non_numeric_failure
from reprobundle.diagnosis.runs.setup import Setup
from reprobundle.diagnosis.state import DiagnosisState

_CLAIM_GPU = Change("claim_gpu")


def run_subject(state: DiagnosisState) -> None:
    state.first_runs[state.subject] = _first_run(state, state.subject)


def run_reference(state: DiagnosisState) -> None:
    reference, subject = state.pair
    reference.expect()
    if state.first_runs[subject].finished:
        subject.expect(instrument="audit")
        reference.expect(instrument="audit")
    state.first_runs[reference] = _first_run(state, reference)
    state.compare(*state.plain_runs())


def _first_run(state: DiagnosisState, setup: Setup) -> Recording:
    """A script that stops when it finds no GPU is told that there is one, and runs on the CPU all the same."""
    run = setup.run()
    gave_up = run.run.ending.kind in ("finished", "exit", "exception") and not (run.results or run.run.python_programs)
    if setup.device != "cpu" or not gave_up or non_numeric_failure(run) is Failure.OUT_OF_MEMORY:
        return run
    claimed = setup.run(_CLAIM_GPU)
    if not (claimed.results or claimed.finished > run.finished):
        return run
    setup.cancel_audit()
    setup.settings.add(_CLAIM_GPU)
    state.caveats.append(Note.GPU_CLAIMED)
    return claimed
