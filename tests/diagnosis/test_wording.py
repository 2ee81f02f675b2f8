"""What a verdict says is true of the runs behind it."""

import dataclasses

import pytest
from diagnosing import changed, recorded, verdict_from
from msgspec.structs import replace
from runs import result, run

from reprobundle.bundle.model.base import Place
from reprobundle.bundle.model.runs import Change, Ending, Experiment
from reprobundle.diagnosis.comparing.results import compare
from reprobundle.diagnosis.reasons.differences import Unseeded
from reprobundle.reports.findings.phrases import describe_difference, text_of
from reprobundle.reports.verdicts import meaning

CPU, GPU = Experiment("cpu"), Experiment("gpu")
CAST, BACKWARD, FORWARD = "aten._to_copy.default", "aten.elu_backward.default", "aten.addmm.default"


def with_observations(runs, kind, rewritten):
    """Each audit's first observation of that kind gives way to those that `rewritten` makes of it."""
    for each in runs.values():
        if seen := each.observed(kind):
            observations = each.run.audit.observations
            observations[:] = [*(other for other in observations if other.kind != kind), *rewritten(seen[0])]
    return runs.values()


@pytest.mark.parametrize(
    ("operators", "named"), [([CAST, BACKWARD, FORWARD], FORWARD), ([CAST, BACKWARD], BACKWARD), ([CAST], CAST)]
)
def test_a_16_bit_difference_is_placed_at_a_forward_operator_that_computes_if_there_is_one(operators, named):
    manifest, runs = recorded("activations_in_device_dtype")
    runs = with_observations(runs, "low_precision", lambda seen: [replace(seen, operator=each) for each in operators])
    verdict = verdict_from(manifest, runs)
    assert (verdict.cause, verdict.operator) == ("precision", named)


def test_a_16_bit_proof_quotes_the_result_whose_gap_really_falls():
    manifest, runs = recorded("pinned_attention_error")
    on_gpu = {(): (0.924, 0.95), (Change("float32"),): (0.925, 0.9999)}
    for experiment, each in runs.items():
        values = on_gpu.get(experiment.changes, (1, 1)) if experiment.device == "gpu" else (1, 1)
        results = [result([value], line=line, order=line) for line, value in enumerate(values, 1)]
        runs[experiment] = dataclasses.replace(changed(each, stdout="", ending=Ending("finished")), values=results)
    lead = verdict_from(manifest, runs.values()).findings[0]
    assert lead.cause == "precision" and "falls from 0.05 to 0.0001" in lead.proof
    assert "s.py:2" in lead.proof and "0.075" not in lead.proof


@pytest.mark.parametrize("reason", [None, "intermittent"])
def test_a_fault_is_said_to_come_and_go_only_if_a_repeat_of_the_call_was_right(reason):
    manifest, runs = recorded("avg_pool_channels_last_grad")
    runs = with_observations(runs, "wrong", lambda seen: [replace(seen, hits=1, calls=3, reason=reason)])
    summary = verdict_from(manifest, runs).findings[0].summary
    assert ("comes and goes" in summary, "1 of 3" in summary) == (bool(reason),) * 2
    assert ("wrong every time" in summary) == (reason is None)


@pytest.mark.parametrize(
    ("name", "cause"), [("out_of_memory", "runs out of memory"), ("index_out_of_range", "invalid inputs")]
)
def test_a_failure_whose_cause_is_told_is_not_headed_could_not_tell(name, cause):
    manifest, runs = recorded(name)
    verdict = verdict_from(manifest, runs.values())
    assert (verdict.cause, verdict.exit_code) == ("inconclusive", 125) and cause in verdict.findings[0].summary
    assert "a run fails" in meaning(verdict) and "could not tell" not in meaning(verdict)


def test_a_difference_that_nothing_explains_is_headed_could_not_tell():
    manifest, runs = recorded("unaudited_kernel")
    assert meaning(verdict_from(manifest, runs.values())) == "could not tell"


