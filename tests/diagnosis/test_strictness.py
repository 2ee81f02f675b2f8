"""When a script's failed assertion is put down to its own tolerance."""

import pytest
from diagnosing import changed, recorded, verdict_from
from msgspec.structs import replace
from runs import result, run

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.base import Place
from reprobundle.bundle.model.runs import Change, Ending, Experiment
from reprobundle.diagnosis.runs.endings import Failure, non_numeric_failure

FINISHED = Ending("finished")
FAILED = Ending("exception", "AssertionError", place=Place("s.py", 1))
NEAR = 1 + 1e-7


def recording(device, value, ending, line=1, changes=()):
    values = [result([value], line=line)]
    return Recording(replace(run().run, experiment=Experiment(device, changes), ending=ending, used_gpu=True), values)


def finding(on_gpu=NEAR, ending=FAILED, line=1, rounded_on_gpu=1.0, rounded_ending=FAILED):
    plain = [recording("cpu", 1.0, FINISHED, line), recording("gpu", on_gpu, ending, line)]
    alike = [
        {"instrument": "audit"},
        {"instrument": "trace"},
        {"repeat": 1},
        {"repeat": 2},
        {"changes": (Change("float64"),)},
    ]
    again = [changed(each, experiment=replace(each.run.experiment, **how)) for each in plain for how in alike]
    rounded = [
        recording(device, value, rounded_ending, line, (Change("exact_rounding"),))
        for device, value in (("cpu", 1.0), ("gpu", rounded_on_gpu))
    ]
    return verdict_from(recorded("double_softmax_row_sums")[0], [*plain, *again, *rounded]).findings[0]


def test_an_assertion_that_the_correctly_rounded_value_fails_too_is_rounding():
    assert (finding().cause, finding().line) == ("rounding", 1)
    assert "fails on the GPU alone" in finding().summary


@pytest.mark.parametrize(
    "otherwise",
    [
        {"on_gpu": 1.1},
        {"on_gpu": 1.0},
        {"line": 2},
        {"ending": replace(FAILED, error="ValueError")},
        {"rounded_on_gpu": NEAR},
        {"rounded_ending": replace(FAILED, place=Place("s.py", 2))},
    ],
    ids=["far apart", "the same value", "another line", "another error", "still apart", "fails elsewhere"],
)
def test_anything_less_proves_nothing(otherwise):
    assert (finding(**otherwise).reason, finding().reason) == ("unexplained", "assertion_too_strict")


def test_a_missing_attention_kernel_is_no_symptom_for_float32_to_cure():
    ending = Ending("exception", "RuntimeError", "No available kernel. Aborting execution.")
    assert non_numeric_failure(recording("gpu", 1.0, ending)) is Failure.NOT_IMPLEMENTED


@pytest.mark.parametrize(
    ("types", "failure"),
    [
        ("(float) and bias type (c10::BFloat16)", Failure.MIXED_DTYPES),
        ("(torch.cuda.FloatTensor) and weight type (torch.cuda.HalfTensor)", Failure.MIXED_DTYPES),
        ("(torch.FloatTensor) and weight type (torch.cuda.FloatTensor)", Failure.WRONG_DEVICE),
        ("(torch.cuda.FloatTensor) and weight type (torch.FloatTensor)", Failure.WRONG_DEVICE),
    ],
)
def test_a_convolutions_mismatch_is_of_devices_only_if_it_names_two(types, failure):
    ending = Ending("exception", "RuntimeError", f"Input type {types} should be the same")
    assert non_numeric_failure(recording("gpu", 1.0, ending)) is failure
