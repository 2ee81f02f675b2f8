"""What healthy AMD libraries do, imitated on the CPU after their sources."""

import os
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from probing import aten, called, halve_largest, normal, seeded, spoiled  # noqa: F401

from reprobundle.probe.audit import labels
from reprobundle.probe.audit.judging.judge import judge
from reprobundle.probe.audit.live.screen import undisturbed
from reprobundle.probe.audit.live.snapshot import clone_mutated_inputs, observe_on_device, run_again, with_relaxation
from reprobundle.probe.base import switches
from reprobundle.probe.ops.operators import describe

GEOMETRY = [1, 1], [1, 1], [1, 1], False, [0, 0], 1


def on(architecture, call):
    return judge(replace(call, architecture=architecture))


def is_gross(judgement):
    return judgement.kind == "wrong" and not judgement.is_marginal


@pytest.mark.parametrize("name", ["miopen_rnn_backward", "_cudnn_rnn_backward"])
def test_a_backward_pass_that_overwrites_its_reserve_is_repeated_from_the_reserve_as_it_was(name):
    def kernel(*args):
        reserve = args[-2]
        gradient = reserve.float()
        reserve.add_(1)
        return gradient

    operator = replace(describe(getattr(aten, name).default), overload=kernel)
    live = operator.bind((normal(3),), {"reserve": torch.ones(4, dtype=torch.uint8)})
    returned, call = observe_on_device(operator, live, lambda: operator.invoke(live))
    repeats = [operator.invoke(clone_mutated_inputs(operator, call.arguments)), run_again(call, live).outputs["0"]]
    assert [each.tolist() for each in repeats] == [returned.tolist()] * 2
    assert live["reserve"].tolist() == [2] * 4


@pytest.fixture
def rocm(monkeypatch):
    """A build for ROCm, whose convolutions give `rocm.spoil` of the right result."""
    convolve, move = F.conv2d, torch.Tensor.to
    monkeypatch.setattr(torch.version, "hip", "7.1")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.Tensor, "to", lambda x, *to, **how: x if to == ("cuda",) else move(x, *to, **how))
    monkeypatch.setattr(F, "conv2d", lambda *args: monkeypatch.spoil(convolve(*args)))
    monkeypatch.delenv("MIOPEN_TF32_OVERRIDE", raising=False)
    switches._convolves_in_tf32.cache_clear()
    yield monkeypatch
    switches._convolves_in_tf32.cache_clear()


@pytest.mark.parametrize(
    ("spoil", "variable", "label"),
    [(lambda x: x * 1.002, "0", None), (lambda x: x.half().float(), "0", labels.TF32), (lambda x: x, "1", labels.TF32)],
    ids=["a fault", "seen in a trial", "asked for"],
)
def test_torchs_switch_alone_does_not_let_miopen_use_tf32(rocm, spoil, variable, label):
    rocm.spoil = spoil
    rocm.setenv("MIOPEN_TF32_OVERRIDE", variable)
    assert torch.backends.cudnn.allow_tf32
    call = called(aten.convolution.default, normal(2, 8, 9, 9), normal(4, 8, 3, 3), None, *GEOMETRY)
    judgement = judge(with_relaxation(replace(spoiled(call, lambda output: output * 1.002), architecture="gfx942")))
    assert judgement.low_precision == label if label else is_gross(judgement)


def test_the_experiment_without_tf32_takes_it_from_miopen_too(probe, monkeypatch):
    monkeypatch.setitem(os.environ, "MIOPEN_TF32_OVERRIDE", "1")
    source = "import os, torch\nprint(os.environ['MIOPEN_TF32_OVERRIDE'])\n"
    assert probe(source, changes=[["no_tf32", ""]]).stdout == "0\n"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_miopen_may_add_a_weight_gradient_up_image_by_image(dtype):
    images, grads = normal(512, 16, 6, 6, dtype=dtype).float().relu(), normal(512, 32, 6, 6, dtype=dtype).float()
    weight, rest = torch.zeros(32, 16, 3, 3), ([0], *GEOMETRY, [False, True, False])
    total = weight.to(dtype)
    for grad, image in zip(grads.split(1), images.split(1)):
        total = (total.float() + aten.convolution_backward(grad, image, weight, *rest)[1]).to(dtype)
    inputs = (each.to(dtype) for each in (grads, images, weight))
    call = called(aten.convolution_backward.default, *inputs, *rest, returned=(None, total, None))
    assert (on("gfx1100", call).kind, on("sm_90", call).kind) == ("ok", "wrong")
    assert on("gfx1100", call).low_precision.reason == "running_totals"
    assert is_gross(on("gfx1100", spoiled(call, lambda output: -output)))


