"""A setup's audited runs, and the operators that they found wrong."""

from dataclasses import dataclass, field

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.audit import Observation
from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.runs.endings import same_ending
from reprobundle.diagnosis.runs.setup import Setup

NO_DROPOUT = Change("no_dropout")


@dataclass(frozen=True)
class Audit:
    """`main` is the audited repeat of the run `plain`. `further` holds any other audited runs of that setup."""

    setup: Setup
    plain: Recording
    main: Recording
    further: list[Recording] = field(default_factory=list)

    @property
    def runs(self) -> list[Recording]:
        return [self.main, *self.further]

    @property
    def is_whole(self) -> bool:
        """Whether the audit got as far as the plain run did."""
        ending = self.main.run.ending
        fails_alike = ending.kind in ("exit", "exception", "deadlock") and same_ending(ending, self.plain.run.ending)
        return self.main.finished or fails_alike

    @property
    def unaudited(self) -> list[Observation]:
        """The kernels that no audited run has checked in any form."""
        undropped = [each for each in self.further if NO_DROPOUT in each.run.experiment.changes and each.finished]
        return (undropped or [self.main])[0].observed("unaudited")

    @property
    def draws_unseeded(self) -> bool:
        """Whether torch draws random numbers, and the script gives it no seed."""
        return bool(self.main.observed("random")) and "torch" not in self.plain.run.seeded

    @property
    def draws_inside_kernels(self) -> bool:
        return any(call.reason == "dropout" for call in self.main.observed("unaudited"))

    @property
    def uses_sixteen_bits(self) -> bool:
        return any(call.reason == "sixteen_bits" for call in self.main.observed("low_precision"))

    @property
    def screened_calls(self) -> int:
        return self.main.run.audit.screened if self.main.run.audit else 0


@dataclass(frozen=True)
class Suspect:
    """An operator that failed the audit in one setup or both. `audited` is the run of `setup` that found it first."""

    faults: list[Observation]
    setup: Setup
    audited: Recording

    @property
    def operator(self) -> str:
        return self.faults[0].operator

    @property
    def marginal(self) -> bool:
        return is_marginal(self.faults[0])

    @property
    def replacement(self) -> Change:
        return Change("replace", self.operator)


def is_marginal(observation: Observation) -> bool:
    return observation.fault is not None and observation.fault.marginal


def suspects_in(audits: list[Audit]) -> list[Suspect]:
    """An operator's marginal faults are left out if it has a gross one."""
    wrong = [(audit.setup, run, fault) for audit in audits for run in audit.runs for fault in run.observed("wrong")]
    gross = {fault.operator for *_, fault in wrong if not is_marginal(fault)}
    suspects: dict[str, Suspect] = {}
    for setup, run, fault in wrong:
        if not (is_marginal(fault) and fault.operator in gross):
            suspects.setdefault(fault.operator, Suspect([], setup, run)).faults.append(fault)
    return list(suspects.values())
