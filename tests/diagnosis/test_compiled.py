"""What the diagnosis makes of the audit of compiled graphs."""

import pytest
from diagnosing import changed, recorded, verdict_from
from msgspec.structs import replace

from reprobundle.bundle.model.audit import AuditSummary, Fault, Observation
from reprobundle.bundle.model.base import Place
from reprobundle.bundle.model.compiler import Miscompile
from reprobundle.bundle.model.runs import Change, Experiment
from reprobundle.diagnosis.runs.store import NotRunError, RunStore

EAGER = Change("eager")
PADDING, AOT_EAGER, DYNAMO = (
    Change("compiler_setting", each) for each in ("comprehensive_padding", "aot_eager", "eager")
)
FAULT = Fault("0", 3, 4, [2], "1", "2", 900.0, "the CPU")


def seen(kind="miscompiled", **found):
    miscompile = Miscompile(0, "inductor", operators=("aten.sum.default",), **found)
    place = Place("script.py", 7)
    return Observation(kind, "aten.sum.default", "gpu", "", place, None, [], fault=FAULT, miscompile=miscompile)


class Runs:
    """A script whose compiled results on the GPU are not eager mode's."""

    def __init__(self):
        self.manifest, self.runs = recorded("wrong_compiled_function")
        self.wrong, self.right = self.runs[Experiment("gpu")], self.runs[Experiment("gpu", (EAGER,))]

    def add(self, like, *changes, observations=None):
        audit = None if observations is None else AuditSummary(2, 1, observations)
        experiment = Experiment("gpu", changes, "none" if audit is None else "compiled")
        self.runs[experiment] = changed(like, experiment=experiment, audit=audit)

    def verdict(self, live=True):
        def refuse(experiment):
            raise NotRunError(experiment)

        refuse.expect = refuse.cancel = lambda experiments: None
        return verdict_from(self.manifest, RunStore(self.runs.values(), refuse if live else None, ("gpu",) * live))


@pytest.fixture
def runs():
    return Runs()


@pytest.mark.parametrize("setting_cures", [True, False])
def test_the_workaround_is_the_narrowest_setting_that_was_shown_to_work(runs, setting_cures):
    wrong = [seen(stage="inductor", setting="comprehensive_padding")]
    runs.add(runs.wrong, observations=wrong)
    runs.add(runs.right, PADDING, observations=[] if setting_cures else wrong)
    runs.add(runs.right, AOT_EAGER)
    verdict = runs.verdict()
    assert (verdict.cause, verdict.operator, verdict.findings[0].line) == ("compiler", "aten.sum.default", 7)
    assert verdict.workaround == (
        "import torch._inductor.config; torch._inductor.config.comprehensive_padding = False"
        if setting_cures
        else 'import torch; torch.compiler.set_stance(force_backend="aot_eager")'
    )
    assert "claim" not in verdict.findings[0].proof and "reporter's claim" in runs.verdict(live=False).findings[0].proof


def test_a_wrong_graph_that_no_result_shows_is_only_a_claim_from_the_record(runs):
    runs.add(runs.right)
    runs.add(runs.right, observations=[seen(stage="inductor")])
    assert (runs.verdict().cause, runs.verdict(live=False).cause) == ("compiler", "inconclusive")


def test_a_wrong_graph_that_was_not_narrowed_needs_the_results_to_bear_it_out(runs):
    runs.add(runs.wrong, observations=[seen()])
    assert (runs.verdict().cause, runs.verdict().operator) == ("compiler", None)
    runs.add(runs.right)
    assert runs.verdict().findings[0].reason == "unproved_graph"


@pytest.mark.parametrize("observations", [[], [seen(stage="inductor")]])
def test_dynamo_is_blamed_if_it_changes_the_results_alone(runs, observations):
    runs.add(runs.wrong, observations=observations)
    runs.add(runs.wrong, DYNAMO)
    runs.add(runs.wrong, DYNAMO, observations=[replace(seen(stage="dynamo", is_reused=True), fault=None)])
    lead = runs.verdict().findings[0]
    assert (lead.cause, lead.operator, lead.figures["stage"]) == ("compiler", "aten.sum.default", "dynamo")


def test_dynamo_is_not_blamed_for_graphs_that_draw(runs):
    runs.add(runs.wrong, observations=[replace(seen("random"), fault=None, miscompile=None)])
    runs.add(runs.wrong, Change("eager_draws"))
    runs.add(runs.wrong, DYNAMO)
    assert runs.verdict().findings[0].reason == "other_draws"


def test_right_graphs_do_not_clear_a_large_difference(runs):
    runs.add(runs.wrong, observations=[])
    runs.add(runs.right, DYNAMO)
    assert runs.verdict().findings[0].reason == "wrong_compiler"


def test_right_graphs_clear_a_small_difference_with_no_jitter_and_no_compile_on_the_cpu(runs):
    result = runs.right.results[0]
    nearly = type(runs.right)(runs.wrong.run, [type(result)(**{**vars(result), "values": result.values * 1.001})])
    runs.add(nearly)
    runs.add(nearly, observations=[])
    runs.add(runs.right, DYNAMO)
    on_cpu = Experiment("cpu", (EAGER,))
    runs.runs[on_cpu] = changed(runs.runs.pop(Experiment("cpu")), experiment=on_cpu)
    runs.runs = {each: run for each, run in runs.runs.items() if "jitter" not in str(each)}
    verdict = runs.verdict()
    assert (verdict.cause, verdict.findings[0].reason, verdict.exit_code) == ("rounding", "sound_graphs", 0)
    assert not any("not audited" in note for note in verdict.limits)
