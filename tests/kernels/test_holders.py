"""Modules and Functions that hold kernels of their own, on the simulated GPU."""

import shutil
from pathlib import Path

import pytest
from probed import probed

HERE = Path(__file__).parent
WRONG = {
    "module.WrongTail",
    "module.WrongScale",
    "module.WrongScaleIn16Bits",
    "module.WrongInPlace",
    "module.WrongSecondOutput",
    "function.WrongGradient",
    "function.WrongBackwardAlone",
    "function.WrongFused",
}
pytestmark = pytest.mark.slow


def on_gpu(script, **plan):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(HERE.parent / "simulated_gpu"))
        run, _ = probed(HERE, side="gpu", script=script, **plan)
    assert run.ending.kind == "finished", run.stderr
    return run


def observed(run, kind):
    return {each.operator: each for each in run.audit.observations if each.kind == kind}


def printed(run):
    return dict(line.split(" ", 1) for line in run.stdout.splitlines() if " " in line)


@pytest.fixture(scope="module")
def audit():
    return on_gpu("holders_script.py", instrument="audit")


def test_every_wrong_holder_is_accused_and_no_healthy_one(audit):
    wrong = observed(audit, "wrong")
    assert wrong.keys() == WRONG
    assert all(each.fault.against == "cpu_path" and not each.fault.marginal for each in wrong.values())
    tail = wrong["module.WrongTail"]
    assert (tail.module, tail.fault.wrong_elements, tail.fault.index[1]) == ("Sequential.1 (WrongTail)", 8, 95)


def test_a_function_with_no_cpu_path_is_judged_by_the_module_around_it(audit):
    assert observed(audit, "wrong")["function.WrongFused"].module == "ChoosesWrongly"
    assert "function.HealthyFused" not in observed(audit, "unaudited")


def test_a_holder_that_cannot_be_judged_is_unaudited(audit):
    names = {"module.NoCpuPath", "module.NativeOnly", "module.Draws", "module.Hooked"}
    assert observed(audit, "unaudited").keys() == names


def test_a_change_that_no_holder_accounts_for_keeps_the_run_from_being_cleared(audit):
    assert audit.audit.foreign == ["native code"]


def test_no_native_code_is_given_cpu_tensors(audit):
    assert "CPU pointer" not in audit.stdout and "native code" not in audit.stdout


def test_the_cpu_path_leaves_no_trace_in_the_script(audit):
    assert printed(audit)["effects"] == "2 [True, True] 2 2.0 True"
    assert audit.stdout.count("called") == audit.stderr.count("called") == 2


def test_replacing_a_holder_gives_the_script_its_cpu_paths_outputs_and_gradients(audit):
    replaced = on_gpu("holders_script.py", changes=[["replace", name] for name in WRONG - {"module.WrongScale"}])
    before, after = printed(audit), printed(replaced)
    for wrong, healthy in [
        ("WrongInPlace", "HealthyInPlace"),
        ("WrongGradient", "HealthySquare"),
        ("WrongBackwardAlone", "HealthySquare"),
        ("ChoosesWrongly", "Chooses"),
    ]:
        assert before[wrong] != before[healthy] == after[healthy] == after[wrong]
    assert after["WrongScale"] == before["WrongScale"]


@pytest.mark.parametrize(("arguments", "foreign"), [([], []), (["outside"], ["libfused.so"])])
def test_a_library_is_found_by_what_it_writes_and_is_cleared_only_if_all_that_was_in_holders(arguments, foreign):
    run = on_gpu("native_script.py", arguments=arguments, instrument="audit")
    assert observed(run, "wrong").keys() == {"module.WrongIntoZeros", "module.WrongOnIntermediate"}
    assert not observed(run, "unaudited")
    assert run.audit.foreign == foreign


def test_a_kernel_with_no_cpu_path_is_held_against_its_twin_in_the_cpus_run(workspace):
    shutil.copy(HERE / "twins_script.py", workspace.folder)
    options = "--yes", "--minimize-time", "0"
    verdict = workspace.capture(*options, "twins_script.py", "backward", "float32", gpu=True)["verdict"]
    assert (verdict["cause"], verdict["operator"], verdict["side"]) == ("kernel", "function.FusedTanh", None)
    # The last block is the first that the backward pass reaches.
    assert [each["module"] for each in verdict["findings"]] == ["Sequential.1 (Block)"]
