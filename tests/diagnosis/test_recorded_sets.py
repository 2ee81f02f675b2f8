"""Every case of the benchmark sets for kernels outside ATen, as benchmarks/slim.py left its GPU's bundle."""

import json

import pytest
from bundles import RECORDED, REPOSITORY
from diagnosing import recorded, verdict_from

from reprobundle.bundle.read import open_bundle
from reprobundle.replay.session import without_running

CASES = {
    f"{folder}/{name}": case
    for folder in ("compiled", "field", "liger", "planted", "reports")
    for name, case in json.loads((REPOSITORY / "benchmarks" / folder / "expected.json").read_text()).items()
}


def test_a_healthy_model_whose_draws_cannot_be_levelled_is_not_accused():
    """In this recording, the run with Dynamo alone kept the dropout in attention that it was to do without."""
    manifest, runs = recorded("sets/compiled/bert_with_other_draws")
    assert verdict_from(manifest, runs.values()).findings[0].reason == "other_draws"


@pytest.mark.parametrize("name", CASES)
def test_its_runs_give_the_expected_verdict(name):
    (manifest, runs), expected = recorded(f"sets/{name}"), CASES[name]
    verdict = verdict_from(manifest, runs.values())
    assert verdict.cause in expected["causes"]
    assert (expected.get("operator") or "") in (verdict.operator or "")
    assert verdict.side in (expected.get("sides") or [verdict.side])
    assert expected.get("module", "") in (verdict.findings[0].module or "")
    assert verdict.workaround or not expected.get("workaround")


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("liger/", "planted/"))])
def test_with_no_code_run_a_planted_fault_is_only_claimed_and_a_healthy_model_is_cleared(name):
    with open_bundle(RECORDED / f"sets/{name}.zip") as bundle:
        verdict, at_capture = without_running(bundle, None), bundle.manifest.verdict
    claimed = [each.operator for each in verdict.findings if each.reason == "claimed_kernel"]
    is_planted = CASES[name]["causes"] == ["kernel"]
    assert (verdict.exit_code, claimed) == ((125, [at_capture.operator]) if is_planted else (0, []))
