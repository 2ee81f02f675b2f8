"""Turn the experiment that proved a cause into something to paste, and try exactly that."""

import contextlib

from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.checks.repeats import DETERMINISTIC
from reprobundle.diagnosis.comparing.results import compare
from reprobundle.diagnosis.reasons.base import Reason
from reprobundle.diagnosis.reasons.compiler import WrongCompiler, WrongGraph, WrongTrace
from reprobundle.diagnosis.reasons.defects import Crash, WrongKernel
from reprobundle.diagnosis.reasons.differences import Nondeterminism, ProvedHazard, StreamRace
from reprobundle.diagnosis.runs.setup import EAGER
from reprobundle.diagnosis.runs.store import NotRunError
from reprobundle.diagnosis.state import DiagnosisState
from reprobundle.diagnosis.switches.trials import as_the_user_runs_it

# An experiment also keeps the script from undoing its change, which the pasted form cannot.
_PASTED_FORMS = {
    EAGER: Change("switch", "no_compile"),
    DETERMINISTIC: Change("switch", "deterministic"),
    Change("no_tf32"): Change("switch", "no_tf32"),
}


def find_workaround(state: DiagnosisState) -> None:
    change = _remedy_for(min(state.reasons, key=lambda reason: reason.rank))
    if change and change.kind in ("switch", "variable", "compiler_setting"):
        state.workaround = [change]
    elif change in _PASTED_FORMS:
        setup = as_the_user_runs_it(state.subject)
        with contextlib.suppress(NotRunError):
            pasted = setup.run(_PASTED_FORMS[change])
            comparison = compare(setup.run(change), pasted)
            if pasted.finished and (comparison.identical if change == DETERMINISTIC else comparison.agree):
                state.workaround = [_PASTED_FORMS[change]]


def expect_pasted_form(state: DiagnosisState, change: Change) -> None:
    if change in _PASTED_FORMS:
        as_the_user_runs_it(state.subject).expect(_PASTED_FORMS[change])


def _remedy_for(lead: Reason) -> Change | None:
    if isinstance(lead, WrongKernel):
        return lead.workaround
    if isinstance(lead, (Crash, StreamRace)):
        return lead.cure
    if isinstance(lead, WrongGraph):
        return lead.cure or EAGER
    if isinstance(lead, (WrongCompiler, WrongTrace)):
        return EAGER
    if isinstance(lead, Nondeterminism):
        return None if lead.refused else DETERMINISTIC
    return lead.cure.change if isinstance(lead, ProvedHazard) and not lead.cure.beside_others else None
