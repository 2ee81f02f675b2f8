"""The bound of a holder is measured on its CPU path. Other formulas, right and wrong, stand for the GPU."""

import ctypes
import gc
from collections import Counter

import pytest
import torch
from torch import nn

from reprobundle.probe.base.hooks import instruments_off
from reprobundle.probe.kernels.holders.held import Work, name_of_culprit
from reprobundle.probe.kernels.holders.judging import Given, Precision, judge, sample_of
from reprobundle.probe.kernels.holders.snapshot import Snapshot
from reprobundle.probe.kernels.holders.structure import UncopyableError


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, *args):
        return self.formula(*args)


def judged(formula, args, actual, most=1 << 30, products=0):
    with instruments_off:
        snapshot = Snapshot({"self": Formula(formula), "args": args, "kwargs": {}}, 1 << 30, "cpu")
        return judge(
            snapshot, {"result": Given(tuple(actual.shape), sample_of(actual, most))}, None, Precision(0.0, products)
        )


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def attention(q, k, v):
    return (q @ k.mT / 8).softmax(-1) @ v


def tf32(tensor):
    return (tensor.view(torch.int32) & ~0x1FFF).view(torch.float32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_another_correct_kernel_passes_and_a_dropped_key_does_not(dtype):
    q, k, v = (normal(4, 50, 64, dtype=dtype, seed=seed) for seed in range(3))
    fused = nn.functional.scaled_dot_product_attention
    assert judged(attention, (q, k, v), fused(q, k, v)).kind == "right"
    outcome = judged(attention, (q, k, v), fused(q, k[:, :-1], v[:, :-1]))
    assert outcome.kind == "wrong" and not outcome.faults[0].marginal


def test_a_long_row_may_be_added_in_order():
    x = normal(16, 20_000) + 1
    total = torch.zeros(16)
    for column in x.T:
        total += column
    assert judged(lambda x: x.sum(1), (x,), total).kind == "right"


def test_terms_that_cancel_may_lose_their_digits():
    x = normal(1000) / 10 - 4
    assert judged(lambda x: torch.erfc(-x), (x,), 1 + torch.erf(x)).kind == "wrong"
    assert judged(lambda x: 1 + torch.erf(x), (x,), 1 + torch.erf(x)).kind == "right"


def test_tf32_in_a_product_is_marginal_and_bfloat16_in_a_sum_is_not():
    a, b = normal(64, 256), normal(256, 64, seed=1)
    assert judged(torch.mm, (a, b), tf32(a) @ tf32(b)).faults[0].marginal
    # Had an operator made the product, with TF32 off, no kernel would have that excuse.
    assert not judged(torch.mm, (a, b), tf32(a) @ tf32(b), products=1).faults[0].marginal
    assert not judged(lambda a: a.sum(1), (a,), a.bfloat16().sum(1).float()).faults[0].marginal


@pytest.mark.parametrize(
    ("formula", "actual"),
    [
        (lambda x, mask: x.topk(3).indices, lambda x, mask: x.topk(3).indices.flip(-1)),
        (lambda x, mask: x.tanh(), lambda x, mask: x.tanh() * mask),
        (lambda x, mask: x.T, lambda x, mask: x),
    ],
    ids=["order", "padding", "shape"],
)
def test_a_mismatch_that_may_be_no_fault_decides_nothing(formula, actual):
    args = normal(6, 10), torch.arange(6)[:, None] < 4
    assert judged(formula, args, actual(*args)).kind == "undecided"


def test_a_kernel_that_is_bound_to_its_buffers_is_not_launched_again():
    launches = []
    assert judged(ctypes.CFUNCTYPE(None)(lambda: launches.append(1)), (), normal(3)).kind == "no_reference"
    assert not launches


def test_a_tensor_whose_memory_was_freed_is_not_read():
    x = normal(100)
    x.untyped_storage().resize_(0)
    with pytest.raises(UncopyableError):
        judged(torch.tanh, (x,), normal(100))


def test_a_snapshot_forgets_the_id_of_a_module_that_is_gone():
    module = nn.Tanh()
    snapshot = Snapshot({"self": module, "args": (), "kwargs": {}}, 0, "cpu")
    assert id(module) in snapshot.modules
    del module
    gc.collect()
    assert not snapshot.modules


def test_a_fault_in_a_sample_is_placed_in_the_whole_output():
    x = normal(40, 50)
    fault = judged(torch.tanh, (x,), x.tanh().index_fill(1, torch.tensor([49]), 5), most=500).faults[0]
    assert (fault.elements, fault.index[1]) == (500, 49)


@pytest.mark.parametrize(
    ("kernels", "has_extension", "holders", "name"),
    [
        (["triton.a"], False, ["function.F"], "triton.a"),
        (["triton.a"], True, ["function.F"], "function.F"),
        (["triton.a", "triton.b"], False, ["function.F"], "function.F"),
        (["triton.a", "triton.b"], False, ["function.F", "function.G"], "module.M"),
    ],
)
def test_a_fault_gets_the_narrowest_name_that_is_certain(kernels, has_extension, holders, name):
    work = Work(Counter((each, None) for each in kernels), has_extension, holders={each: {} for each in holders})
    assert name_of_culprit(work, "module.M") == name
