"""Prove that a Triton kernel's atomics are why results do not repeat. No switch of torch reaches them."""

import contextlib

from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.comparing.results import Comparison
from reprobundle.diagnosis.reasons.launches import VaryingLaunch
from reprobundle.diagnosis.runs.store import NotRunError
from reprobundle.diagnosis.state import DiagnosisState
from reprobundle.probe.base.operator_names import is_launch


def varying_launch(state: DiagnosisState, spread: Comparison) -> VaryingLaunch | None:
    subject, varying = state.subject, state.audits[state.subject].main.observed("varies")
    launches = [call for call in varying if is_launch(call.operator)]
    if not launches or state.suspects:
        return None
    changes = [Change("replace", operator) for operator in dict.fromkeys(call.operator for call in launches)]
    changes += [Change("deterministic")] if len(launches) < len(varying) else []
    with contextlib.suppress(NotRunError):
        one, other = (subject.run(*changes, repeat=repeat) for repeat in (0, 1))
        if one.finished and state.compare(one, other).identical:
            return VaryingLaunch(call=launches[0], place=spread.differences[0].place, spread=spread)
    return None
