"""Building findings."""

from typing import Any

from reprobundle.bundle.model.audit import Observation
from reprobundle.bundle.model.base import Place
from reprobundle.bundle.model.runs import OpenCall
from reprobundle.bundle.model.verdict import Finding


def at(place: Place | None) -> dict[str, Any]:
    return {"file": place.file, "line": place.line} if place else {}


def located(call: Observation | OpenCall) -> dict[str, Any]:
    """The fields of a finding that say which call it is about."""
    return {"operator": call.operator, "module": call.module, "inputs": tuple(call.inputs), **at(call.place)}


def inconclusive(summary: str, advice: str, proof: str = "", **fields: Any) -> Finding:
    """The reason why no cause can be named."""
    return Finding(cause="inconclusive", confirmed=False, summary=summary, proof=proof, advice=advice, **fields)


def out_of_time(missing: Exception) -> Finding:
    return inconclusive(f"The time budget ended before the {missing} did.", "Give it a larger --budget.")
