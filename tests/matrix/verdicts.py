"""Verdicts, made to order."""

from msgspec.structs import replace

from reprobundle.bundle.model.verdict import Coverage, Finding, Substitution
from reprobundle.diagnosis.verdict import DEFECTS, conclude
from reprobundle.matrix.own_runs import OwnRuns


def verdict(cause, basis, operator="aten.mm.default", side="gpu", torch=None, unaudited=(), **fields):
    located = {"operator": operator, "side": side} if cause in DEFECTS else {}
    finding = Finding(
        cause=cause, confirmed=cause != "inconclusive", summary=f"It is {cause}.", proof="", advice="", **located
    )
    return replace(
        conclude([finding], basis),
        coverage=Coverage(9, 9, dict.fromkeys(unaudited, 1)),
        substitutions=[Substitution("torch", "2.8.0", torch)] if torch else [],
        **fields,
    )


def own(cause, basis, finished=True, **fields):
    return OwnRuns(verdict(cause, basis, **fields), finished)