def test_miopens_batch_norm_may_take_its_variance_in_one_pass():
    image, grad, weight = normal(64, 16) + 300, normal(64, 16), torch.ones(16)
    mean = image.mean(0)
    inverse_std = ((image * image).mean(0) - mean * mean + 1e-5).rsqrt()
    arguments = image, weight, 0 * weight, None, None, True, 0.1, 1e-5
    returned = (image - mean) * inverse_std, mean, inverse_std
    forward = called(aten.miopen_batch_norm.default, *arguments, returned=returned)
    grads = aten.native_batch_norm_backward(grad, image, weight, None, None, mean, inverse_std, True, 1e-5, [True] * 3)
    arguments = image, grad, weight, None, None, mean, inverse_std, 1e-5
    backward = called(aten.miopen_batch_norm_backward.default, *arguments, returned=grads)
    for call in (forward, backward):
        assert (on("gfx1100", call).low_precision, on("sm_90", call).kind) == (labels.ONE_PASS_VARIANCE, "wrong")
        assert is_gross(on("gfx1100", spoiled(call, halve_largest)))


def flushed(values):
    values = values.half().float()
    return values * (values.abs() >= torch.finfo(torch.float16).tiny)


def test_an_mi200_may_flush_denormals_in_a_fused_activation():
    left, right = (normal(64, 256) * 1e-4).half(), normal(256, 64).half()
    returned = (flushed(left) @ flushed(right)).relu().half()
    call = called(aten._addmm_activation.default, torch.zeros(64).half(), left, right, returned=returned)
    assert (on("gfx90a", call).low_precision, on("gfx942", call).kind) == (labels.FLUSHED_DENORMALS, "wrong")
    assert is_gross(on("gfx90a", spoiled(call, halve_largest)))


@pytest.mark.skipif(
    not hasattr(aten, "_scaled_dot_product_cudnn_attention"), reason="this torch has no fused attention"
)
def test_an_mi200_may_flush_denormals_inside_attention():
    query, key, value, grad = (flushed(normal(1, 2, 128, 64) * size) for size in (1, 1, 1, 1e-3))
    weights = (query @ key.mT / 8).softmax(-1)
    scores = flushed(weights * (grad @ value.mT - (grad * (weights @ value)).sum(-1, keepdim=True)))
    returned = tuple(each.half() for each in (scores @ key / 8, scores.mT @ query / 8, flushed(weights).mT @ grad))
    inputs = (each.half() for each in (grad, query, key, value))
    call = called(aten._scaled_dot_product_flash_attention_backward.default, *inputs, returned=returned)
    assert (on("gfx90a", call).low_precision, on("gfx942", call).kind) == (labels.FLUSHED_DENORMALS, "wrong")


def truncated(values):
    return (values.contiguous().view(torch.int32) & -0x10000).view(torch.float32)


@pytest.mark.skipif(
    not hasattr(aten, "_scaled_dot_product_cudnn_attention"), reason="this torch has no fused attention"
)
@pytest.mark.parametrize("mean", [0, 3])
def test_composable_kernels_attention_may_truncate_to_bfloat16(mean):
    query, key, value = ((normal(1, 2, 256, 64) + shift).bfloat16().float() for shift in (0, 0, mean))
    scores = query @ key.mT / 8
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    returned = (truncated(truncated(weights) @ value / weights.sum(-1, keepdim=True)).bfloat16(),)
    inputs = (each.bfloat16() for each in (query, key, value))
    call = called(aten._scaled_dot_product_flash_attention.default, *inputs, returned=returned)
    assert on("gfx942", call).kind == "ok"
    assert is_gross(on("gfx942", spoiled(call, halve_largest)))


@pytest.mark.skipif(not hasattr(aten, "miopen_ctc_loss"), reason="this torch does not use MIOpen's CTC loss")
@pytest.mark.parametrize("steps", [20, 300])
def test_the_gradient_that_miopens_ctc_loss_returns_is_judged(steps):
    scores, targets = normal(steps, 2, 12).requires_grad_(), torch.randint(1, 12, (steps // 2,), dtype=torch.int32)
    lengths = [steps] * 2, [steps // 4] * 2
    loss = F.ctc_loss(scores.log_softmax(-1), targets.long(), *lengths, reduction="none")
    (gradient,) = torch.autograd.grad(loss.sum(), scores)

    def judged(gradient):
        arguments = scores.detach().log_softmax(-1), targets, *lengths, 0, True, False
        return on("gfx1100", called(aten.miopen_ctc_loss.default, *arguments, returned=(loss.detach(), gradient)))

    assert judged(gradient).kind == "ok"
    assert is_gross(judged(halve_largest(gradient.clone())))


@pytest.mark.skipif(not hasattr(torch._C, "_get_miopen_immediate"), reason="this torch lacks MIOpen's immediate mode")
def test_the_screens_own_calls_start_no_search_and_leave_the_switches_as_they_were(monkeypatch):
    tuning = [True]
    monkeypatch.setattr(torch.version, "hip", "7.1")
    monkeypatch.setattr(torch._C, "_cuda_tunableop_is_enabled", lambda: True, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_tunableop_tuning_is_enabled", lambda: tuning[-1], raising=False)
    monkeypatch.setattr(torch._C, "_cuda_tunableop_tuning_enable", tuning.append, raising=False)
    with undisturbed(describe(aten.convolution.default)):
        assert (torch._C._get_miopen_immediate(), tuning[-1]) == (True, False)
    assert (torch._C._get_miopen_immediate(), tuning[-1]) == (False, True)
