"""When a script's failed assertion is put down to its own tolerance."""

import pytest
from msgspec.structs import replace
from test_compare import result, run

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.base import Place
from reprobundle.bundle.model.runs import Ending, Experiment
from reprobundle.diagnosis.elimination import EXACT_ROUNDING
from reprobundle.diagnosis.failures import obstacle
from reprobundle.diagnosis.lab import Lab
from reprobundle.diagnosis.strictness import check_too_strict

FINISHED = Ending("finished")
FAILED = Ending("exception", "AssertionError", place=Place("s.py", 1))
NEAR = 1 + 1e-7


def recording(side, value, ending, line=1, changes=()):
    values = [result([value], line=line)]
    return Recording(replace(run().run, experiment=Experiment(side, changes), ending=ending), values)


def finding(on_gpu=NEAR, ending=FAILED, line=1, rounded_on_gpu=1.0, rounded_ending=FAILED):
    cpu, gpu = recording("cpu", 1.0, FINISHED, line), recording("gpu", on_gpu, ending, line)
    rounded = [
        recording(side, value, rounded_ending, line, (EXACT_ROUNDING,))
        for side, value in (("cpu", 1.0), ("gpu", rounded_on_gpu))
    ]
    return check_too_strict(Lab([cpu, gpu, *rounded]), cpu, gpu)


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
    assert finding(**otherwise) is None


def test_a_missing_attention_kernel_is_no_symptom_for_float32_to_cure():
    ending = Ending("exception", "RuntimeError", "No available kernel. Aborting execution.")
    assert "does not implement" in obstacle(recording("gpu", 1.0, ending)).summary
