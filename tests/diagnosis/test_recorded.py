"""Bundles captured on an NVIDIA H200 or H100, judged again with no GPU."""

import json
import venv

import numpy as np
import pytest
import safetensors.numpy
import torch
from bundles import RECORDED, REPOSITORY, accusations, rewrite
from diagnosing import recorded, verdict_from
from msgspec.structs import replace

from reprobundle.bundle.read import open_bundle
from reprobundle.probe.base.switches import WORKAROUNDS
from reprobundle.replay.session import without_running

EXPECTED = {
    name: case
    for folder in ("cases", "field", "reports", "rules")
    for name, case in json.loads((REPOSITORY / "benchmarks" / folder / "expected.json").read_text()).items()
}
# The operator in the recording of each case that leaves it open. Any other such case must name none.
OPERATORS = {
    "activations_in_device_dtype": "aten.elu.default",
    "copy_result_to_host": "aten._to_copy.default",
    "diverging_loss": "aten.log.default",
    "diverging_training": "aten.native_batch_norm.default",
    "eight_bit_overflow": "aten._to_copy.default",
    "gated_half_decoder": "aten.convolution.default",
    "graph_with_position": "aten.select.int",
    "side_stream_prefetch": "aten.mean.default",
    "half_decoder_image": "aten.convolution.default",
    "small_gradient_convolution": "aten.convolution_backward.default",
    "log_exp_round_trip_to_int": "aten._to_copy.default",
    "lstm_with_dropout": "aten.random_.default",
    "pinned_attention_error": "aten._scaled_dot_product_efficient_attention.default",
    "resnet_training_step": "aten.convolution.default",
    "seeded_mlp_training_forward": "aten.native_dropout.default",
}
GPU_ONLY = (
    "late_nan",
    "large_llama_reply",
    "graph_decode_steps",
    "graph_with_position",
    "graph_for_each_batch_size",
    "flex_training_step",
)
POOLING = RECORDED / "avg_pool_channels_last_grad.zip"


def judged(workspace, bundle):
    done = workspace.run("replay", "--no-exec", "--json", bundle)
    assert done.status == done.json["exit_code"], done.stderr
    return done.json


# Format 1 has no run that follows NaN to its origin.
UNTRACED = [RECORDED / "diverging_training.zip", RECORDED / "eight_bit_overflow.zip"]


@pytest.mark.parametrize("bundle", UNTRACED, ids=lambda path: path.stem)
def test_nan_in_a_format_1_bundle_is_no_match(workspace, bundle):
    verdict = judged(workspace, bundle)
    assert (verdict["cause"], verdict["recorded_cause"]) == ("inconclusive", "match")
    assert verdict["symptom"] in ("NaN in a result", "infinity in a result")


# Nor does it say whether a kernel went round torch, which a verdict from the GPU alone needs to know.
CPU_CUT_OFF = RECORDED / "slow_on_cpu.zip"


def test_a_format_1_bundle_with_no_cpu_run_does_not_clear_the_gpu(workspace):
    verdict = judged(workspace, CPU_CUT_OFF)
    assert (verdict["cause"], verdict["basis"]) == ("inconclusive", "gpu-only")


# Nor does it have an audit of compiled graphs.
WHOLE_RUNS_ONLY = RECORDED / "wrong_compiled_function.zip"


def test_a_format_1_bundle_blames_the_compiler_and_names_no_operator(workspace):
    verdict = judged(workspace, WHOLE_RUNS_ONLY)
    assert (verdict["cause"], verdict["operator"], verdict["side"]) == ("compiler", None, "gpu")


# Only the reporter's code can judge these kernels.
OF_OTHER_KERNELS = sorted((RECORDED / "kernels").glob("*.zip"))


@pytest.mark.parametrize("bundle", OF_OTHER_KERNELS, ids=lambda path: path.stem)
def test_a_kernel_outside_aten_is_named_by_its_runs_and_only_claimed_without_its_code(bundle):
    (manifest, runs), expected = recorded(f"kernels/{bundle.stem}"), EXPECTED[bundle.stem]
    verdict = verdict_from(manifest, runs.values())
    assert verdict.cause in expected["causes"] and (expected["operator"] or "") in verdict.operator
    assert expected["sides"] is None or verdict.side in expected["sides"]
    with open_bundle(bundle) as opened:
        claimed = without_running(opened, None)
    assert claimed.exit_code == 125
    assert [each.operator for each in claimed.findings if each.reason == "claimed_kernel"] == [verdict.operator]


@pytest.mark.parametrize(
    "bundle",
    sorted({*RECORDED.glob("*.zip"), *RECORDED.glob("format2/*.zip")} - {*UNTRACED, CPU_CUT_OFF, WHOLE_RUNS_ONLY}),
    ids=lambda path: path.stem,
)
def test_the_expected_cause_is_reached_again(tmp_path, bundle):
    unclaimed = rewrite(bundle, tmp_path / "bundle.zip", lambda manifest, members: manifest.update(verdict=None))
    with open_bundle(unclaimed) as opened:
        verdict, expected = without_running(opened, None), EXPECTED[bundle.stem]
    assert verdict.cause in expected["causes"]
    if expected["operator"]:
        assert expected["operator"] in verdict.operator
    else:
        assert verdict.operator == OPERATORS.get(bundle.stem)
    assert expected["sides"] is None or verdict.side in expected["sides"]
    assert expected.get("module", "") in (verdict.findings[0].module or "")
    assert verdict.basis == ("gpu-only" if bundle.stem in GPU_ONLY else "recorded")
    assert verdict.recorded_gpu and verdict.reproduced is None


