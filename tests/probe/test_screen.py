"""Large and repeated calls, which are screened where they ran before any goes to the judge."""

import pytest
import torch
from probing import PLANT, aten, called

from reprobundle.probe.audit.judging.judge import judge
from reprobundle.probe.audit.live.screen import Screen
from reprobundle.probe.audit.live.worker import Worker


def accused(run):
    assert run.status == 0, run.stderr
    return {event["operator"]: event["fault"] for event in run.events("observed", kind="wrong")}


@pytest.mark.slow
def test_one_wrong_element_is_found_in_a_late_repeat_and_in_a_large_call(probe):
    run = probe(
        PLANT
        + """
    def halve(result, first, *others):
        if first.view(-1)[0] == 7:
            result.view(-1)[101] /= 2
    for name in ("mm", "tanh", "sin"):
        plant(name, halve)
    weight = torch.randn(64, 48)
    for turn in range(400):
        x = torch.randn(4, 64)
        x[0, 0] = 7 if turn == 333 else 0
        x.mm(weight), x.bfloat16().tanh()
    torch.rand(1 << 20).add(1).index_fill(0, torch.tensor(0), 7).sin()
    """,
        instrument="audit",
    )
    found = {operator: (fault["wrong_elements"], fault["index"]) for operator, fault in accused(run).items()}
    assert found == {"aten.mm.default": (1, [2, 5]), "aten.tanh.default": (1, [1, 37]), "aten.sin.default": (1, [101])}
    (tally,) = run.events("tally")
    assert tally["screened"] > 0.8 * tally["calls"] and tally["audited"] == tally["calls"]


@pytest.mark.slow
def test_what_the_judge_accepted_in_one_call_does_not_hide_a_fault_in_the_next(probe):
    run = probe(
        PLANT
        + """
    plant("baddbmm", lambda result, mask, left, right: result[0, 3, 0].mul_(0.5 if left[0, 0, 0] == 7 else 1))
    mask = torch.full((1, 8, 8), torch.finfo(torch.float32).min).triu(1)
    for turn in range(300):
        left = torch.randn(1, 8, 16)
        left[0, 0, 0] = 7 if turn == 290 else 0
        planted_on = torch.ops.aten.baddbmm(mask, left, torch.randn(1, 16, 8))
        torch.nn.functional.gelu(left * 5), planted_on.softmax(-1), (left - torch.inf).add(1)
    """,
        instrument="audit",
    )
    assert {operator: fault["index"] for operator, fault in accused(run).items()} == {"aten.baddbmm.default": [0, 3, 0]}


@pytest.mark.slow
def test_a_nan_born_in_a_screened_call_is_noted_and_an_optimizer_is_screened_in_pieces(probe):
    source = """
        import torch
        weights = [torch.nn.Parameter(torch.randn(size)) for size in (3, 50, 1 << 19)]
        optimizer = torch.optim.AdamW(weights, foreach=True)
        sum(each.square().sum() for each in weights).backward()
        optimizer.step()
        weights[2].detach().log()
        print(weights[1].tolist())
    """
    run = probe(source, instrument="audit")
    assert accused(run) == {} and run.events("tally")[0]["screened"] > 5
    assert [event["operator"] for event in run.events("observed", kind="nan")] == ["aten.log.default"]
    assert run.stdout == probe(source).stdout


def test_a_call_with_few_inputs_is_screened_if_they_lie_far_apart_or_its_result_is_large(probe):
    source = """
    plant("mm", lambda result, left, right: result[5, 7].mul_(0.5 if len(left) == 1501 else 1))
    column = torch.ones(1501, 1)
    column[1:].mm(column.t()), column.mm(column.t())
    torch.empty(2, 1 << 24, dtype=torch.uint8)[:, 0].zero_()
    """
    run = probe(PLANT + source, instrument="audit")
    assert {operator: fault["index"] for operator, fault in accused(run).items()} == {"aten.mm.default": [5, 7]}
    assert [(tally["audited"], tally["screened"]) for tally in run.events("tally")] == [(4, 2)]


def test_a_full_audit_screens_nothing(probe):
    run = probe("import torch\ntorch.ones(1 << 20).exp()\n", instrument="audit", changes=[["unscreened", ""]])
    assert [(tally["audited"], tally["screened"]) for tally in run.events("tally")] == [(2, 0)]


def twice_written(*result):
    at, values = torch.tensor([0, 0, 2]), torch.tensor([5.0, 6.0, 7.0])
    return called(aten.index_put.default, torch.zeros(3), [at], values, returned=torch.tensor(result))


def cast(*result):
    returned = torch.tensor(result, dtype=torch.int32)
    return called(aten._to_copy.default, torch.tensor([1e20, 2.0]), dtype=torch.int32, returned=returned)


@pytest.mark.parametrize(
    ("make", "right", "wrong"),
    [(twice_written, (5.0, 0.0, 7.0), [(4.0, 0.0, 7.0), (5.0, 1.0, 7.0)]), (cast, (77, 2), [(77, 3)])],
)
def test_the_screen_clears_what_the_judge_has_found_to_be_open_and_nothing_more(make, right, wrong):
    screen, call = Screen(Worker()), make(*right)
    judgement = judge(call)
    assert judgement.kind == "unspecified" and screen.check(call, "key") is None
    screen.leave_open(call, "key", judgement.detail)
    assert screen.check(call, "key") == judgement
    assert [screen.check(make(*each), "key") for each in wrong] == [None] * len(wrong)


def test_exact_rounding_mends_a_formula_within_its_bound_and_leaves_a_fault(probe):
    source = """
    plant("sin", lambda result, x: result.mul_(1 + 2**-21))
    plant("cos", lambda result, x: result.mul_(0.5))
    x = torch.linspace(-6, 6, 99)
    for name, function in [("sin", torch.sin), ("gelu", torch.nn.functional.gelu), ("cos", torch.cos)]:
        print(name, torch.equal(function(x), function(x.double()).float()))
    """
    run = probe(PLANT + source, changes=[["exact_rounding", ""]])
    assert run.stdout.split() == ["sin", "True", "gelu", "True", "cos", "False"], run.stderr
