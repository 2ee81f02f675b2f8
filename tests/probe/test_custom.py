"""Custom operators and those that take functions."""

import math
import sys
from dataclasses import replace

import pytest
import torch
from probing import called, halve_largest, normal

from reprobundle.probe.audit.call import Call
from reprobundle.probe.audit.judging.judge import judge
from reprobundle.probe.kernels import flex
from reprobundle.probe.kernels.registered import implementations, reproducer
from reprobundle.probe.kernels.registered.cpu_path import CpuPath

pytestmark = pytest.mark.skipif(torch.__version__ < (2, 10), reason="older releases lack these ways to register")

# To the dispatcher, the pretend GPU's tensors are CPU tensors. So each operator chooses its implementation itself.
REGISTER = """
    import ctypes, os, random, torch
    library = torch.library.Library("mine", "DEF")
    def register(name, cpu, gpu, schema="(Tensor x) -> Tensor"):
        library.define(name + schema)
        library.impl(name, lambda *given: (gpu if given[0].is_cuda else cpu)(*given), "CompositeExplicitAutograd")
        return getattr(torch.ops.mine, name)
    def hidden(out, x):
        ctypes.memmove(out.data_ptr(), x.data_ptr(), 4 * x.numel())
        return out
    start = torch.manual_seed(0).get_state()
    x = torch.arange(1.0, 5.0).cuda()
"""
FAULTY = """
    def fill(x, out):
        out.copy_(x * 2)
    def fill_three(x, out):
        out[:3].add_(x[:3] + x[:3])
    out = torch.zeros(4).cuda()
    register("drops_tail", fill, fill_three, "(Tensor x, Tensor(a!) out) -> ()")(x, out)
    out.tolist()
    register("hidden_wrong", lambda x: x * 2, lambda x: hidden(torch.empty_like(x), x))(x).tolist()
    register("finds_fewer", lambda x: x.nonzero()[:, 0], lambda x: x[:3].add(0).nonzero()[:, 0])(x).tolist()
"""
OTHERS = """
    positions = lambda x: torch.arange(5001, 5005).to(x.device)
    exact = lambda x: x * (positions(x) * 0.7).sin()
    register("rounds_otherwise", exact, lambda x: x * (positions(x) / 10 * 7).sin())(x)
    register("narrows_angles", exact, lambda x: x * (positions(x) * 0.7).half().float().sin())(x)

    calls = []
    register("noisy", lambda x: (calls.append(1), print("again", flush=True), x * 2)[2], lambda x: x + x)(x)
    register("removes", lambda x: (os.remove("script.py"), x * 3)[1], lambda x: x + x)(x)
    register("saves", lambda x: (torch.save(x, "script.py"), x * 3)[1], lambda x: x + x)(x)
    register("crashes", lambda x: os.abort(), lambda x: x + x)(x)
    register("draws", lambda x: x * torch.rand(4), lambda x: x + x)(x)
    register("draws_in_python", lambda x: x * random.random(), lambda x: x + x)(x)
    print(calls, "register" in open("script.py").read(), torch.equal(torch.get_rng_state(), start))

    def padded(x):
        result = x.new_empty(8)
        result[:4] = x * 2
        return result
    register("leaves_padding", padded, lambda x: torch.cat([x + x, x]))(x)
    register("other_order", lambda x: x.nonzero()[:, 0], lambda x: x.nonzero()[:, 0].flip(0))(x)

    for name, make in (("fills_empty", torch.empty_like), ("fills_zeros", torch.zeros_like)):
        body = lambda x: hidden(make(x), x).mul(2)
        register(name, body, body)(x)
    holder = torch.nn.Identity()
    holder.forward = register("hidden_right", lambda x: x * 1, lambda x: hidden(torch.empty_like(x), x))
    holder(x)
    register("holds_wrong_call", lambda x: 2 * (2 * x).sigmoid() - 1, torch.tanh)(x)
    with torch.autocast("cpu", torch.bfloat16):
        print(register("casts", None, lambda x: x[None] @ x[:, None])(x).dtype)
"""


