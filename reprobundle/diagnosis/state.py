"""What a diagnosis knows so far. Checks read it and add to it."""

from dataclasses import dataclass, field

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.audit import Observation
from reprobundle.bundle.model.runs import Change, Experiment
from reprobundle.bundle.model.verdict import Cause
from reprobundle.diagnosis.comparing.outputs import Outputs
from reprobundle.diagnosis.comparing.results import Comparison, compare
from reprobundle.diagnosis.reasons.base import Caveat, ComparedRuns, Detail, Reason
from reprobundle.diagnosis.reasons.defects import Effect
from reprobundle.diagnosis.reasons.differences import BadValue, Cure
from reprobundle.diagnosis.runs.audit import Audit, Suspect, suspects_in
from reprobundle.diagnosis.runs.setup import Pair, Setup
from reprobundle.diagnosis.symptoms import Symptom


@dataclass(frozen=True)
class BadValueFinding:
    """A bad value in one setup's results. `reason` explains it, if nothing else tells the setups apart."""

    reason: Reason
    traced: BadValue | None = None
    ends_run: bool = False


@dataclass
class DiagnosisState:
    subject: Setup
    reference: Setup | None
    gpu_unused: bool = False  # there is no reference because the script leaves the GPU alone
    reference_dropped: bool = False  # there was one, and the diagnosis goes on without it
    reference_spared: bool = False  # its results agree with a subject's that is shown to be right, so it has no audit

    # Each setup's run of the script as written, and its audit. The subject's come first.
    first_runs: dict[Setup, Recording] = field(default_factory=dict)
    audits: dict[Setup, Audit] = field(default_factory=dict)
    bad_values: dict[Setup, BadValueFinding] = field(default_factory=dict)
    harmless_values: set[Setup] = field(default_factory=set)  # those whose NaN and infinity are all meant
    symptom: Symptom | None = None
    workaround: list[Change] = field(default_factory=list)
    cured_run: Recording | None = None
    # Once this is set, printed numbers and written files count as results.
    outputs: Outputs | None = None
    # Two runs of the subject that disagree, if any do.
    spread: Comparison | None = None
    # The innocent ways in which torch.compile changed the results.
    compiling: list[Reason] = field(default_factory=list)
    # What replacing each suspect did, and the suspects whose reference the subject's own results bore out.
    effects: dict[str, Effect | Cure] = field(default_factory=dict)
    borne_out: set[str] = field(default_factory=set)
    # Marginal faults that are what makes the results bad, and so count as defects.
    decisive: set[str] = field(default_factory=set)

    reasons: list[Reason] = field(default_factory=list)
    details: list[Detail] = field(default_factory=list)
    caveats: list[Caveat] = field(default_factory=list)
    compared: dict[tuple[Experiment, Experiment], ComparedRuns] = field(default_factory=dict)
    # Set when a run's failure leaves nothing to compare, and when the subject's symptom is explained all the same.
    failed: bool = False
    explained_alone: bool = False

    @property
    def setups(self) -> list[Setup]:
        return [self.subject, *filter(None, [self.reference])]

    @property
    def pair(self) -> Pair:
        assert self.reference is not None
        return Pair(self.reference, self.subject)

    @property
    def suspects(self) -> list[Suspect]:
        """The operators with a fault that counts as a defect."""
        return [each for each in self.all_suspects if not each.marginal or each.operator in self.decisive]

    @property
    def all_suspects(self) -> list[Suspect]:
        return suspects_in(list(self.audits.values()))

    @property
    def unaudited(self) -> list[Observation]:
        return [call for audit in self.audits.values() for call in audit.unaudited]

    def add(self, reason: Reason | None) -> None:
        if reason is not None and reason not in self.reasons:
            self.reasons.append(reason)

    def has(self, *causes: Cause) -> bool:
        return any(reason.cause in causes for reason in self.reasons)

    def plain_runs(self) -> tuple[Recording, Recording]:
        """The reference's and the subject's, with the settings that they have by now."""
        return self.pair.reference.run(), self.subject.run()

    def measure(self, one: Recording, other: Recording) -> Comparison:
        results = compare(one, other)
        return self.outputs.added_to(results, one, other) if self.outputs else results

    def compare(self, one: Recording, other: Recording) -> Comparison:
        """Measure two runs, and list that among the verdict's experiments."""
        return self.record(one, other, self.measure(one, other))

    def record(self, one: Recording, other: Recording, comparison: Comparison) -> Comparison:
        experiments = one.run.experiment, other.run.experiment
        self.compared[experiments] = ComparedRuns(experiments, comparison)
        return comparison

    def drop_reference(self, why: Caveat) -> None:
        if self.reference:
            self.reference.cancel_audit()
            self.first_runs.pop(self.reference, None)
            self.reference, self.reference_dropped = None, True
        self.caveats.append(why)
