"""Reasons that explain a difference or a bad result with no defect behind it."""

import enum
from dataclasses import dataclass

from reprobundle.bundle.model.audit import Observation
from reprobundle.bundle.model.runs import Change, NonFinite
from reprobundle.bundle.model.verdict import Cause
from reprobundle.diagnosis.comparing.decisions import Divergence
from reprobundle.diagnosis.comparing.results import Comparison, Difference
from reprobundle.diagnosis.reasons.base import Detail, Reason
from reprobundle.diagnosis.runs.setup import Pair, Setup


@dataclass(frozen=True)
class Cure:
    """A change that removes a difference, or shrinks it from `without` to `remainder`."""

    pair: Pair
    change: Change
    without: Comparison
    remainder: Comparison
    beside_others: bool  # other causes were removed in both comparisons


class Hazard(enum.Enum):
    """A way in which correct operators give different results."""

    OPEN_CHOICE = enum.auto()
    UNINITIALISED = enum.auto()
    UNFINISHED_COPY = enum.auto()
    RANDOM_DRAWS = enum.auto()
    VARIES = enum.auto()
    VARIES_WITHOUT_REMEDY = enum.auto()
    TF32 = enum.auto()
    BFLOAT16_FOR_FLOAT32 = enum.auto()
    SIXTEEN_BITS = enum.auto()
    UNDERFLOW = enum.auto()
    ONE_PASS_VARIANCE = enum.auto()
    STATISTIC_OVERFLOWS = enum.auto()
    SHORT_ACCUMULATOR = enum.auto()


@dataclass(frozen=True, kw_only=True)
class ProvedHazard(Reason):
    confirmed: bool = True
    call: Observation
    hazard: Hazard
    cure: Cure


@dataclass(frozen=True, kw_only=True)
class Rounding(Reason):
    cause: Cause = "rounding"
    confirmed: bool = True
    pair: Pair
    change: Change
    without: Comparison
    divergence: Divergence | None = None

    @property
    def operator(self) -> str | None:
        return self.divergence.operator if self.divergence else None


@dataclass(frozen=True, kw_only=True)
class AssertionTooStrict(Reason):
    cause: Cause = "rounding"
    confirmed: bool = True
    setup: Setup
    gap: float


@dataclass(frozen=True, kw_only=True)
class Nondeterminism(Reason):
    """`refused` is the kernel that deterministic mode turns down, if it does."""

    cause: Cause = "nondeterminism"
    confirmed: bool = True
    setup: Setup
    spread: Comparison
    refused: str | None


@dataclass(frozen=True, kw_only=True)
class CompiledDraws(Reason):
    cause: Cause = "rng"
    confirmed: bool = True
    in_attention: bool = False


@dataclass(frozen=True, kw_only=True)
class CompiledRounding(Reason):
    cause: Cause = "rounding"
    confirmed: bool = True


@dataclass(frozen=True, kw_only=True)
class Unseeded(Reason):
    cause: Cause = "rng"
    confirmed: bool = True
    difference: Difference


@dataclass(frozen=True, kw_only=True)
class Match(Reason):
    cause: Cause = "match"
    confirmed: bool = True
    pair: Pair
    comparison: Comparison


@dataclass(frozen=True, kw_only=True)
class SoundAlone(Reason):
    """With no reference, the audit and the repeats find nothing. If float32 differs, the cause is precision."""

    confirmed: bool = True
    setup: Setup
    against_float32: Comparison | None


@dataclass(frozen=True, kw_only=True)
class UnsetMemory(Reason):
    """With no reference: the subject's results change when empty tensors are zeroed."""

    cause: Cause = "unspecified"
    confirmed: bool = True
    call: Observation


@dataclass(frozen=True, kw_only=True)
class StreamRace(Reason):
    """`difference` is between a run with blocking launches and one as written."""

    cause: Cause = "unspecified"
    confirmed: bool = True
    call: Observation
    cure: Change
    difference: Difference


@dataclass(frozen=True)
class BadValue(Detail):
    """NaN or infinity that was followed from a result back to its origin."""

    setup: Setup
    found: NonFinite


@dataclass(frozen=True, kw_only=True)
class MakesNonFinite(Reason):
    cause: Cause = "nonfinite"
    confirmed: bool = True
    bad: BadValue
    tried_float32: bool


@dataclass(frozen=True, kw_only=True)
class NeedsFloat32(Reason):
    """A 16-bit type cannot hold a value, most often since it overflows."""

    cause: Cause = "precision"
    confirmed: bool = True
    bad: BadValue

    @property
    def rank(self) -> tuple[int, int]:
        return 2, -1  # spoiled results say more than any innocent difference between the setups


@dataclass(frozen=True)
class TokenDivergence(Detail):
    pair: Pair
    divergence: Divergence
