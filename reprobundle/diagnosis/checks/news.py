"""Tell the user what is known, while the runs that add to it go on."""

from reprobundle import progress
from reprobundle.bundle.model.verdict import DEFECTS
from reprobundle.diagnosis.state import DiagnosisState


def tell_suspects(state: DiagnosisState) -> None:
    if operators := dict.fromkeys(suspect.operator for suspect in state.suspects):
        _tell(state, f"the audit suspects {', '.join(operators)}.")


def tell_proved_defect(state: DiagnosisState) -> None:
    lead = min(state.reasons, key=lambda reason: reason.rank, default=None)
    if lead and lead.cause in DEFECTS and lead.confirmed and lead.operator:
        _tell(state, f"a fault in {lead.operator} is proved.")


def _tell(state: DiagnosisState, news: str) -> None:
    """With recorded runs alone there is nothing to wait for."""
    if state.subject.store.can_execute(state.subject.device):
        progress.say(news)
