"""Make every change until the difference is gone, then leave each out in turn to see which ones matter."""

import math
from dataclasses import dataclass, replace

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.checks.candidates import Candidate
from reprobundle.diagnosis.checks.pasting import expect_pasted_form
from reprobundle.diagnosis.comparing.results import Comparison, Difference
from reprobundle.diagnosis.reasons.differences import Hazard
from reprobundle.diagnosis.runs.endings import kernel_refused_by_deterministic_mode
from reprobundle.diagnosis.runs.setup import Setup
from reprobundle.diagnosis.state import DiagnosisState

EXACT_ROUNDING = Change("exact_rounding")
# Exact rounding keeps the script's own numbers. Float64 is for setups that call different operators.
_ROUNDING_CHANGES = (EXACT_ROUNDING, Change("float64"))
# A change matters if, without it, the setups are this many times further apart.
_CLEAR_FACTOR = 4
# The same for the distance in one result, which moves more by chance than the largest relative gap does.
_CLEAR_FACTOR_IN_SIZE = 30
_REMOVED_WITH_ROUNDING = ("precision", "nondeterminism")


@dataclass(frozen=True)
class Explanation:
    made: list[Candidate]  # the changes behind `remainder`
    without: dict[Candidate, Comparison]  # those that matter, and what is left when each is left out
    remainder: Comparison  # what all of them leave
    rounding: Change | None  # what removes that remainder, if there is one

    @property
    def complete(self) -> bool:
        return self.remainder.agree or self.rounding is not None


def explain(state: DiagnosisState, candidates: list[Candidate], try_rounding: bool) -> Explanation:
    expect_each_left_out(state, candidates)  # now, since `_workable` may wait for a run and seldom changes one
    made = [_workable(state, each) for each in candidates]
    expect_each_left_out(state, made)
    remainder = _compare_with(state, made)
    if remainder.agree:
        return _minimal(state, made, remainder)
    tried = _ROUNDING_CHANGES if try_rounding else ()
    rounding = next((change for change in tried if _compare_with(state, made, change).agree), None)
    without = {}
    for candidate in made:
        rest = [each for each in made if each is not candidate]
        left = _compare_with(state, rest)
        if left.agree:  # float32 holds results to a tighter tolerance than the script's own dtype does
            return _minimal(state, rest, left)
        if _clearly_matters(candidate, left, remainder):
            without[candidate] = left
        elif rounding and candidate.cause not in _REMOVED_WITH_ROUNDING:
            # The remainder may hide its share, so look again with that out of the way.
            left = _compare_with(state, rest, rounding)
            if not left.agree:
                without[candidate] = left
    return Explanation(made, without, remainder, rounding)


def runs_with(state: DiagnosisState, chosen: list[Candidate], rounding: Change | None) -> tuple[Recording, Recording]:
    _expect(state, chosen, rounding)
    reference, subject = (setup.run(*_changes_in(setup, chosen, rounding)) for setup in state.pair)
    return reference, subject


def _compare_with(state: DiagnosisState, chosen: list[Candidate], rounding: Change | None = None) -> Comparison:
    reference, subject = runs_with(state, chosen, rounding)
    comparison = state.compare(reference, subject)
    # If one plain run fails, finishing is itself a result. So are outputs, once they count.
    has_result = comparison.compared or state.outputs or not all(run.finished for run in state.plain_runs())
    if comparison.agree and not (reference.finished and has_result):
        # Breaking both runs alike, or silencing them, removes nothing.
        return Comparison(comparison.compared, [Difference("no_result")], {}, False)
    return comparison


def _changes_in(setup: Setup, chosen: list[Candidate], rounding: Change | None) -> list[Change]:
    return [*(each.change for each in chosen if setup in each.setups), *filter(None, [rounding])]


def _expect(state: DiagnosisState, chosen: list[Candidate], rounding: Change | None = None) -> None:
    for setup in state.pair:
        setup.expect(*_changes_in(setup, chosen, rounding))


def expect_each_left_out(state: DiagnosisState, candidates: list[Candidate]) -> None:
    for left_out in (None, *reversed(candidates)):
        _expect(state, [each for each in candidates if each is not left_out])
    if len(candidates) == 1:
        expect_pasted_form(state, candidates[0].change)


def _clearly_matters(candidate: Candidate, left: Comparison, remainder: Comparison) -> bool:
    # A script that prints an error, such as (a - b).abs().max(), has a relative gap near 1 however small that gets.
    first = left.differences[0]
    still = next((each.distance for each in remainder.differences if each.key == first.key), math.inf)
    if first.distance > _CLEAR_FACTOR_IN_SIZE * still:
        return True
    if candidate.cause != "precision":
        return left.gap > _CLEAR_FACTOR * remainder.gap
    if left.endings_differ and not remainder.endings_differ:
        return True
    # Training soon magnifies any rounding to the same size, so a precision's share shows in the early results.
    return any(
        each.gap > _CLEAR_FACTOR * remainder.gaps.get(each.key, math.inf) for each in left.differences if each.key
    )


def _workable(state: DiagnosisState, candidate: Candidate) -> Candidate:
    """Deterministic mode refuses an operator that has no repeatable kernel. Its float64 result stands in for one."""
    if candidate.hazard is not Hazard.VARIES:
        return candidate
    if not any(
        kernel_refused_by_deterministic_mode(each.run(candidate.change).run.ending) for each in candidate.setups
    ):
        return candidate
    change = Change("replace", candidate.call.operator)
    return replace(candidate, hazard=Hazard.VARIES_WITHOUT_REMEDY, change=change, setups=tuple(state.pair))


def _minimal(state: DiagnosisState, made: list[Candidate], remainder: Comparison) -> Explanation:
    """Drop from the lowest rank up, so that of two changes that each suffice the more serious stays."""
    without = {}
    for candidate in reversed(made.copy()):
        rest = [each for each in made if each is not candidate]
        left = _compare_with(state, rest)
        if left.agree:
            made, remainder = rest, left
        else:
            without[candidate] = left
    return Explanation(made, without, remainder, None)
