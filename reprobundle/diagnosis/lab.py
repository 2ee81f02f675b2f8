"""The runs that a diagnosis can draw on, and the comparisons that it has made."""

import math
from collections.abc import Callable, Iterable

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.base import Side
from reprobundle.bundle.model.runs import Change, Experiment, Instrument
from reprobundle.bundle.model.verdict import Trial
from reprobundle.diagnosis.compare import Comparison, compare, in_words
from reprobundle.reports.experiments import describe_experiment


class NotRunError(Exception):
    """The experiment was not recorded, and cannot run here."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(describe_experiment(experiment))


class Lab:
    """Answers from `known` first. Other experiments go to `execute`, if their side is among `sides`."""

    def __init__(
        self,
        known: Iterable[Recording],
        execute: Callable[[Experiment], Recording] | None = None,
        sides: tuple[Side, ...] = (),
    ) -> None:
        self._known = {recording.run.experiment: recording for recording in known}
        self._execute = execute
        self._sides = sides
        self._trials: dict[str, Trial] = {}
        # Made in every later run of that side, without being a cause.
        self.standing: dict[Side, set[Change]] = {"cpu": set(), "gpu": set()}
        self.limits: list[str] = []

    @property
    def recordings(self) -> list[Recording]:
        return list(self._known.values())

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    def can_run(self, side: Side) -> bool:
        return side in self._sides or Experiment(side) in self._known

    def run(
        self,
        side: Side,
        changes: Iterable[Change] = (),
        instrument: Instrument = "none",
        repeat: int = 0,
        seed_offset: int = 0,
    ) -> Recording:
        made = {*changes, *self.standing[side]}
        if instrument != "none":
            made.discard(Change("eager"))  # instruments already imply it
        experiment = Experiment(side, tuple(sorted(made)), instrument, seed_offset, repeat)
        if experiment not in self._known:
            if self._execute is None or side not in self._sides:
                raise NotRunError(experiment)
            self._known[experiment] = self._execute(experiment)
        return self._known[experiment]

    def compare(self, one: Recording, other: Recording) -> Comparison:
        """Compare two runs, and list that among the verdict's trials."""
        comparison = compare(one, other)
        name = f"{describe_experiment(one.run.experiment)} against {describe_experiment(other.run.experiment)}"
        first = (
            in_words(comparison.differences[0], ("in the first", "in the second")) if comparison.differences else None
        )
        gap = comparison.gap if math.isfinite(comparison.gap) else None
        self._trials[name] = Trial(name, comparison.agree, comparison.compared, len(comparison.differences), gap, first)
        return comparison
