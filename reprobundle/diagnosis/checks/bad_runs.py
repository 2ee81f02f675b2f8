"""Find a run of the script as written that is visibly bad."""

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.verdict import DEFECTS
from reprobundle.diagnosis.reasons.symptoms import (
    CheckUnusable,
    PassesUserTests,
)
from reprobundle.diagnosis.runs.store import NotRunError
from reprobundle.diagnosis.state import DiagnosisState
from reprobundle.diagnosis.switches.search import AS_WRITTEN
from reprobundle.diagnosis.switches.trials import as_the_user_runs_it, plain_runs, run_again
from reprobundle.diagnosis.symptoms import (
    Symptom,
    check_could_not_run,
    check_lacks_something,
    symptoms_in,
)

# A fault that shows in a third of the runs escapes this many with a chance of under 1%.
_RUNS_TO_MEET_A_FAULT, _FEW_RUNS, _SLOW_SECONDS = 12, 3, 30


def find_symptom(state: DiagnosisState) -> None:
    """Where there is reason to expect one, a script that runs well is repeated."""
    setup, first = as_the_user_runs_it(state.subject), state.first_runs[state.subject]
    audited = state.audits[state.subject].runs if state.subject in state.audits else []
    expected = first.run.user_tests or any(_symptom_in(state, each) for each in audited if each.finished)
    is_settled = state.has(*DEFECTS) and not first.run.user_tests  # a symptom could then add only a workaround
    wanted = _FEW_RUNS if is_settled or first.run.seconds >= _SLOW_SECONDS else _RUNS_TO_MEET_A_FAULT
    runs = plain_runs(setup, AS_WRITTEN)
    while not (unusable := _unusable_check(first, [*runs, *audited])):
        state.symptom = next(filter(None, (_symptom_in(state, each) for each in runs)), None)
        if state.symptom or not (expected and first.finished) or len(runs) >= wanted:
            break
        try:
            runs.append(run_again(setup, AS_WRITTEN))
        except NotRunError:
            break
    if unusable:
        state.symptom = None
        state.reasons.insert(0, unusable)
    elif first.run.user_tests and not state.symptom:
        state.caveats.append(PassesUserTests(len(runs)))


def _symptom_in(state: DiagnosisState, recording: Recording) -> Symptom | None:
    """Following NaN to its origin has shown whether it is only a missing value."""
    shown_harmless = state.subject in state.harmless_values
    shown = (each for each in symptoms_in(recording) if each.request or each.kind != "nonfinite" or not shown_harmless)
    return next(shown, None)


def _unusable_check(first: Recording, runs: list[Recording]) -> CheckUnusable | None:
    for run in runs:
        lacks_on_copy = run.finished and check_lacks_something(run) and not check_lacks_something(first)
        if run.run.user_tests and (check_could_not_run(run) or lacks_on_copy):
            return CheckUnusable(tests=run.run.user_tests, on_copies=run is not first)
    return None
