"""Repeated calls, whose errors are read in batches, after the script has gone on."""

import math

import pytest
import torch
from probing import PLANT, called

from reprobundle.probe.audit.live import quick_test
from reprobundle.probe.audit.live.plans import plan_for
from reprobundle.probe.audit.live.quick_test import Comparison, QuickTest
from reprobundle.probe.ops.tensors import storage_id

aten = torch.ops.aten

SCRIPT = """
    import ctypes, os
    def halve(result, first, *others):
        if first[0, 0] == 7:
            result[1, 2] /= 2
    for name in ("mm", "tanh", "cos"):
        plant(name, halve)
    def in_place(x):
        spoils = x.dtype != torch.float64 and x[0, 0] == 7
        torch.exp(x, out=x)[3, 1] *= 0.5 if spoils else 1
        return x
    planted.impl("exp_", in_place, "CPU")
    net, x, weight = torch.nn.Sequential(torch.nn.Tanh()), torch.ones(6, 4).t(), torch.randn(6, 5)
    address = x.data_ptr()
    for turn in range(90):
        x.copy_(torch.arange(24.0).view(4, 6) / 8 + (7 if turn == 70 else 1))
        net(x)
        x.mm(weight)
        x.log() if turn != 80 else (-x).log()
        x.exp_()
        ctypes.memset(address, 0x3F, 96)  # as a kernel does that no operator launches
    for turn in range(9):
        x.fill_(turn - 1).cos()
    os._exit(0)
"""


@pytest.mark.slow
def test_a_late_fault_is_judged_on_its_own_inputs_and_keeps_its_place(probe):
    run = probe(PLANT + SCRIPT, instrument="audit")
    assert run.status == 0, run.stderr
    wrong = run.events("observed", kind="wrong")
    found = [(each["operator"], each["place"]["line"], each["module"], each["fault"]["index"]) for each in wrong]
    assert found == [
        ("aten.tanh.default", 27, "Sequential.0 (Tanh)", [1, 2]),
        ("aten.mm.default", 28, None, [1, 2]),
        ("aten.exp_.default", 30, None, [3, 1]),
        ("aten.cos.default", 33, None, [1, 2]),
    ]
    assert float(wrong[2]["fault"]["expected"]) == pytest.approx(math.exp(7 + 19 / 8))
    assert wrong[0]["inputs"] == [{"name": "self", "dtype": "float32", "shape": [4, 6], "strides": [1, 4]}]
    assert [each["place"]["line"] for each in run.events("observed", kind="nan")] == [29]
    (tally,) = run.events("tally")
    assert tally["audited"] == tally["calls"] and [hits for hits, _ in tally["counts"]].count(1) >= 5


def test_a_call_is_rebuilt_with_its_strides_overlaps_and_alignment():
    memory, other = torch.randn(40).bfloat16(), torch.randn(1, 3).expand(4, 3)
    live = {"self": memory[3:15].view(3, 4).t(), "tensor1": memory[9:21].view(4, 3), "tensor2": other, "value": 0.5}
    call = called(aten.addcmul.default, *list(live.values())[:3], value=0.25)
    plan = plan_for(call, ("0",), 1 << 20)
    before, copies = [each.clone() for each in list(live.values())[:3]], plan.copy_inputs(live)
    memory.zero_()
    *rebuilt, value = plan.arguments_as_they_were(copies).values()
    assert value == 0.5 and all(map(torch.equal, rebuilt, before))
    assert [(each.dtype, each.stride()) for each in rebuilt] == [
        (each.dtype, each.stride()) for each in list(live.values())[:3]
    ]
    assert [each.storage_offset() for each in rebuilt[:2]] == [3, 9]
    assert storage_id(rebuilt[0]) == storage_id(rebuilt[1]) != storage_id(rebuilt[2])


@pytest.mark.parametrize(
    "make",
    [
        lambda: called(aten.index_select.default, torch.ones(3), 0, torch.tensor([1])),
        lambda: called(aten.div.Tensor, torch.tensor([2**60 + 1]), torch.tensor([3])),
        lambda: called(aten.sin.out, torch.ones(3), out=torch.ones(3)),
        lambda: called(aten.sin.default, torch.ones(1 << 17)),
    ],
    ids=["an index could bring the GPU down", "float64 would not hold its input", "out may be resized", "too large"],
)
def test_some_calls_never_wait(make):
    call = make()
    assert plan_for(call, tuple(call.outputs), 1 << 20) is None


def test_integers_that_are_only_values_wait():
    tokens = torch.tensor([[5, 2**60 + 1]])
    call = called(aten.cat.default, [tokens, tokens], 1)
    plan = plan_for(call, ("0",), 1 << 20)
    assert plan.reference(plan.copy_inputs(call.arguments).wide)[0]["0"].tolist() == [[5, 2**60 + 1] * 2]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_outputs_tested_together_get_what_each_gets_alone(dtype):
    torch.manual_seed(0)
    tests = [QuickTest(True, False, False, 0.0), QuickTest(False, False, False, 0.0)]
    tests += [QuickTest(False, by_row, True, share) for by_row in (False, True) for share in (1e-6, 1e-4)]
    comparisons, expected = [], []
    for test in tests:
        for size in (1e-3, 1e3):
            for factor in (1, 0.5, math.nan, math.inf):
                reference = (torch.rand(4, 3, dtype=torch.float64).t() + 1) * size
                actual = reference.to(dtype, copy=True)
                actual[2, 3] *= factor
                comparisons.append(Comparison(test, reference, actual, None))
                expected.append(factor == 1)
    alone = [ratio for (ratio,) in quick_test.times_bound(list(map(quick_test.error_of, comparisons)))]
    groups, errors = zip(*quick_test.errors_together(comparisons))
    together = dict(each for pair in zip(groups, quick_test.times_bound(errors)) for each in zip(*pair))
    assert len(groups) == 4 and [ratio <= 1 for ratio in alone] == expected
    assert [together[position] for position in range(len(alone))] == pytest.approx(alone, rel=1e-4)
