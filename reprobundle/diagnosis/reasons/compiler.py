"""What can be concluded about torch.compile."""

from dataclasses import dataclass

from reprobundle.bundle.model.audit import Fault, Observation
from reprobundle.bundle.model.compiler import Miscompile
from reprobundle.bundle.model.runs import Change
from reprobundle.bundle.model.verdict import Cause
from reprobundle.diagnosis.comparing.results import Difference
from reprobundle.diagnosis.reasons.base import Caveat, Reason
from reprobundle.diagnosis.runs.setup import Setup


@dataclass(frozen=True, kw_only=True)
class WrongCompiler(Reason):
    """Only whole runs show it."""

    cause: Cause = "compiler"
    confirmed: bool = True
    setup: Setup
    difference: Difference


@dataclass(frozen=True, kw_only=True)
class WrongGraph(Reason):
    """`difference` is the first between the script's compiled and eager results, if there is one."""

    cause: Cause = "compiler"
    confirmed: bool = True
    call: Observation
    setup: Setup
    miscompile: Miscompile
    fault: Fault
    difference: Difference | None
    cure: Change | None


@dataclass(frozen=True, kw_only=True)
class WrongTrace(Reason):
    """Dynamo alone changes the results. `call` is the first step that eager mode never computes, if it was found."""

    cause: Cause = "compiler"
    confirmed: bool = True
    call: Observation | None = None
    setup: Setup
    difference: Difference


@dataclass(frozen=True, kw_only=True)
class UnprovedGraph(Reason):
    """A graph was found wrong, and no result bears that out. It is only on record, or it could not be narrowed."""

    setup: Setup
    seen: Observation
    is_claim: bool


@dataclass(frozen=True, kw_only=True)
class OtherDraws(Reason):
    """No graph is wrong without its draws, and the results differ even with eager mode's generator."""

    difference: Difference


@dataclass(frozen=True, kw_only=True)
class SoundGraphs(Reason):
    cause: Cause = "rounding"
    confirmed: bool = True
    calls: int


@dataclass(frozen=True)
class GraphsJudged(Caveat):
    right: int
    unjudged: list[Observation]
    draws: bool


@dataclass(frozen=True, kw_only=True)
class OpenInCompiledCode(Reason):
    """Eager and compiled code each give a valid answer to `call`."""

    cause: Cause = "unspecified"
    confirmed: bool = True
    call: Observation
