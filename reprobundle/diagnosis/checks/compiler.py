"""Whether torch.compile changes a script's results by more than rounding can, and where it goes wrong."""

from dataclasses import replace

from reprobundle.bundle.model.runs import Change, Experiment
from reprobundle.diagnosis.checks.compiled_graphs import (
    DYNAMO_ALONE,
    GraphAudit,
    accuse_graph,
    audit_graphs,
    optional_run,
)
from reprobundle.diagnosis.checks.random_rounding import beyond_rounding
from reprobundle.diagnosis.comparing.results import Comparison, Difference, compare
from reprobundle.diagnosis.reasons.base import Reason
from reprobundle.diagnosis.reasons.caveats import Note
from reprobundle.diagnosis.reasons.compiler import (
    GraphsJudged,
    OpenInCompiledCode,
    OtherDraws,
    SoundGraphs,
    UnprovedGraph,
    WrongCompiler,
    WrongGraph,
    WrongTrace,
)
from reprobundle.diagnosis.reasons.differences import CompiledDraws, CompiledRounding
from reprobundle.diagnosis.runs.audit import NO_DROPOUT, Audit
from reprobundle.diagnosis.runs.endings import non_numeric_failure
from reprobundle.diagnosis.runs.setup import EAGER, Setup
from reprobundle.diagnosis.runs.store import NotRunError
from reprobundle.diagnosis.state import DiagnosisState
from reprobundle.probe.base.operator_names import is_higher_order

# A fault may lie between graphs that are each right, so a larger gap is still held against random rounding.
_LARGEST_GAP_THAT_GRAPHS_CLEAR = 0.05


def spare_the_cpu(state: DiagnosisState) -> None:
    """A CPU's compiles are slow, need a C++ compiler, and say nothing of the GPU's. Older bundles have only those."""
    reference, subject = state.pair
    if not state.first_runs[subject].run.compiled or (reference.device, subject.device) != ("cpu", "gpu"):
        return
    if not any(each.run.experiment == Experiment("cpu") for each in reference.store.recordings):
        reference.settings.add(EAGER)
        subject.expect(instrument="compiled")  # which is likely to be the longest run


def examine_compiler(state: DiagnosisState) -> None:
    compiled = [each for each in state.audits.values() if each.plain.run.compiled and EAGER not in each.setup.settings]
    for audit in compiled:
        audit.setup.expect(instrument="compiled")
        audit.setup.expect(EAGER)
    graphs = [audit_graphs(audit) for audit in compiled]
    found = list(filter(None, (_examine(state, *each) for each in zip(compiled, graphs, strict=True))))
    wrong = [reason for reason in found if reason.cause == "compiler"]
    if wrong:
        state.add(replace(wrong[0], side="both") if len({each.side for each in wrong}) == 2 else wrong[0])
        return
    for reason in found:
        if reason.cause == "inconclusive":
            state.add(reason)
    state.compiling = [reason for reason in found if reason.cause != "inconclusive"]
    for each in graphs:
        state.caveats.append(
            GraphsJudged(each.right, each.unjudged, each.draws) if each.right else Note.COMPILED_NOT_AUDITED
        )


def set_compiling_aside(state: DiagnosisState) -> None:
    """Where compiling is one innocent cause of the difference, the others are looked for in eager mode."""
    reference, subject = state.pair
    if not (state.compiling or EAGER in reference.settings) or compare(*state.plain_runs()).agree:
        return
    # Where it is no cause at all, this still saves each later run its compiles.
    if state.compiling or _is_no_cause(reference, subject):
        for reason in state.compiling:
            state.add(reason)
        for setup in state.setups:
            setup.settings.add(EAGER)


def _is_no_cause(reference: Setup, subject: Setup) -> bool:
    eager = subject.run(EAGER)
    return compare(eager, subject.run()).agree and not compare(reference.run(), eager).agree


