"""Whether the subject's results change from run to run, and why."""

import itertools
import re

from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.checks.launches import varying_launch
from reprobundle.diagnosis.comparing.results import Comparison, compare
from reprobundle.diagnosis.reasons.differences import Nondeterminism, Unseeded
from reprobundle.diagnosis.reasons.obstacles import Doubt, NoReference, Unexplained
from reprobundle.diagnosis.runs.endings import kernel_refused_by_deterministic_mode
from reprobundle.diagnosis.runs.setup import Pair
from reprobundle.diagnosis.state import DiagnosisState

DETERMINISTIC = Change("deterministic")
_REPEATS = 3
# A fault that comes and goes may skip one audit.
_AUDITS_OF_AN_UNSTEADY_SUBJECT = 3
# A short sample, such as one word, often comes out the same under a second seed.
_OTHER_SEEDS = 4


def examine_repeats(state: DiagnosisState) -> None:
    audit = state.audits[state.subject]
    settled = state.compare(*state.plain_runs()).agree and compare(state.subject.run(), audit.main).agree
    if not settled:
        look_for_spread(state)
    if is_hidden_by_instruments(state) and not state.has("nondeterminism"):
        _audit_again(state)


def look_for_spread(state: DiagnosisState) -> None:
    state.spread = _spread(state)
    state.add((_nondeterminism(state, state.spread) or varying_launch(state, state.spread)) if state.spread else None)
    if state.spread and not state.has("nondeterminism"):
        _audit_again(state)


def _audit_again(state: DiagnosisState) -> None:
    further = state.audits[state.subject].further
    for repeat in range(1, _AUDITS_OF_AN_UNSTEADY_SUBJECT):
        if not state.suspects and (again := state.subject.run(instrument="audit", repeat=repeat)) not in further:
            further.append(again)


def is_hidden_by_instruments(state: DiagnosisState) -> bool:
    audited = (state.audits[setup].main for setup in state.pair)
    return not state.measure(*state.plain_runs()).agree and state.measure(*audited).agree


def examine_seeds(state: DiagnosisState) -> None:
    """With no reference, what is left to find is a script whose results depend on a seed that it does not set."""
    subject, audit = state.subject, state.audits[state.subject]
    draws = audit.main.observed("random")
    for offset in range(1, 1 + (_OTHER_SEEDS if audit.draws_unseeded else 1)):
        reseeded = state.compare(audit.plain, subject.run(seed_offset=offset))
        if reseeded.agree:
            continue
        first = reseeded.differences[0]
        if compare(audit.plain, audit.main).agree or state.compare(audit.plain, subject.run(repeat=1)).agree:
            # Weights are drawn first and often overwritten, so the last kind of draw is the likeliest to matter.
            state.add(Unseeded(call=draws[-1] if draws else None, place=first.place, difference=first))
        else:
            itself, ending = Pair(subject, subject), audit.plain.run.ending
            state.add(Unexplained(place=first.place, doubt=Doubt.ENTROPY, pair=itself, difference=first, ending=ending))
        return
    if not state.reference_dropped:
        state.add(NoReference(gpu_unused=state.gpu_unused))


def _spread(state: DiagnosisState) -> Comparison | None:
    """The comparison of two plain runs of the subject that disagree, if any do."""
    subject, audited = state.subject, state.audits[state.subject].main
    varies, runs = audited.observed("varies"), [subject.run()]
    if compare(runs[0], audited).identical and not varies:
        return None
    for repeat in range(1, _REPEATS + 1 if varies else _REPEATS):
        subject.expect(repeat=repeat)
    for repeat in range(1, _REPEATS + 1):
        runs.append(subject.run(repeat=repeat))
        # The first run had the reporter's own folder, so a copy that differs from it alone proves nothing.
        if len(runs) > 2 and compare(runs[-2], runs[-1]).identical and not varies:
            return None
        copies_vary = any(not compare(*pair).identical for pair in itertools.combinations(runs[1:], 2))
        for pair in itertools.combinations(runs, 2) if copies_vary else ():
            if not compare(*pair).agree:
                return state.compare(*pair)
    return None


def _nondeterminism(state: DiagnosisState, spread: Comparison) -> Nondeterminism | None:
    """The reason, if deterministic mode cures the spread or names the operator."""
    subject, audited = state.subject, state.audits[state.subject].main
    call = next(iter(audited.observed("varies")), None)
    # With no operator seen to vary, ask for a third run: a race can repeat itself by luck.
    others = range(1, 2 if call else 3)
    for repeat in (0, *others):
        subject.expect(DETERMINISTIC, repeat=repeat)
    first = subject.run(DETERMINISTIC)
    refused = kernel_refused_by_deterministic_mode(first.run.ending)
    if refused:
        stem = re.sub(r"_(out|cuda|kernel|gpu).*", "", refused)
        call = next((each for each in audited.observed("varies") if stem in each.operator), call)
    else:
        repeatable = all(state.compare(first, subject.run(DETERMINISTIC, repeat=n)).identical for n in others)
        may_be_stale_memory = not call and (audited.observed("uninitialised") or audited.observed("unsynchronised"))
        if not repeatable or may_be_stale_memory:
            return None
    return Nondeterminism(call=call, place=spread.differences[0].place, setup=subject, spread=spread, refused=refused)
