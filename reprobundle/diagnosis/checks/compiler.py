"""Whether torch.compile changes a script's results by more than rounding can."""

import math
from collections.abc import Iterator
from dataclasses import replace

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.comparing.results import Comparison, Difference, compare
from reprobundle.diagnosis.reasons.base import Reason
from reprobundle.diagnosis.reasons.caveats import Note
from reprobundle.diagnosis.reasons.compiler import WrongCompiler
from reprobundle.diagnosis.reasons.differences import CompiledDraws, CompiledRounding
from reprobundle.diagnosis.runs.audit import Audit
from reprobundle.diagnosis.runs.endings import non_numeric_failure
from reprobundle.diagnosis.runs.setup import EAGER, Setup
from reprobundle.diagnosis.state import DiagnosisState

# A compiled float is wrong if it is this many times further from eager than random rounding ever takes it.
_NOISE_FACTOR = 30
_JITTERS_FOR_FLOATS = 2
# A near tie flips in about half of the jittered runs, so 8 miss one with a chance of 1 in 256.
_JITTERS_FOR_CHOICES = 8


def examine_compiler(state: DiagnosisState) -> None:
    compiled = [audit for audit in state.audits.values() if audit.plain.run.compiled]
    found = list(filter(None, (_compiled_against_eager(state, audit) for audit in compiled)))
    wrong = [reason for reason in found if reason.cause == "compiler"]
    if wrong:
        state.add(replace(wrong[0], side="both") if len({each.side for each in wrong}) == 2 else wrong[0])
    elif compiled:
        state.caveats.append(Note.COMPILED_NOT_AUDITED)
        state.compiling = found


def set_compiling_aside(state: DiagnosisState) -> None:
    """Where compiling is one innocent cause of the difference, the others are looked for in eager mode."""
    if state.compiling and not compare(*state.plain_runs()).agree:
        for reason in state.compiling:
            state.add(reason)
        for setup in state.setups:
            setup.settings.add(EAGER)


def _compiled_against_eager(state: DiagnosisState, audit: Audit) -> Reason | None:
    setup = audit.setup
    compiled, eager = setup.run(), setup.run(EAGER)
    comparison = state.compare(eager, compiled)
    if comparison.agree or not eager.finished or non_numeric_failure(compiled):
        return None
    place = comparison.differences[0].place
    if compiled.finished and any(draw.device == setup.device for draw in audit.main.observed("random")):
        comparison = state.compare(eager, setup.run(Change("eager_draws")))
        if comparison.agree:
            return CompiledDraws(place=place)
    wrong = _beyond_rounding(setup, eager, comparison)
    if wrong is None:
        return CompiledRounding(place=place)
    return WrongCompiler(side=setup.device, place=wrong.place, setup=setup, difference=wrong)


def _beyond_rounding(setup: Setup, eager: Recording, comparison: Comparison) -> Difference | None:
    def jittered(runs: int) -> Iterator[Comparison]:
        return (compare(eager, setup.run(Change("jitter", str(seed + 1)))) for seed in range(runs))

    shaken = list(jittered(_JITTERS_FOR_FLOATS))
    for difference in comparison.differences:
        if not math.isfinite(difference.gap):
            # Once rounding flips a choice, everything after it may be anything.
            flips = any(not math.isfinite(each.gap) for each in jittered(_JITTERS_FOR_CHOICES))
            return None if flips else difference
        assert difference.key is not None
        noise = max(difference.tolerance, *(each.gaps.get(difference.key, math.inf) for each in shaken))
        if difference.gap > _NOISE_FACTOR * noise:
            return difference
    return None