def _examine(state: DiagnosisState, audit: Audit, graphs: GraphAudit) -> Reason | None:
    if left_open := _open_in_compiled_code(state, audit):
        return left_open
    if graphs.culprit:
        accused = accuse_graph(state, audit.setup, graphs.culprit)
        if graphs.draws or (isinstance(accused, WrongGraph) and accused.cure is not None):
            return accused
        # A graph that Dynamo got wrong may contradict its own inputs, and each later stage then makes its own of it.
        return _wrong_trace(audit.setup, _dynamo_against_eager(state, audit.setup)) or accused
    if graphs.eager_is_wrong:
        return None
    reason = _compiled_against_eager(state, audit, graphs)
    if graphs.unnamed and not (reason and reason.cause == "compiler"):
        return UnprovedGraph(place=graphs.unnamed.place, setup=audit.setup, seen=graphs.unnamed, is_claim=False)
    return reason


def _open_in_compiled_code(state: DiagnosisState, audit: Audit) -> Reason | None:
    """Eager flex_attention ignores the blocks of a mask. Its reference obeys them, as the compiled kernel does."""
    setup = audit.setup
    for call in audit.main.observed("unspecified"):
        if is_higher_order(call.operator) and not compare(setup.run(EAGER), setup.run()).agree:
            replaced = optional_run(setup, Change("replace", call.operator))
            if replaced and state.compare(replaced, setup.run()).agree:
                return OpenInCompiledCode(call=call)
    return None


def _compiled_against_eager(state: DiagnosisState, audit: Audit, graphs: GraphAudit) -> Reason | None:
    setup = audit.setup
    compiled, eager = setup.run(), setup.run(EAGER)
    comparison = state.compare(eager, compiled)
    if comparison.agree or not eager.finished or non_numeric_failure(compiled):
        return None
    place = comparison.differences[0].place
    draws = (
        graphs.draws if graphs.saw_all else any(each.device == setup.device for each in audit.main.observed("random"))
    )
    if compiled.finished and draws:
        comparison = state.compare(eager, setup.run(Change("eager_draws")))
        if comparison.agree:
            return CompiledDraws(place=place)
        if audit.draws_inside_kernels and NO_DROPOUT not in setup.settings:
            return _without_fused_dropout(state, audit, graphs, comparison.differences[0])
    by_dynamo = _dynamo_against_eager(state, setup)
    is_cleared = graphs.all_right and by_dynamo is not None and by_dynamo.agree
    if is_cleared and not draws and comparison.gap <= _LARGEST_GAP_THAT_GRAPHS_CLEAR:
        return SoundGraphs(place=place, calls=graphs.right)
    if in_dynamo := _wrong_trace(setup, by_dynamo):
        # Libraries take other paths while they are traced, and those may draw more numbers or fewer.
        return OtherDraws(place=in_dynamo.place, difference=in_dynamo.difference) if graphs.draws else in_dynamo
    wrong = beyond_rounding(setup, eager, comparison)
    if wrong is None:
        return CompiledRounding(place=place)
    if is_cleared and draws:
        return OtherDraws(place=wrong.place, difference=wrong)
    return WrongCompiler(side=setup.device, place=wrong.place, setup=setup, difference=wrong)


def _without_fused_dropout(state: DiagnosisState, audit: Audit, graphs: GraphAudit, difference: Difference) -> Reason:
    """Compiled code may be given another attention kernel, and each draws its mask in its own way."""
    undropped = replace(audit.setup, settings=audit.setup.settings | {NO_DROPOUT})
    try:
        reason = _compiled_against_eager(state, replace(audit, setup=undropped), graphs)
        is_comparable = undropped.run().finished and undropped.run(EAGER).finished
    except NotRunError:
        is_comparable = False
    if not is_comparable:
        return OtherDraws(place=difference.place, difference=difference)
    if reason and reason.cause in ("compiler", "inconclusive"):
        return reason
    return CompiledDraws(place=difference.place, in_attention=True)


def _dynamo_against_eager(state: DiagnosisState, setup: Setup) -> Comparison | None:
    eager, traced = setup.run(EAGER), optional_run(setup, DYNAMO_ALONE)
    return state.compare(eager, traced) if traced and traced.finished and eager.finished else None


def _wrong_trace(setup: Setup, comparison: Comparison | None) -> WrongTrace | None:
    difference = (
        None if comparison is None or comparison.agree else beyond_rounding(setup, setup.run(EAGER), comparison)
    )
    if difference is None:
        return None
    searched = optional_run(setup, DYNAMO_ALONE, instrument="compiled")
    call = next(iter(searched.observed("miscompiled")), None) if searched else None
    return WrongTrace(side=setup.device, call=call, place=difference.place, setup=setup, difference=difference)
