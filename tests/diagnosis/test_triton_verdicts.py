"""A script whose Triton kernels have no CPU path."""

from pathlib import Path

import pytest

pytest.importorskip("triton", minversion="3.6", reason="the simulated launches need Triton 3.6")


@pytest.mark.slow
def test_a_race_is_named_with_its_line_though_the_cpu_cannot_run_the_script(workspace):
    source = (Path(__file__).resolve().parents[2] / "benchmarks/field/expert_totals.py").read_text()
    workspace.write("s.py", source.replace("512", "16"))
    verdict = workspace.capture("--yes", "--minimize-time", "0", "s.py", gpu=True)["verdict"]
    assert (verdict["cause"], verdict["operator"], verdict["side"]) == ("kernel", "triton.total_kernel", "gpu")
    assert verdict["basis"] == "gpu-only"
    assert "race on totals at s.py:11" in verdict["findings"][0]["summary"]
