"""Reasons about GPU graphs. Each `difference` is between a run with the graphed work done afresh and one as written."""

from dataclasses import dataclass

from reprobundle.bundle.model.audit import Observation
from reprobundle.bundle.model.verdict import Cause
from reprobundle.diagnosis.comparing.results import Difference
from reprobundle.diagnosis.reasons.base import Reason


@dataclass(frozen=True, kw_only=True)
class WrongReplay(Reason):
    """`place` is where the first graph is replayed or made."""

    cause: Cause = "compiler"
    confirmed: bool = True
    difference: Difference


@dataclass(frozen=True, kw_only=True)
class FrozenValue(Reason):
    """`call` would get another argument in each replay, if Python ran again."""

    cause: Cause = "unspecified"
    confirmed: bool = True
    call: Observation
    difference: Difference