def named(run, kind):
    return {event["operator"].split(".")[1] for event in run.events("observed", kind=kind)}


@pytest.mark.slow
def test_custom_operators_are_seen_inside_and_held_against_their_cpu_paths(probe, monkeypatch):
    monkeypatch.setenv("SIMULATED_FAULTS", "halved")
    run = probe(REGISTER + FAULTY + OTHERS, simulated_gpu=True, side="gpu", instrument="audit")
    assert run.stdout == "[] True True\ntorch.bfloat16\n", run.stderr
    assert named(run, "wrong") == {"drops_tail", "hidden_wrong", "finds_fewer", "narrows_angles", "tanh"}
    assert named(run, "unaudited") == {"fills_empty", "fills_zeros"}
    assert named(run, "unspecified") == {"other_order"}
    fault = run.events("observed", kind="wrong", operator="mine.drops_tail.default")[0]["fault"]
    assert (fault["output"], fault["index"], fault["against"], fault["confirmed_by"]) == ("out", [3], "cpu_path", None)
    assert len(run.events("entered")) == 1


@pytest.mark.slow
def test_replacing_a_custom_operator_gives_the_script_the_cpus_outputs(probe):
    changes = [["replace", f"mine.{name}.default"] for name in ("drops_tail", "hidden_wrong", "finds_fewer")]
    run = probe(REGISTER + FAULTY, simulated_gpu=True, side="gpu", changes=changes)
    assert [values for *_, values in run.results] == [[2, 4, 6, 8], [2, 4, 6, 8], [0, 1, 2, 3]], run.stderr


@pytest.mark.parametrize(("place", "kind"), [(0, "unspecified"), (500, "wrong")])
def test_a_lone_element_is_excused_only_at_a_jump(place, kind):
    with torch.library._scoped_library("jumping", "DEF") as library:
        library.define("above(Tensor x) -> Tensor")
        library.impl("above", lambda x: (x > 1).to(x.dtype), "CPU")
        values = torch.linspace(1.00001, 2, 1000)
        result = torch.ones(1000).index_fill(0, torch.tensor(place), 0)
        call = called(torch.ops.jumping.above.default, values, returned=result)
        assert CpuPath(call, None, False).outcome(False).judgement.kind == kind


def scaled(x, factor):
    return x * factor


def scaled_but_for_the_last(x, factor):
    return torch.cat([x[:-1] * factor, x[-1:]])


def test_the_reproducer_fails_until_the_kernel_is_mended(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.library.Library, "impl", torch.library.Library.impl)
    implementations.remember_functions()
    library = torch.library.Library("reproduced", "DEF")
    library.define("scaled(Tensor x, float factor) -> Tensor")
    library.impl("scaled", scaled, "CPU")
    library.impl("scaled", scaled_but_for_the_last, "CUDA")
    values = torch.linspace(1, 2, 100)
    call = called(torch.ops.reproduced.scaled.default, values, 3.0, returned=scaled_but_for_the_last(values, 3.0))
    pair = [implementations.implementation_for(call.operator, backend) for backend in ("CUDA", "CPU")]
    monkeypatch.setattr(reproducer, "is_user_file", lambda path: True)
    drawn, exact = reproducer.scripts_for(call, CpuPath(call, None, False).outcome(False), *pair)
    assert len(drawn.splitlines()) <= 40

    def status(source):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(sys, "excepthook", sys.excepthook)
            exec(source, {})
        return ended.value.code

    mended = [each.replace("x[-1:]]", "x[-1:] * factor]") for each in (drawn, exact)]
    assert [status(each) for each in (drawn, exact, *mended)] == [1, 1, 0, 0]


