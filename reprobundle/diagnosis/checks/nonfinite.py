"""Explain the NaN and infinity that reach a run's results."""

import numpy as np

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.runs import Change, NonFinite
from reprobundle.bundle.values import Result
from reprobundle.diagnosis.reasons.base import Reason
from reprobundle.diagnosis.reasons.differences import BadValue, Hazard, MakesNonFinite, NeedsFloat32, ProvedHazard
from reprobundle.diagnosis.reasons.obstacles import UnprovedNonFinite, UntracedNonFinite
from reprobundle.diagnosis.runs.audit import Audit
from reprobundle.diagnosis.runs.setup import Setup
from reprobundle.diagnosis.runs.store import NotRunError, OutOfTimeError
from reprobundle.diagnosis.state import BadValueFinding, DiagnosisState

# What a script raises when its own test finds NaN.
_ERRORS_OF_A_TEST = ("AssertionError", "FloatingPointError", "RuntimeError", "ValueError")


def follow_bad_values(state: DiagnosisState) -> None:
    for setup, audit in state.audits.items():
        if finding := _finding_in(audit):
            state.bad_values[setup] = finding
        elif any(map(_holds_non_finite, audit.plain.results)):
            state.harmless_values.add(setup)


def conclude_bad_values(state: DiagnosisState) -> None:
    """NaN in one setup alone is a difference like any other, and then what explains that difference leads."""
    if not state.bad_values:
        return
    first = next(iter(state.bad_values.values()))
    overflows = first.reason.cause == "precision"
    in_both = len(state.bad_values) == 2 and first.traced
    if any(
        isinstance(each, ProvedHazard)
        and each.hazard is Hazard.STATISTIC_OVERFLOWS
        and each.operator == first.reason.operator
        for each in state.reasons
    ):
        return  # the value comes from one kernel's method, and that is proved already
    if overflows or in_both or state.reference is None or state.has("match"):
        # An overflow says more than that 16 bits hold few digits.
        replaced = ("match", "precision") if overflows else ("match",)
        state.reasons[:] = [first.reason, *(each for each in state.reasons if each.cause not in replaced)]
    elif first.traced:
        state.details.append(first.traced)


def _finding_in(audit: Audit) -> BadValueFinding | None:
    setup, plain = audit.setup, audit.plain
    shown = next(filter(_holds_non_finite, plain.results), None)
    if shown is None and not audit.main.observed("nan"):
        return None
    try:
        followed = setup.run(instrument="nonfinite")
    except OutOfTimeError:
        raise
    except NotRunError:
        return _untraced(setup, shown, was_followed=False)
    found = _bad_values(followed)
    if not found:
        return None if followed.run.nonfinite else _untraced(setup, shown, was_followed=True)
    bad = BadValue(setup, found[0])
    ends_run = not plain.finished and (bool(setup.only_step) or _ends_on(found, followed))
    return BadValueFinding(_explain(audit, bad), bad, ends_run=ends_run)


def _explain(audit: Audit, bad: BadValue) -> Reason:
    found = bad.found
    if audit.unaudited or found.source == "unseen":
        return UnprovedNonFinite(place=found.place, bad=bad, unaudited=audit.unaudited)
    # No type is too narrow for an infinity. If float32 gives no NaN from one, that is only because another kernel runs.
    if not audit.uses_sixteen_bits or found.source != "computed" or found.took_infinity:
        return MakesNonFinite(call=found.call, place=found.place, bad=bad, tried_float32=False)
    # In float32 a long run may go wrong at another step, which only a watch would find.
    wider = audit.setup.run(Change("float32"), instrument="watch" if audit.setup.only_step else "nonfinite")
    if wider.run.first_bad_step:
        return MakesNonFinite(call=found.call, place=found.place, bad=bad, tried_float32=True)
    if still := next(iter(_bad_values(wider)), None):
        return MakesNonFinite(call=still.call, place=still.place, bad=BadValue(audit.setup, still), tried_float32=True)
    if not wider.finished:
        return UnprovedNonFinite(call=found.call, bad=bad, float32_unfinished=True, unaudited=[])
    return NeedsFloat32(call=found.call, bad=bad)


def _holds_non_finite(result: Result) -> bool:
    return result.values.dtype.kind == "f" and not np.isfinite(result.values).all()


def _untraced(setup: Setup, shown: Result | None, was_followed: bool) -> BadValueFinding | None:
    if shown is None:
        return None
    has_nan = np.isnan(shown.values).any()
    return BadValueFinding(
        UntracedNonFinite(
            place=shown.site.place, setup=setup, value="nan" if has_nan else "inf", was_followed=was_followed
        )
    )


def _bad_values(followed: Recording) -> list[NonFinite]:
    """An error that the script caught and got over is no symptom."""
    return [each for each in followed.run.nonfinite if not (each.harmless or (each.raised and followed.finished))]


def _ends_on(found: list[NonFinite], followed: Recording) -> bool:
    """Whether the failing call took the bad value, or the script tested that value just before it gave up."""
    last = followed.results[-1].site.place if followed.results else None
    ending = followed.run.ending
    gives_up = ending.kind == "exit" or ending.error in _ERRORS_OF_A_TEST
    return any(each.raised or (gives_up and each.place in (last, ending.place)) for each in found)
