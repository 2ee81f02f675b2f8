"""Hold a module that has kernels of its own against the module in its place in the reference's run."""

import base64
from typing import Any

import msgspec
import safetensors.numpy

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.audit import Evidence, Observation
from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.reasons.defects import ClaimedKernel, WrongKernel
from reprobundle.diagnosis.reasons.obstacles import MayHideFault, Unexplained
from reprobundle.diagnosis.state import DiagnosisState


def may_have_wrong_twin(state: DiagnosisState) -> bool:
    reference, subject = state.pair
    is_held = bool(state.audits[subject].main.observed("no_cpu_path"))
    if (reference.device, subject.device) != ("cpu", "gpu") or state.suspects or not is_held:
        return False
    return not state.measure(*state.plain_runs()).agree


def expect_twins(state: DiagnosisState) -> None:
    state.subject.expect(*_levelling(state), instrument="twins")


def examine_twins(state: DiagnosisState) -> None:
    """Before any innocent explanation is looked for, since that may cover a fault as well."""
    if may_have_wrong_twin(state):
        _accuse(state, _wrong_twins(state, []))


def examine_twins_in_float32(state: DiagnosisState) -> None:
    """A small fault is lost in 16-bit rounding, and is still what float32 fails to remove."""
    is_unexplained = any(isinstance(each, Unexplained) for each in state.reasons)
    if is_unexplained and state.audits[state.subject].uses_sixteen_bits and may_have_wrong_twin(state):
        _accuse(state, _wrong_twins(state, [Change("float32")]))


def _levelling(state: DiagnosisState) -> list[Change]:
    """The twins need equal weights, and the operators around a kernel should add no error of their own."""
    audited = state.audits[state.subject].main
    draws = any(call.device == "gpu" for call in audited.observed("random"))
    has_tf32 = any(call.reason == "tf32" for call in audited.observed("low_precision"))
    return [*[Change("same_draws")] * draws, *[Change("no_tf32")] * has_tf32]


def _accuse(state: DiagnosisState, wrong: list[Observation]) -> None:
    for call in wrong[:1]:
        state.reasons = [each for each in state.reasons if not isinstance(each, Unexplained | MayHideFault)]
        if call.fault:
            state.add(WrongKernel(call=call, fault=call.fault, effect=None, borne_out_by=None, workaround=None))
        else:
            state.add(ClaimedKernel(call=call))


def _wrong_twins(state: DiagnosisState, on_both: list[Change]) -> list[Observation]:
    recorded = state.subject.run(*_levelling(state), *on_both, instrument="twins")
    kept = recorded.observed("no_cpu_path")
    calls = [_handed(call.evidence, recorded) for call in kept if call.evidence]
    return state.pair.reference.run_given(calls, *on_both, instrument="twins").observed("wrong") if kept else []


def _handed(evidence: Evidence, recording: Recording) -> dict[str, Any]:
    """It travels in the plan, which is JSON."""
    storages = safetensors.numpy.load(recording.evidence[evidence.member])
    encoded = {key: base64.b64encode(data.tobytes()).decode() for key, data in storages.items()}
    return {"evidence": msgspec.to_builtins(evidence), "storages": encoded}
