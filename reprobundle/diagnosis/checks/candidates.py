"""The changes that may remove a difference, given what the audits saw."""

from dataclasses import dataclass
from typing import get_args

from reprobundle.bundle.model.audit import Kind, LowPrecision, Observation
from reprobundle.bundle.model.runs import Change
from reprobundle.bundle.model.verdict import Cause
from reprobundle.diagnosis.reasons.differences import Hazard
from reprobundle.diagnosis.runs.setup import Setup
from reprobundle.diagnosis.state import DiagnosisState

# These only bring a value into a narrow type. The first operator that computes with it says more.
_CASTS = ("aten._to_copy.default", "aten.copy_.default", "aten.clone.default", "aten.embedding.default")


@dataclass(frozen=True, eq=False)
class Candidate:
    """If making `change` in `setups` removes the difference, that proves `cause`. A wrong kernel has no `hazard`."""

    cause: Cause
    hazard: Hazard | None
    change: Change
    setups: tuple[Setup, ...]
    call: Observation


def candidates_in(state: DiagnosisState) -> list[Candidate]:
    """Highest in rank first, and each change once."""
    both, gpus = tuple(state.pair), tuple(setup for setup in state.pair if setup.device == "gpu")

    def anywhere(kind: Kind) -> list[Observation]:
        return [call for audit in state.audits.values() for call in audit.main.observed(kind)]

    def on_gpu(kind: Kind) -> list[Observation]:
        return [call for call in anywhere(kind) if call.device == "gpu"]

    narrow = sorted(anywhere("low_precision"), key=_most_telling_first)
    copies = [call for reason in ("to_host", None) for call in on_gpu("unsynchronised") if call.reason == reason]
    found = [
        # If only the reference's audit objects, the subject is left alone, and can then bear the float64 result out.
        *(
            Candidate(
                "kernel", None, each.replacement, both if each.setup is state.subject else (each.setup,), each.faults[0]
            )
            for each in sorted(state.all_suspects, key=lambda each: each.marginal)
        ),
        *(
            Candidate("unspecified", Hazard.OPEN_CHOICE, Change("replace", call.operator), both, call)
            for call in anywhere("unspecified")
        ),
        *(
            Candidate("unspecified", Hazard.UNINITIALISED, Change("zero_empty"), both, call)
            for call in anywhere("uninitialised")
        ),
        *(Candidate("unspecified", Hazard.UNFINISHED_COPY, Change("synchronise"), gpus, call) for call in copies),
        *(Candidate("rng", Hazard.RANDOM_DRAWS, Change("same_draws"), gpus, call) for call in on_gpu("random")),
        *(Candidate("nondeterminism", Hazard.VARIES, Change("deterministic"), gpus, call) for call in on_gpu("varies")),
        *sorted((_low_precision(call, both, gpus) for call in narrow), key=lambda each: each.change.kind == "float32"),
    ]
    unique: dict[Change, Candidate] = {}
    for candidate in found:
        unique.setdefault(candidate.change, candidate)
    return list(unique.values())


def _low_precision(call: Observation, both: tuple[Setup, ...], gpus: tuple[Setup, ...]) -> Candidate:
    # A kernel's method loses accuracy in any dtype, so there the experiment is to replace the operator.
    replacement = Change("replace", call.operator)
    hazard, change, setups = {
        "tf32": (Hazard.TF32, Change("no_tf32"), gpus),
        "bfloat16_for_float32": (Hazard.BFLOAT16_FOR_FLOAT32, Change("no_tf32"), both),
        "underflow": (Hazard.UNDERFLOW, Change("float32"), both),
        "one_pass_variance": (Hazard.ONE_PASS_VARIANCE, replacement, both),
        "statistic_overflows": (Hazard.STATISTIC_OVERFLOWS, replacement, both),
        "short_accumulator": (Hazard.SHORT_ACCUMULATOR, replacement, both),
    }.get(call.reason or "", (Hazard.SIXTEEN_BITS, Change("float32"), both))
    return Candidate("precision", hazard, change, setups, call)


def _most_telling_first(call: Observation) -> tuple[bool, bool, int]:
    """A forward call affects more results than a backward one, and a specific loss says more than a general one."""
    order = get_args(LowPrecision)
    specific = order.index(call.reason) if call.reason in order else 0
    return call.operator in _CASTS, "backward" in call.operator and call.reason != "underflow", -specific
