"""Find the stage that gets a graph wrong, the fewest steps that show it, and a setting that cures it."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Sequence

from .backends import STAGES, Backend
from .judging import Judgement, Ruling, judge
from .steps import Step, Steps
from .trials import Trial, draws_undone

# The search for the steps ends after this long, or after as long as this many compiles of the whole graph took.
_LEAST_SECONDS, _WHOLE_COMPILES = 60, 6
_MOST_STEPS_TO_DROP_SINGLY = 12


@dataclass(frozen=True)
class Culprit:
    """`trial` holds just `steps`, and is wrong under `backend`. `is_smallest` if the search had time to end."""

    steps: list[Step]
    trial: Trial
    judgement: Judgement
    backend: Backend
    stage: str = ""
    setting: str | None = None
    is_smallest: bool = False


def narrow(trial: Trial, backend: Backend) -> Culprit | None:
    """None if the graph is right when it is compiled again."""
    steps, started = Steps(trial), time.monotonic()
    backend = backend.without_gpu_graphs()
    static = _wrong(steps, steps.all, replace(backend, dynamic=False))
    culprit = static or (_wrong(steps, steps.all, backend) if backend.dynamic else None)
    if culprit is None:
        return None
    seconds = max(_LEAST_SECONDS, _WHOLE_COMPILES * (time.monotonic() - started))
    # An early stage compiles much faster than Inductor does.
    earlier = (_wrong(steps, steps.all, each) for each in culprit.backend.earlier_stages())
    culprit = next(filter(None, earlier), culprit)
    culprit = _fewest_steps(steps, culprit, time.monotonic() + seconds)
    stage = STAGES.get(culprit.backend.name, "backend") if isinstance(culprit.backend.backend, str) else "backend"
    return replace(culprit, stage=stage, setting=_cure(culprit, time.monotonic() + seconds))


def _fewest_steps(steps: Steps, culprit: Culprit, deadline: float) -> Culprit:
    """Steps are dropped from the two ends, so those that are fused stay together and no value between them is shown."""
    tried: set[tuple[Step, ...]] = set()

    def shrinks_to(kept: list[Step]) -> bool:
        nonlocal culprit
        if not kept or tuple(kept) in tried or time.monotonic() > deadline:
            return False
        tried.add(tuple(kept))
        smaller = _wrong(steps, kept, culprit.backend)
        culprit = smaller or culprit
        return smaller is not None

    drop = len(culprit.steps) // 2
    while drop:
        shrunk = shrinks_to(culprit.steps[:-drop]) or shrinks_to(culprit.steps[drop:])
        drop = min(drop, len(culprit.steps) // 2) if shrunk else drop // 2
    if len(culprit.steps) <= _MOST_STEPS_TO_DROP_SINGLY:
        for step in culprit.steps[1:-1]:
            shrinks_to([each for each in culprit.steps if each is not step])
    return replace(culprit, is_smallest=time.monotonic() <= deadline)


def _cure(culprit: Culprit, deadline: float) -> str | None:
    """All settings are tried at once, and then the half of them that cures."""

    def cures(names: Sequence[str]) -> bool:
        if not names or time.monotonic() > deadline:
            return False
        judgement = _judged(culprit.trial, culprit.backend.with_settings(names))
        return judgement is not None and judgement.ruling is Ruling.RIGHT

    names = culprit.backend.settings_to_try()
    is_proved = cures(names)
    if not is_proved:
        return None
    while len(names) > 1:
        first, second = names[: len(names) // 2], names[len(names) // 2 :]
        is_proved = cures(first)
        names = first if is_proved else second
    return names[0] if is_proved or cures(names) else None


def _wrong(steps: Steps, kept: list[Step], backend: Backend) -> Culprit | None:
    try:
        trial = steps.trial_of(kept)
    except Exception:  # not every part of a graph can stand alone
        return None
    judgement = _judged(trial, backend)
    return Culprit(kept, trial, judgement, backend) if judgement and judgement.ruling is Ruling.WRONG else None


def _judged(trial: Trial, backend: Backend) -> Judgement | None:
    try:
        with draws_undone():
            return judge(trial, trial.run(backend.compile(trial.graph)))
    except Exception:  # a compile that fails says nothing about this fault
        return None
