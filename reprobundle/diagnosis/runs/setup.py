"""One of the two things that a diagnosis compares."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.base import DeviceType
from reprobundle.bundle.model.environment import Environment
from reprobundle.bundle.model.runs import Change, Experiment, Instrument
from reprobundle.diagnosis.runs.store import UNSCREENED, RunStore

EAGER = Change("eager")


def plain_on_cpu(*changes: Change) -> tuple[Experiment, Experiment]:
    """The CPU's run with these changes is one of two, since beside a GPU it runs a compiled script in eager mode."""
    return Experiment("cpu", changes), Experiment("cpu", tuple(sorted({*changes, EAGER})))


@dataclass(eq=False)
class Setup:
    """A way to run the script: a device, an environment, and settings that hold in every one of its runs."""

    device: DeviceType
    environment: Environment
    store: RunStore
    settings: set[Change] = field(default_factory=set)
    label: str = ""  # what reports call it, if its device does not tell it from the other setup
    full_audit: bool = False
    at_any_size: bool = False  # it is run even if the script looks too large for it
    # The first run of a capture has the reporter's own folder, so the files that it wrote are not on record.
    avoids_first_run: bool = False
    skipped_repeats: int = 0  # of the script as written: a server's first run is not like those that follow
    only_step: int = 0  # the optimizer step that its operators are observed in, or 0 for the whole run

    def run(
        self, *changes: Change, instrument: Instrument = "none", repeat: int = 0, seed_offset: int = 0
    ) -> Recording:
        return self.store.get(self._experiment(changes, instrument, repeat, seed_offset))

    def expect(self, *changes: Change, instrument: Instrument = "none", repeat: int = 0) -> None:
        """Say that this run will probably be needed, so that it can go side by side with others."""
        self.store.expect(self._experiment(changes, instrument, repeat, 0))

    def cancel_audit(self) -> None:
        self.store.cancel(self._experiment((), "audit", 0, 0))

    def run_given(self, calls: list[dict[str, Any]], *changes: Change, instrument: Instrument) -> Recording:
        """A run whose instrument works on calls that another run made."""
        self.store.hand_over(self._experiment(changes, instrument, 0, 0), calls)
        return self.run(*changes, instrument=instrument)

    def has_run(self, instrument: Instrument | None = None) -> bool:
        made = (each.run.experiment for each in self.store.recordings)
        return any(each.device == self.device and instrument in (None, each.instrument) for each in made)

    def _experiment(
        self, changes: tuple[Change, ...], instrument: Instrument, repeat: int, seed_offset: int
    ) -> Experiment:
        made = {*changes, *self.settings}
        if instrument != "none":
            made.discard(EAGER)  # instruments already imply it
        if self.only_step and instrument in ("trace", "audit", "nonfinite"):
            made.add(Change("only_step", str(self.only_step)))
        if instrument == "audit" and self.full_audit:
            made.add(UNSCREENED)
        if self.skipped_repeats and not (made or seed_offset) and instrument == "none":
            repeat += self.skipped_repeats
        elif self.avoids_first_run and not made and instrument == "none":
            repeat = repeat or 1
        return Experiment(self.device, tuple(sorted(made)), instrument, seed_offset, repeat)


class Pair(NamedTuple):
    """Comparisons take the reference first."""

    reference: Setup
    subject: Setup


def gpu_and_cpu(
    environment: Environment, store: RunStore, full_audit: bool = False, cpu_at_any_size: bool = False
) -> tuple[Setup, Setup]:
    """The two devices of one machine."""
    gpu = Setup("gpu", environment, store, full_audit=full_audit)
    return gpu, Setup("cpu", environment, store, full_audit=full_audit, at_any_size=cpu_at_any_size)
