"""Turn what the audits found wrong into reasons."""

from reprobundle.bundle.model.audit import Observation
from reprobundle.bundle.model.runs import Change
from reprobundle.bundle.model.verdict import Blame
from reprobundle.diagnosis.checks.workarounds import switches_for
from reprobundle.diagnosis.reasons.base import Reason
from reprobundle.diagnosis.reasons.caveats import MarginalFault
from reprobundle.diagnosis.reasons.defects import ClaimedKernel, Effect, FirstNan, WrongKernel
from reprobundle.diagnosis.reasons.differences import Cure
from reprobundle.diagnosis.reasons.launches import with_launch
from reprobundle.diagnosis.runs.audit import Suspect, is_marginal
from reprobundle.diagnosis.runs.store import NotRunError
from reprobundle.diagnosis.state import DiagnosisState
from reprobundle.jobs.capacity import is_too_large_for_a_cpu


def replace_suspects_alone(state: DiagnosisState) -> None:
    """With no reference, a suspect is held against the subject's own results, unless that would take very long."""
    if state.subject.only_step or is_too_large_for_a_cpu(state.first_runs[state.subject].run):
        return
    for suspect in state.suspects:
        same = state.compare(state.subject.run(), state.subject.run(suspect.replacement)).agree
        state.effects[suspect.operator] = Effect.LEAVES_RESULTS if same else Effect.CHANGES_RESULTS


def accuse_kernels(state: DiagnosisState) -> None:
    def reaches_results(suspect: Suspect) -> bool:
        effect = state.effects.get(suspect.operator)
        return isinstance(effect, Cure) or effect is Effect.CHANGES_RESULTS

    suspects = sorted(state.suspects, key=reaches_results, reverse=True)
    for suspect in suspects:
        state.add(_accusation(state, suspect))
    accused = {suspect.operator for suspect in suspects}
    faults = {(call.operator, call.device) for suspect in suspects for call in suspect.faults[:1]}
    births = (call for audit in state.audits.values() for run in audit.runs for call in run.observed("nan"))
    state.details += [FirstNan(call) for call in births if (call.operator, call.device) in faults][:1]
    state.caveats += [MarginalFault(each.faults[0]) for each in state.all_suspects if each.operator not in accused]


def _accusation(state: DiagnosisState, suspect: Suspect) -> Reason:
    checked = [(call, call.fault) for call in suspect.faults if call.fault]
    if not checked:
        return ClaimedKernel(call=suspect.faults[0])
    witness = state.subject if suspect.operator in state.borne_out else None
    effect = state.effects.get(suspect.operator)
    if checked[0][1].against == "cpu_path" and isinstance(effect, Cure) and suspect.setup is state.subject:
        # That path is plain PyTorch, and the reference's run took it with every operator audited.
        witness = state.reference
    blamed = {call.device for call, fault in checked if fault.confirmed_by}
    blamed = blamed or ({suspect.setup.device} if witness else set())
    side: Blame | None = "both" if len(blamed) == 2 else next(iter(blamed), None)
    call, fault = checked[0]
    reason = WrongKernel(
        side=side,
        call=call,
        fault=fault,
        effect=effect,
        borne_out_by=witness,
        workaround=_workaround(suspect, call),
        ranks=tuple(sorted({each.rank for each in suspect.faults if each.rank is not None})),
    )
    return with_launch(reason)


def _workaround(suspect: Suspect, call: Observation) -> Change | None:
    """The first switch under which the audit no longer finds this fault, and finds no new one."""
    setup = suspect.setup
    if call.comes_and_goes or setup.only_step or call.device != setup.device:
        return None  # a fault that comes and goes would pass some switch by luck
    others = {each.operator for each in suspect.audited.observed("wrong")} - {call.operator}
    backend = "cpu" if setup.device == "cpu" else setup.environment.torch.backend
    for switch in switches_for(call.operator, backend, setup.environment.variables):
        try:
            audited = setup.run(*suspect.audited.run.experiment.changes, switch, instrument="audit")
        except NotRunError:
            continue
        left = {each.operator for each in audited.observed("wrong") if is_marginal(call) or not is_marginal(each)}
        if audited.finished and left <= others:
            return switch
    return None