HIGHER_ORDER = """
    import torch
    from torch.nn.attention.bias import causal_lower_right
    from torch.nn.attention.flex_attention import flex_attention
    from torch._higher_order_ops import while_loop
    x, weight = torch.ones(2), torch.ones(2, requires_grad=True)
    graph = torch.fx.experimental.proxy_tensor.make_fx(lambda x: x.sin())(x).graph
    assert [node.name for node in graph.nodes] == ["x_1", "sin", "output"]
    torch.cond(x.sum() > 0, lambda x: x * 3 * weight, lambda x: x * weight, (x,)).sum().backward()
    weight.grad.tolist()
    while_loop(lambda x: x.sum() < 9, lambda x: (x * 2,), (x,))[0].tolist()
    query, value = torch.zeros(1, 1, 3, 4), torch.arange(3.0).view(1, 1, 3, 1).expand(1, 1, 3, 4)
    attend = torch.nn.functional.scaled_dot_product_attention
    bias = causal_lower_right(2, 3)
    bias.fill_(0)  # its own memory is unset, and must not be what is read
    attend(query[:, :, :2], query, value, bias)[0, 0, :, 0].tolist()
    torch.compile(flex_attention)(query, query, value)[0, 0, :, 0].tolist()
"""


@pytest.mark.slow
def test_operators_that_take_functions_keep_their_results_and_are_seen_inside(probe):
    run = probe(HIGHER_ORDER, instrument="audit")
    assert [values for *_, values in run.results][-4:] == [[3, 3], [8, 8], [0.5, 1], [1, 1, 1]], run.stderr
    assert named(run, "wrong") == named(run, "unaudited") == set()
    (tally,) = run.events("tally")
    assert tally["audited"] == tally["calls"]


@pytest.mark.slow
def test_flex_attention_is_held_against_its_written_out_form():
    from torch.nn.attention.flex_attention import create_block_mask

    torch.manual_seed(0)
    query, key, value, slopes = (normal(*shape).requires_grad_() for shape in ((2, 4, 9, 8), *[(1, 2, 9, 8)] * 2, (4,)))
    places = torch.arange(9)
    distance = places[:, None] - places
    bias = (slopes[:, None, None] * distance).masked_fill(distance < 0, -torch.inf)
    scores = query @ key.repeat_interleave(2, 1).mT * 0.3 + bias
    results = scores.softmax(-1) @ value.repeat_interleave(2, 1), scores.logsumexp(-1) / math.log(2)
    grads = [torch.randn_like(each) for each in results]
    gradients = torch.autograd.grad(results, (query, key, value, slopes), grads)

    def masked_by(mask_mod):
        return create_block_mask(mask_mod, None, None, 9, 9, device="cpu", BLOCK_SIZE=4).as_tuple()

    causal = masked_by(lambda batch, head, row, column: row >= column)
    arguments = {
        **{"query": query.detach(), "key": key.detach(), "value": value.detach(), "scale": 0.3, "block_mask": causal},
        "score_mod": lambda score, batch, head, row, column, slopes: score + slopes[head] * (row - column),
        **{"score_buffers": (slopes.detach(),), "mask_buffers": (), "grad_out": grads[0], "grad_logsumexp": grads[1]},
    }
    forward = Call(flex.operator_for("flex_attention"), arguments, dict(zip("01", map(torch.detach, results))))
    backward = Call(flex.operator_for("flex_attention_backward"), arguments, dict(zip([*"012", "3.0"], gradients)))
    for call in (forward, backward):
        assert judge(call).kind == "ok"
        for name, output in call.outputs.items():
            faulty = replace(call, outputs={**call.outputs, name: halve_largest(output.clone())})
            assert judge(faulty, hasty=True).kind == "wrong", name

    every_block = (*masked_by(lambda batch, head, row, column: row >= 0)[:-1], causal[-1])
    assert judge(replace(forward, arguments={**arguments, "block_mask": every_block}), hasty=True).kind == "unspecified"