@pytest.mark.parametrize(
    ("name", "workaround"),
    [
        ("format2/fused_path_with_switch", "DECODER_USE_FUSED_NORM=0"),
        ("format2/conv_feature_map", WORKAROUNDS["no_tf32"].paste),
        ("conv_feature_map", None),
    ],
)
def test_a_workaround_is_given_only_if_a_recorded_run_had_that_very_text(name, workaround):
    manifest, runs = recorded(name)
    assert verdict_from(manifest, runs.values()).workaround == workaround


def test_an_overflow_names_the_layer_that_overflowed_and_not_the_one_after(workspace):
    lead = judged(workspace, RECORDED / "format2/half_decoder_image.zip")["findings"][0]
    assert lead["module"] == "Sequential.3 (Conv2d)" and "limit of 65,504" in lead["summary"]


def test_with_no_torch_to_judge_the_evidence_that_is_the_reason(workspace, tmp_path):
    venv.create(tmp_path / "bare")
    done = workspace.run("replay", "--no-exec", "--python", tmp_path / "bare/bin/python", "--json", POOLING)
    assert done.status == 125 and "needs torch, which is not installed" in done.json["findings"][0]["summary"]


def test_a_gpu_assertion_is_shown_with_the_error_that_the_cpu_gives(workspace):
    (finding,) = judged(workspace, RECORDED / "index_out_of_range.zip")["findings"]
    assert (finding["line"], finding["confirmed"]) == (6, True)
    assert "invalid inputs at index_out_of_range.py:6. The CPU run raises IndexError (index out" in finding["summary"]


def test_an_output_of_the_wrong_size_is_not_described_as_a_wrong_element():
    with open_bundle(POOLING) as bundle:
        runs = bundle.recordings
    for each in runs:
        if each.observed("wrong"):
            each.run.audit.observations[:] = [
                replace(seen, fault=replace(seen.fault, actual="5", expected="6 elements", wrong_size=True))
                if seen.fault
                else seen
                for seen in each.run.audit.observations
            ]
    summary = verdict_from(bundle.manifest, runs).findings[0].summary
    assert "is wrong on the GPU: its output has a size of 5, and the reference gives 6 elements." in summary


def test_with_the_right_output_in_its_evidence_the_kernel_is_cleared(workspace, tmp_path):
    def correct(manifest, members):
        (evidence,) = (seen["evidence"] for seen in accusations(manifest))
        image = torch.zeros(2, 4, 5, 5, requires_grad=True)
        torch.nn.functional.avg_pool2d(image, 3, stride=1, padding=1).sum().backward()
        storages, view = safetensors.numpy.load(members[evidence["member"]]), evidence["outputs"]["0"]["tensor"]
        right = torch.empty_strided(view["shape"], view["strides"]).copy_(image.grad)
        storages[view["storage"]] = np.frombuffer(bytes(right.untyped_storage()), np.uint8)
        members[evidence["member"]] = safetensors.numpy.save(storages)

    verdict = judged(workspace, rewrite(POOLING, tmp_path / "bundle.zip", correct))
    assert (verdict["cause"], verdict["recorded_cause"]) == ("inconclusive", "kernel")
    assert "kernel" not in {finding["cause"] for finding in verdict["findings"]}
    assert any("does not bear that out" in limit for limit in verdict["limits"])


@pytest.mark.parametrize(
    "change", [{"evidence": None}, {"operator": "aten.from_file.default"}], ids=["none kept", "file operator"]
)
def test_an_accusation_that_cannot_be_checked_is_only_the_reporters_claim(workspace, tmp_path, change):
    bundle = rewrite(
        POOLING, tmp_path / "bundle.zip", lambda manifest, members: accusations(manifest)[0].update(change)
    )
    verdict = judged(workspace, bundle)
    (claim,) = (finding for finding in verdict["findings"] if finding["cause"] == "kernel")
    assert (verdict["cause"], claim["confirmed"]) == ("inconclusive", False)
    assert "reporter's claim" in claim["proof"]


def test_the_terminal_verdict_gives_cause_line_proof_and_advice_as_plain_text(workspace, tmp_path):
    def shout(manifest, members):
        manifest["runs"][0]["stdout"] = "\x1b[2Jcleared\n"

    done = workspace.run("replay", "--no-exec", rewrite(POOLING, tmp_path / "bundle.zip", shout))
    assert done.stdout.startswith(
        "Verdict: kernel (a defect)\n  Cause      aten.avg_pool2d_backward.default is wrong on the GPU"
    )
    assert "Where      avg_pool_channels_last_grad.py:8\n" in done.stdout
    assert "Proof" in done.stdout and "What to do" in done.stdout
    assert "\\x1b[2Jcleared" in done.stdout and "\x1b" not in done.stdout
