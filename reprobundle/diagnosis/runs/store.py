"""The runs of a script in one environment: those on record, and those that can still be made."""

from collections.abc import Iterable
from typing import Any, Protocol

from msgspec.structs import replace

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.base import DeviceType
from reprobundle.bundle.model.runs import Change, Experiment

UNSCREENED = Change("unscreened")


class NotRunError(Exception):
    """The experiment was not recorded, and cannot run here."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.experiment = experiment


class OutOfTimeError(NotRunError):
    """The user's time budget ended first."""


class Executor(Protocol):
    def __call__(self, experiment: Experiment) -> Recording: ...

    def expect(self, experiments: Iterable[Experiment]) -> None:
        """Start these early if there is room, since they will probably be asked for."""

    def cancel(self, experiment: Experiment) -> None:
        """It was expected, and will not be asked for after all."""

    def hand_over(self, experiment: Experiment, calls: list[dict[str, Any]]) -> None:
        """That experiment's probe is to get these calls of another run, as `Plan.suspects`."""


class RunStore:
    """Answers from `recorded` first. Any other experiment goes to `execute`, if its device is among `devices`."""

    def __init__(
        self, recorded: Iterable[Recording] = (), execute: Executor | None = None, devices: tuple[DeviceType, ...] = ()
    ) -> None:
        self._known = {recording.run.experiment: recording for recording in recorded}
        self._execute = execute
        self._devices = devices
        self._wanted: dict[Experiment, None] = {}
        self._out_of_time = False

    @property
    def recordings(self) -> list[Recording]:
        return list(self._known.values())

    @property
    def untried(self) -> list[Experiment]:
        """The experiments that the time budget left no time for."""
        return [each for each in self._wanted if each not in self._known] if self._out_of_time else []

    def can_execute(self, device: DeviceType) -> bool:
        return device in self._devices

    def has_device(self, device: DeviceType) -> bool:
        return self.can_execute(device) or Experiment(device) in self._known

    def get(self, experiment: Experiment) -> Recording:
        if experiment not in self._known:
            if self._execute is None or not self.can_execute(experiment.device):
                return self._recorded_in_full(experiment)
            self._wanted[experiment] = None
            try:
                self._known[experiment] = self._execute(experiment)
            except OutOfTimeError:
                self._out_of_time = True
                raise
        return self._known[experiment]

    def expect(self, experiment: Experiment) -> None:
        if self._execute and self.can_execute(experiment.device) and experiment not in self._known:
            self._wanted[experiment] = None
            self._execute.expect([experiment])

    def cancel(self, experiment: Experiment) -> None:
        if self._execute and experiment in self._wanted and experiment not in self._known:
            del self._wanted[experiment]
            self._execute.cancel(experiment)

    def hand_over(self, experiment: Experiment, calls: list[dict[str, Any]]) -> None:
        if self._execute:
            self._execute.hand_over(experiment, calls)

    def _recorded_in_full(self, experiment: Experiment) -> Recording:
        """A full audit serves for a screened one."""
        full = replace(experiment, changes=tuple(sorted({*experiment.changes, UNSCREENED})))
        if full not in self._known:
            raise NotRunError(experiment)
        return self._known[full]
