"""Whole captures on the simulated GPU. Real ones are in test_recorded.py and benchmarks/."""

import pytest


def outline(verdict):
    return verdict["cause"], verdict["operator"], verdict["side"], verdict["exit_code"]


def test_several_causes_are_all_listed_and_the_kernel_leads(verdict_of):
    verdict = verdict_of(
        """
        from torch import nn
        net = nn.Sequential(nn.Conv2d(4, 4, 3), nn.AvgPool2d(3, 1, 1), nn.Dropout()).to(dev)
        net[0].to(memory_format=torch.channels_last)
        net(torch.randn(2, 4, 8, 8).to(dev, memory_format=torch.channels_last)).square().sum().backward()
        print(net[0].weight.grad.flatten().tolist())
        """,
        faults="pooling",
    )
    assert outline(verdict) == ("kernel", "aten.avg_pool2d_backward.default", "gpu", 1)
    assert [finding["cause"] for finding in verdict["findings"] if finding["confirmed"]][:3] == [
        "kernel",
        "rng",
        "precision",
    ]
    lead = verdict["findings"][0]
    assert (lead["line"], lead["module"]) == (7, "Sequential.1 (AvgPool2d)")
    assert "right on contiguous inputs" in lead["advice"]


def test_a_fault_only_in_bfloat16_is_laid_neither_to_precision_nor_to_the_environment(verdict_of):
    verdict = verdict_of("a = torch.randn(8, 8).to(dev, torch.bfloat16)\nprint((a @ a).tolist())", faults="bfloat16")
    assert outline(verdict) == ("kernel", "aten.mm.default", "gpu", 1)


def test_a_fault_that_comes_and_goes_is_a_kernel_with_a_hit_rate(verdict_of):
    body = "x = torch.randn(2, 8).to(dev)\nprint(sum(x.softmax(-1) for _ in range(200)).tolist())"
    verdict = verdict_of(body, faults="occasional")
    assert outline(verdict) == ("kernel", "aten._softmax.default", "gpu", 1)
    assert 0.01 < verdict["findings"][0]["figures"]["hit_rate"] < 0.3


def test_a_wrong_kernel_leads_even_if_no_result_shows_it(verdict_of):
    verdict = verdict_of("torch.ones(3, device=dev).tanh()\nprint(torch.ones(1, device=dev).item())", faults="nan")
    assert outline(verdict) == ("kernel", "aten.tanh.default", "gpu", 1)
    assert "agree all the same" in verdict["findings"][0]["proof"]


def test_a_precision_that_trips_an_assertion_leads_the_rounding_that_is_left(verdict_of):
    verdict = verdict_of(
        """
        image, weight = torch.rand(2, 4, 8, 8) + 1, torch.rand(4, 4, 3, 3)
        result, exact = torch.conv2d(image.to(dev), weight.to(dev)).cpu(), torch.conv2d(image, weight)
        print(int((torch.ones(1, device=dev) * 2).log() * 2**24))
        torch.testing.assert_close(exact, result)
        """
    )
    assert [finding["cause"] for finding in verdict["findings"]] == ["precision", "rounding"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("print(torch.ones(1).item())", "does not use the GPU"),
        ("print((torch.ones(1, device=dev) + (dev == 'cpu')).item())", "another path on each device"),
    ],
    ids=["no GPU work", "other work"],
)
def test_what_no_experiment_explains_is_inconclusive_with_its_reason(verdict_of, body, reason):
    verdict = verdict_of(body)
    assert (verdict["cause"], verdict["exit_code"]) == ("inconclusive", 125)
    assert reason in verdict["findings"][0]["summary"]


def test_results_fed_by_the_clock_are_not_blamed_on_the_gpu(verdict_of):
    verdict = verdict_of("import time\nprint(torch.tensor(time.time_ns(), device=dev).item())")
    assert verdict["cause"] == "inconclusive" and "clock" in verdict["findings"][0]["summary"]


def test_truncation_is_named_as_the_place_where_rounding_grows(verdict_of):
    verdict = verdict_of("x = torch.tensor([2.0], device=dev).exp().log()\nprint(x.long().tolist())")
    assert outline(verdict) == ("rounding", "aten._to_copy.default", None, 0)
    assert verdict["findings"][0]["figures"]["margin"] < 1e-6


def test_a_printed_error_is_laid_to_the_precision_that_makes_it_large(verdict_of):
    verdict = verdict_of(
        """
        image, weight = torch.rand(2, 4, 8, 8) + 1, torch.rand(4, 4, 3, 3)
        result = torch.conv2d(image.to(dev), weight.to(dev)).log().cpu()
        print((result - torch.conv2d(image, weight).log()).abs().max().item())
        """
    )
    assert [finding["cause"] for finding in verdict["findings"]] == ["precision", "rounding"]


def test_an_unaudited_kernel_keeps_float32_from_proving_precision(verdict_of):
    verdict = verdict_of("""
        weights = torch.rand(4).to_sparse().to_dense()
        print(2 * weights.to(dev, torch.bfloat16 if dev == "cuda" else None))
    """)
    assert outline(verdict) == ("inconclusive", "aten._to_sparse.default", None, 125)
    assert verdict["coverage"]["unaudited"] == {"aten._to_sparse.default": 1, "aten._to_dense.default": 1}


def test_with_no_gpu_a_wrong_compiled_function_is_still_found(verdict_of):
    verdict = verdict_of(
        """
        backend = lambda graph, inputs: lambda *args: [each * 1.01 for each in graph(*args)]
        print(torch.compile(lambda x: x.sin(), backend=backend)(torch.rand(3)).tolist())
        """,
        gpu=False,
    )
    assert (*outline(verdict), verdict["basis"]) == ("compiler", "aten.sin.default", "cpu", 1, "cpu-only")
    assert verdict["workaround"] == 'import torch; torch.compiler.set_stance(force_backend="eager")'


def test_with_no_gpu_an_unseeded_script_is_rng_but_not_cleared(workspace):
    workspace.write("s.py", "import torch\nprint(torch.rand(3, device='cuda').tolist())\n")
    verdict = workspace.capture("s.py")["verdict"]
    assert (*outline(verdict), verdict["basis"]) == ("rng", "aten.rand.default", None, 125, "cpu-only")
    assert any("No GPU was checked" in limit for limit in verdict["limits"])
