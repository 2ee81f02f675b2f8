"""Reasons that blame the GPU stack or a kernel."""

import enum
from dataclasses import dataclass

from reprobundle.bundle.model.audit import Fault, Observation
from reprobundle.bundle.model.environment import Check
from reprobundle.bundle.model.runs import Change, Ending
from reprobundle.bundle.model.verdict import Cause
from reprobundle.diagnosis.reasons.base import Detail, Reason
from reprobundle.diagnosis.reasons.differences import Cure
from reprobundle.diagnosis.runs.setup import Setup


class Machine(enum.Enum):
    """Whose machine a check is about. Only a replay has two."""

    ONLY = enum.auto()
    REPORTERS = enum.auto()
    REPLAYING = enum.auto()


class Link(enum.Enum):
    """What ties a machine's failed check to what the script did."""

    IMPORT_FAILS = enum.auto()
    KNOWN_ERROR = enum.auto()
    SAME_ERROR = enum.auto()
    DIES_ON_USELESS_GPU = enum.auto()
    KEPT_OFF_THE_GPU = enum.auto()
    SAME_OPERATION = enum.auto()
    USES_USELESS_GPU = enum.auto()


@dataclass(frozen=True, kw_only=True)
class BrokenEnvironment(Reason):
    """`self_test` is set where a self-test gave the evidence, and `check` is the reason why that test failed."""

    cause: Cause = "environment"
    confirmed: bool = True
    machine: Machine
    check: Check
    link: Link
    ending: Ending
    self_test: Check | None = None


@dataclass(frozen=True, kw_only=True)
class Crash(Reason):
    cause: Cause = "crash"
    confirmed: bool = True
    setup: Setup
    ending: Ending
    cure: Change | None


class Effect(enum.Enum):
    """What replacing a wrong operator does, where it does not cure a difference."""

    CHANGES_RESULTS = enum.auto()
    LEAVES_RESULTS = enum.auto()
    RESULTS_AGREE = enum.auto()
    DOES_NOT_REACH_RESULTS = enum.auto()
    DOES_NOT_CURE = enum.auto()


@dataclass(frozen=True, kw_only=True)
class WrongKernel(Reason):
    """`borne_out_by` is the other setup, if its own result agrees with the audit's reference."""

    cause: Cause = "kernel"
    confirmed: bool = True
    call: Observation
    fault: Fault
    effect: Effect | Cure | None
    borne_out_by: Setup | None
    workaround: Change | None
    ranks: tuple[int, ...] = ()  # all those whose audit found the fault


@dataclass(frozen=True, kw_only=True)
class ClaimedKernel(Reason):
    """The reporter's audit accuses an operator, and its evidence could not be judged again."""

    cause: Cause = "kernel"
    call: Observation


@dataclass(frozen=True)
class FirstNan(Detail):
    """A wrong operator made the run's first NaN."""

    call: Observation
