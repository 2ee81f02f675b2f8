"""Hold a run that replays GPU graphs against runs that do the captured work afresh."""

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.checks.random_rounding import beyond_rounding
from reprobundle.diagnosis.comparing.results import compare
from reprobundle.diagnosis.reasons.graphs import FrozenValue, WrongReplay
from reprobundle.diagnosis.runs.setup import EAGER
from reprobundle.diagnosis.state import DiagnosisState

_CALLS_AFRESH, _PYTHON_AFRESH = Change("no_graphs"), Change("no_graphs", "python")


def examine_graphs(state: DiagnosisState) -> None:
    """The audit already makes the captured calls one by one."""
    subject, audit = state.subject, state.audits[state.subject]
    graphs = audit.main.observed("graphed")
    if not graphs or not audit.main.finished:
        return
    graphed = subject.run(*[EAGER] * audit.plain.run.compiled)
    if state.compare(audit.main, graphed).agree:
        _find_frozen_value(state, graphed)
    elif not any(each.reason == "draws" for each in graphs):  # a graph may draw other numbers
        afresh = subject.run(_CALLS_AFRESH)
        comparison = state.compare(afresh, graphed)
        if comparison.agree or not state.compare(afresh, audit.main).agree or _may_race(state):
            return
        if difference := beyond_rounding(subject, afresh, comparison):
            state.add(WrongReplay(side="gpu", place=graphs[0].place, difference=difference))


def _may_race(state: DiagnosisState) -> bool:
    """Running afresh also slows the launches down, which would hide a copy that nothing waits for."""
    return any(each.reason in ("to_host", None) for each in state.audits[state.subject].main.observed("unsynchronised"))


def _find_frozen_value(state: DiagnosisState, graphed: Recording) -> None:
    subject = state.subject
    afresh = subject.run(_PYTHON_AFRESH, instrument="trace")
    frozen, comparison = afresh.observed("frozen"), compare(afresh, graphed)
    if frozen and afresh.finished and not state.record(afresh, graphed, comparison).agree:
        state.add(FrozenValue(call=frozen[0], difference=comparison.differences[0]))