def verdict_when_raising(devices, error, message):
    """The recording also holds an experiment that would explain its results as random draws."""
    manifest, runs = recorded("gemm_on_generated_inputs")
    ending = Ending("exception", error, message, Place("s.py", 6))
    traced = Experiment("gpu", instrument="trace")
    runs[traced] = changed(runs[Experiment("gpu", instrument="audit")], experiment=traced)
    runs = [changed(each, ending=ending) if experiment.device in devices else each for experiment, each in runs.items()]
    return verdict_from(manifest, runs)


@pytest.mark.parametrize(
    ("devices", "error", "message", "reason"),
    [
        (["gpu"], "OutOfMemoryError", "CUDA out of memory. Tried to allocate 80.00 GiB", "runs out of memory"),
        (
            ["gpu"],
            "RuntimeError",
            "Expected all tensors to be on the same device, but found cuda:0 and cpu!",
            "on the wrong device",
        ),
        (["cpu", "gpu"], "RuntimeError", "shape '[3]' is invalid for input of size 2", "on both devices"),
    ],
    ids=["memory", "device", "everywhere"],
)
def test_an_error_that_leaves_nothing_to_compare_is_inconclusive_with_its_reason(devices, error, message, reason):
    verdict = verdict_when_raising(devices, error, message)
    assert (verdict.cause, verdict.exit_code) == ("inconclusive", 125)
    assert reason in verdict.findings[0].summary


def test_an_exception_on_the_gpu_alone_leads_with_no_numeric_experiment():
    verdict = verdict_when_raising(["gpu"], "AttributeError", "module 'torch.cuda' has no attribute 'no_such_thing'")
    assert "raises AttributeError" in verdict.findings[0].summary and verdict.findings[0].line == 6
    assert [trial.experiments for trial in verdict.trials] == [(CPU, GPU)]


@pytest.mark.parametrize(("with_eager_draws", "cause"), [("eager", "rng"), ("compiled", "compiler")])
def test_compiled_code_is_cleared_if_it_agrees_once_it_draws_as_eager_code_does(with_eager_draws, cause):
    manifest, runs = recorded("wrong_compiled_function")
    draw = recorded("gemm_on_generated_inputs")[1][Experiment("gpu", instrument="audit")].observed("random")[0]
    for each in runs.values():
        if each.run.audit and each.run.experiment.device == "gpu":
            each.run.audit.observations.append(draw)
    like = runs[Experiment("gpu", (Change("eager"),)) if with_eager_draws == "eager" else GPU]
    drawn = changed(like, experiment=Experiment("gpu", (Change("eager_draws"),)))
    verdict = verdict_from(manifest, [*runs.values(), drawn])
    assert verdict.cause == cause
    assert ("fallback_random" in verdict.findings[0].advice) == (cause == "rng")


def test_an_audit_that_ends_early_is_not_said_to_have_left_calls_unchecked_beside_a_full_count():
    manifest, runs = recorded("double_softmax_row_sums")
    runs = [changed(each, ending=Ending("timeout")) if each.run.audit else each for each in runs.values()]
    verdict = verdict_from(manifest, runs)
    assert verdict.coverage.audited == verdict.coverage.calls
    assert "GPU audit" in verdict.findings[0].summary and "every operator" not in verdict.findings[0].summary


def test_a_difference_between_two_seeds_names_the_result_and_each_seed():
    (difference,) = compare(run(result([1], "int64")), run(result([0], "int64"))).differences
    proof = text_of(Unseeded(difference=difference)).proof
    assert "the result at s.py:1 is 1 from the first seed and 0 from the second" in proof


def test_a_run_that_is_cut_and_one_that_fails_are_each_given_their_own_ending():
    cut, failed = changed(run(), ending=Ending("finished", steps=32)), changed(run(), ending=Ending("exit", "3"))
    (difference,) = compare(cut, failed).differences
    assert describe_difference(difference, ("on the CPU", "on the GPU")) == (
        "the script finishes its 32 optimizer steps on the CPU and exits with status 3 on the GPU"
    )


def test_calls_in_which_no_fault_was_found_are_not_called_right():
    """The screen misses a fault that the GPU's float64 kernel shares."""
    manifest, runs = recorded("avg_pool_channels_last_grad")
    runs = with_observations(runs, "wrong", lambda seen: [replace(seen, hits=5, calls=24)])
    summary = verdict_from(manifest, runs).findings[0].summary
    assert summary.endswith("It is wrong every time on these inputs.")
