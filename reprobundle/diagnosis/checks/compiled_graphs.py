"""Read the audit of a setup's compiled graphs, and find a setting under which a wrong one is right."""

from dataclasses import dataclass, field

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.audit import Observation
from reprobundle.bundle.model.compiler import Miscompile
from reprobundle.bundle.model.runs import Change, Instrument
from reprobundle.diagnosis.reasons.base import Reason
from reprobundle.diagnosis.reasons.compiler import UnprovedGraph, WrongGraph
from reprobundle.diagnosis.runs.audit import Audit, is_marginal
from reprobundle.diagnosis.runs.endings import same_ending
from reprobundle.diagnosis.runs.setup import EAGER, Setup
from reprobundle.diagnosis.runs.store import NotRunError
from reprobundle.diagnosis.state import DiagnosisState
from reprobundle.probe.compiling.settings import INDUCTOR_SETTINGS

DYNAMO_ALONE = Change("compiler_setting", "eager")
_WITHOUT_INDUCTOR = Change("compiler_setting", "aot_eager")


@dataclass(frozen=True)
class GraphAudit:
    """`right` counts the calls, forward and backward, that were judged so."""

    right: int = 0
    unjudged: list[Observation] = field(default_factory=list)
    draws: bool = False  # some graphs were judged only without their random draws
    saw_all: bool = False  # it ran as far as the script does, and judged every graph
    all_right: bool = False  # and each of them is right
    culprit: Observation | None = None
    unnamed: Observation | None = None  # a wrong graph that could not be narrowed
    eager_is_wrong: bool = False


def optional_run(setup: Setup, *changes: Change, instrument: Instrument = "none") -> Recording | None:
    """Older bundles lack these runs, and whole runs still give a verdict."""
    try:
        return setup.run(*changes, instrument=instrument)
    except NotRunError:
        return None


def audit_graphs(audit: Audit) -> GraphAudit:
    run = optional_run(audit.setup, instrument="compiled")
    if run is None or run.run.audit is None:
        return GraphAudit()
    wrong = [(call, call.miscompile) for call in run.observed("miscompiled") if call.miscompile and call.fault]
    suspects = {call.operator for call in audit.main.observed("wrong") if not is_marginal(call)}
    # A wrong eager kernel spoils the reference of each graph that calls it.
    named = [
        call for call, found in wrong if found.stage not in (None, "eager") and suspects.isdisjoint(found.operators)
    ]
    unnamed = [call for call, found in wrong if found.stage is None]
    right, unjudged = run.run.audit.audited, run.observed("unaudited")
    ended_alike = not run.cut_off and same_ending(run.run.ending, audit.plain.run.ending)
    return GraphAudit(
        right,
        unjudged,
        draws=bool(run.observed("random")),
        saw_all=ended_alike and not unjudged,
        all_right=bool(right) and ended_alike and not (wrong or unjudged),
        culprit=next(iter(named), None),
        unnamed=next(iter(unnamed), None),
        eager_is_wrong=bool(suspects and (right or wrong)) or any(found.stage == "eager" for _, found in wrong),
    )


def accuse_graph(state: DiagnosisState, setup: Setup, call: Observation) -> Reason:
    assert call.miscompile and call.fault
    comparison = state.compare(setup.run(EAGER), setup.run())
    is_claim = not setup.store.can_execute(setup.device)
    if is_claim and comparison.agree:
        return UnprovedGraph(call=call, setup=setup, seen=call, is_claim=True)
    return WrongGraph(
        side=call.device,
        call=call,
        setup=setup,
        miscompile=call.miscompile,
        fault=call.fault,
        difference=next(iter(comparison.differences), None),
        cure=next((each for each in _settings_for(call.miscompile) if _cures(state, setup, each)), None),
    )


def _settings_for(miscompile: Miscompile) -> list[Change]:
    """The less of the compiler that one turns off, the earlier it comes."""
    found = [Change("compiler_setting", name) for name in INDUCTOR_SETTINGS if name == miscompile.setting]
    return [*found, *([_WITHOUT_INDUCTOR] if miscompile.stage in ("inductor", "decompositions") else []), DYNAMO_ALONE]


def _cures(state: DiagnosisState, setup: Setup, setting: Change) -> bool:
    """Inductor still rounds in its own way, so its graphs are judged again. The other backends round as eager does."""
    keeps_inductor = setting.target in INDUCTOR_SETTINGS
    run = optional_run(setup, setting, instrument="compiled" if keeps_inductor else "none")
    eager = setup.run(EAGER)
    if run is None or not same_ending(run.run.ending, eager.run.ending):
        return False
    comparison = state.compare(eager, run)
    if not keeps_inductor:
        return comparison.agree
    unjudged = {call.detail for call in setup.run(instrument="compiled").observed("unaudited")}
    is_judged = run.run.audit is not None and run.run.audit.audited > 0
    is_as_well_judged = is_judged and unjudged.issuperset(call.detail for call in run.observed("unaudited"))
    return is_as_well_judged and not run.observed("miscompiled")
