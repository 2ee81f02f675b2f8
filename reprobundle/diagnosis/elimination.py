"""Make every change until the difference is gone, then leave each out in turn to see which ones matter."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.base import Side
from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.candidates import BOTH, Candidate
from reprobundle.diagnosis.compare import Comparison, Difference
from reprobundle.diagnosis.lab import Lab
from reprobundle.diagnosis.repeats import NO_REPEATABLE_KERNEL, REFUSAL

EXACT_ROUNDING = Change("exact_rounding")
# Exact rounding keeps the script's own numbers. Float64 is for runs whose devices call different operators.
ROUNDING_CHANGES = (EXACT_ROUNDING, Change("float64"))
# A change matters if the gap is this many times wider without it.
_CLEAR_FACTOR = 4
_CLEAR_FACTOR_IN_SIZE = 30
_REMOVED_WITH_ROUNDING = ("precision", "nondeterminism")


@dataclass(frozen=True)
class Explanation:
    made: list[Candidate]  # the changes in the `remainder` trial
    without: dict[Candidate, Comparison]  # those that matter, and what is left when each is left out
    remainder: Comparison  # what all of them leave
    rounding: Change | None  # what removes that remainder, if there is one

    @property
    def complete(self) -> bool:
        return self.remainder.agree or self.rounding is not None


def trial(lab: Lab, candidates: Iterable[Candidate], rounding: Change | None = None) -> Comparison:
    cpu, gpu = runs_with(lab, list(candidates), rounding)
    comparison = lab.compare(cpu, gpu)
    if comparison.agree and not (cpu.finished and comparison.compared + _has_symptom(lab)):
        # Breaking both runs alike, or silencing them, removes nothing.
        return Comparison(comparison.compared, [Difference(None, None, ("no result", "no result"))], {}, False)
    return comparison


def runs_with(lab: Lab, chosen: list[Candidate], rounding: Change | None) -> tuple[Recording, Recording]:
    _expect(lab, chosen, rounding)
    return lab.run("cpu", _changes_on("cpu", chosen, rounding)), lab.run("gpu", _changes_on("gpu", chosen, rounding))


def _changes_on(side: Side, chosen: list[Candidate], rounding: Change | None) -> list[Change]:
    return [*(each.change for each in chosen if side in each.sides), *([rounding] if rounding else [])]


def _expect(lab: Lab, chosen: list[Candidate], rounding: Change | None = None) -> None:
    for side in BOTH:
        lab.expect(side, _changes_on(side, chosen, rounding))


def _expect_each_left_out(lab: Lab, candidates: list[Candidate]) -> None:
    for left_out in (None, *reversed(candidates)):
        _expect(lab, [each for each in candidates if each is not left_out])


def _has_symptom(lab: Lab) -> bool:
    """Whether one plain run fails, so that finishing is itself a result."""
    return not (lab.run("cpu").finished and lab.run("gpu").finished)


def explain(lab: Lab, candidates: list[Candidate], try_rounding: bool) -> Explanation:
    _expect_each_left_out(lab, candidates)  # now, since `_workable` may wait for a run and seldom changes one
    made = [_workable(lab, each) for each in candidates]
    _expect_each_left_out(lab, made)
    remainder = trial(lab, made)
    if remainder.agree:
        return _minimal(lab, made, remainder)
    rounding = next((change for change in ROUNDING_CHANGES if try_rounding and trial(lab, made, change).agree), None)
    without = {}
    for candidate in made:
        rest = [each for each in made if each is not candidate]
        left = trial(lab, rest)
        if left.agree:  # float32 holds results to a tighter tolerance than the script's own dtype does
            return _minimal(lab, rest, left)
        if _clearly_matters(candidate, left, remainder):
            without[candidate] = left
        elif rounding and candidate.cause not in _REMOVED_WITH_ROUNDING:
            # The remainder may hide its share, so look again with that out of the way.
            left = trial(lab, rest, rounding)
            if not left.agree:
                without[candidate] = left
    return Explanation(made, without, remainder, rounding)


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


def _workable(lab: Lab, candidate: Candidate) -> Candidate:
    """Deterministic mode refuses an operator that has no repeatable kernel. Its float64 result stands in for one."""
    if candidate.cause != "nondeterminism":
        return candidate
    if not REFUSAL.search(lab.run("gpu", [candidate.change]).run.ending.message):
        return candidate
    return replace(
        candidate, change=Change("replace", candidate.seen.operator), sides=BOTH, advice=NO_REPEATABLE_KERNEL
    )


def _minimal(lab: Lab, made: list[Candidate], remainder: Comparison) -> Explanation:
    """Drop from the lowest rank up, so that of two changes that each suffice the more serious stays."""
    without = {}
    for candidate in reversed(made.copy()):
        rest = [each for each in made if each is not candidate]
        left = trial(lab, rest)
        if left.agree:
            made, remainder = rest, left
        else:
            without[candidate] = left
    return Explanation(made, without, remainder, None)
