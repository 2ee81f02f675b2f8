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


def examine_twins(state: DiagnosisState) -> None:
    """Even a difference that has an innocent explanation is looked into, since that may cover a fault as well."""
    reference, subject = state.pair
    audited = state.audits[subject].main
    if (reference.device, subject.device) != ("cpu", "gpu") or state.suspects or not audited.observed("no_cpu_path"):
        return
    if state.measure(*state.plain_runs()).agree:
        return
    # The twins need equal weights, and the operators around a kernel should add no error of their own.
    changes = [Change("same_draws")] if any(call.device == "gpu" for call in audited.observed("random")) else []
    narrow = audited.observed("low_precision")
    if any(call.reason == "tf32" for call in narrow):
        changes.append(Change("no_tf32"))
    found = _wrong_twins(state, changes, [])
    is_unexplained = any(isinstance(each, Unexplained) for each in state.reasons)
    if not found and is_unexplained and any(call.reason == "sixteen_bits" for call in narrow):
        # A small fault is lost in 16-bit rounding, and is still what float32 fails to remove.
        found = _wrong_twins(state, changes, [Change("float32")])
    for call in found[:1]:
        state.reasons = [each for each in state.reasons if not isinstance(each, Unexplained | MayHideFault)]
        if call.fault:
            state.add(WrongKernel(call=call, fault=call.fault, effect=None, borne_out_by=None, workaround=None))
        else:
            state.add(ClaimedKernel(call=call))


def _wrong_twins(state: DiagnosisState, on_gpu: list[Change], on_both: list[Change]) -> list[Observation]:
    recorded = state.subject.run(*on_gpu, *on_both, instrument="twins")
    kept = recorded.observed("no_cpu_path")
    calls = [_handed(call.evidence, recorded) for call in kept if call.evidence]
    return state.pair.reference.run_given(calls, *on_both, instrument="twins").observed("wrong") if kept else []


def _handed(evidence: Evidence, recording: Recording) -> dict[str, Any]:
    """It travels in the plan, which is JSON."""
    storages = safetensors.numpy.load(recording.evidence[evidence.member])
    encoded = {key: base64.b64encode(data.tobytes()).decode() for key, data in storages.items()}
    return {"evidence": msgspec.to_builtins(evidence), "storages": encoded}
