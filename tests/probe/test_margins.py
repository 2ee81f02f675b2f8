"""Excesses that are too slight to count as a defect, and the gross ones that they must not hide."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from probing import PLANT, aten, called, halve_largest, narrow_product, normal, seeded, spoiled  # noqa: F401

from reprobundle.probe.audit import labels
from reprobundle.probe.audit.judging.judge import judge

LOW = torch.linspace(-110, -80, 4096)
GEOMETRY = [1, 1], [2, 2], [1, 1], False, [0, 0]


def standing(call):
    judgement = judge(call)
    return judgement.kind if judgement.kind != "wrong" else "marginal" if judgement.is_marginal else "gross"


@pytest.mark.parametrize("scale", [1.0, 65536.0])
def test_a_gate_that_underflows_is_marginal(scale):
    grad = torch.full_like(LOW, scale)
    calls = [
        called(aten.silu.default, LOW),
        called(aten.silu_backward.default, grad, LOW),
        called(aten.glu.default, torch.cat([LOW * scale, LOW])),
        called(aten.glu_backward.default, grad, torch.cat([LOW, LOW]), 0),
    ]
    found = {standing(call) for call in calls}
    assert "marginal" in found and found <= {"marginal", "ok"}


def test_a_fault_beside_an_underflow_is_gross():
    assert standing(spoiled(called(aten.silu.default, torch.cat([LOW, torch.ones(1)])), halve_largest)) == "gross"


def test_a_marginal_output_does_not_hide_a_gross_one():
    right = [LOW.sigmoid(), torch.ones(1).sigmoid()]
    flushed = right[0] * (right[0] > 5e-37)

    def sigmoids(*returned):
        return standing(called(aten._foreach_sigmoid.default, [LOW, torch.ones(1)], returned=list(returned)))

    assert (sigmoids(flushed, right[1]), sigmoids(flushed, right[1] / 2)) == ("marginal", "gross")


def test_the_tail_of_noise_is_marginal_but_not_one_element_of_that_size_nor_a_shift_of_all():
    call = called(aten.tanh.default, 1 + torch.rand(4000))
    miss = judge(spoiled(call, lambda output: output * 2)).miss

    def off_by(times_bound):
        return standing(spoiled(call, lambda _: (miss.reference + times_bound * miss.allowed).float()))

    alone = torch.zeros(4000).index_fill(0, torch.tensor(7), 1.5)
    assert off_by(normal(4000) * 0.3 + alone) == "marginal"
    assert off_by(normal(4000) * 0.3 + alone * 10) == off_by(alone) == off_by(1.5) == "gross"


def test_a_halved_bfloat16_element_and_a_convolution_that_is_slightly_off_are_gross():
    product = narrow_product(normal(8, 512, dtype=torch.bfloat16), normal(512, 8, dtype=torch.bfloat16))
    assert standing(spoiled(product, halve_largest)) == "gross"
    convolution = called(aten.convolution.default, normal(2, 8, 9, 9), normal(4, 8, 3, 3), None, *GEOMETRY, 1)
    assert standing(spoiled(convolution, lambda output: output * 1.002)) == "gross"


def test_a_copy_has_no_margin():
    assert standing(spoiled(called(aten.clone.default, torch.tensor([1e-38])), halve_largest)) == "gross"


def depthwise_gradient(scale):
    """From a kernel that rounds each product to float16."""
    image, grad = normal(4, 24, 16, 16, dtype=torch.float16), (normal(4, 24, 16, 16) * scale).half()
    patches = F.unfold(image.float(), 5, padding=2).view(4, 24, 25, -1)
    total = (patches * grad.float().view(4, 24, 1, -1)).half().float().sum((0, 3)).half().view(24, 1, 5, 5)
    arguments = grad, image, torch.zeros_like(total), [0], *GEOMETRY, 24, [False, True, False]
    return called(aten.convolution_backward.default, *arguments, returned=(None, total, None))


def test_float16_products_that_underflow_are_a_matter_of_precision():
    call = depthwise_gradient(6e-8)
    assert (judge(call).kind, judge(call).low_precision) == ("ok", labels.UNDERFLOW)
    assert judge(replace(call, architecture="cpu")).low_precision == labels.UNDERFLOW
    assert judge(depthwise_gradient(1.0)).low_precision.detail == "float16"
    assert standing(spoiled(depthwise_gradient(1e-6), halve_largest)) == "gross"


def faults(run):
    assert run.status == 0, run.stderr
    hits = [hits for hits, _ in run.events("tally")[0]["counts"]]
    return [
        (event["operator"], event["fault"]["marginal"], count, bool(event["stored"]))
        for event, count in zip(run.events("observed"), hits)
        if event["kind"] == "wrong"
    ]


FLUSHING = """
    def spoil(result, x):
        result.mul_(result > 5e-37)
        if x[0] == 7:
            result[0] /= 2
    x = torch.linspace(-110, -80, SIZE)
"""


@pytest.mark.slow
@pytest.mark.parametrize("size", [64, 600_000], ids=["judged", "screened"])
def test_marginal_calls_do_not_hide_a_later_gross_one(probe, size):
    calls = """
    plant("sigmoid", spoil)
    for turn in range(8):
        x[0] = 7 if turn == 6 else -110
        x.sigmoid()
    """
    run = probe(PLANT + FLUSHING.replace("SIZE", str(size)) + calls, instrument="audit")
    assert [each[:3] for each in faults(run)] == [("aten.sigmoid.default", True, 7), ("aten.sigmoid.default", False, 1)]


@pytest.mark.slow
def test_marginal_faults_leave_the_room_for_evidence(probe):
    calls = """
    for name in ("sigmoid", "exp", "erfc"):
        plant(name, spoil)
    for first in (-110, 7):
        x[0] = first
        x.sigmoid(), x.exp(), torch.cat([x[:1], torch.linspace(9, 9.2, 64)]).erfc()
    """
    found = faults(probe(PLANT + FLUSHING.replace("SIZE", "64") + calls, instrument="audit"))
    assert [kept for _, marginal, _, kept in found if marginal] == [True, False, False]
    assert [kept for _, marginal, _, kept in found if not marginal] == [True] * 3


@pytest.mark.parametrize(("name", "position"), [("_linalg_eigh", 0), ("_linalg_svd", 1)])
def test_jacobi_rotations_may_lose_what_they_do_on_an_h100_and_no_more(name, position):
    """At order 128 it leaves the values 274 eps too large."""
    matrix = normal(128, 128)
    operator, matrix = getattr(aten, name).default, matrix + matrix.T

    def verdict(ulps, architecture):
        outputs = list(operator(matrix))
        outputs[position] = outputs[position] * (1 + ulps * 2.0**-23)
        return judge(replace(called(operator, matrix, returned=tuple(outputs)), architecture=architecture)).kind

    assert [verdict(274, "sm_90"), verdict(274, "cpu"), verdict(2000, "sm_90")] == ["ok", "wrong", "wrong"]
