"""Reasons that blame torch.compile."""

from dataclasses import dataclass

from reprobundle.bundle.model.verdict import Cause
from reprobundle.diagnosis.comparing.results import Difference
from reprobundle.diagnosis.reasons.base import Reason
from reprobundle.diagnosis.runs.setup import Setup


@dataclass(frozen=True, kw_only=True)
class WrongCompiler(Reason):
    cause: Cause = "compiler"
    confirmed: bool = True
    setup: Setup
    difference: Difference
