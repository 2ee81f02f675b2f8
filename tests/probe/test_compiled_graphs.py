"""The audit of compiled graphs, with planted backends. None of these needs Inductor's code generation."""

import inspect
import runpy
import sys

import pytest
import torch
import torch.nn.functional as F

if not hasattr(getattr(torch, "compiler", None), "set_stance"):
    pytest.skip("this torch cannot switch torch.compile's backend from outside", allow_module_level=True)

from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.output_graph import OutputGraph

from reprobundle.probe.base.plan import Plan
from reprobundle.probe.compiling import auditing, narrowing
from reprobundle.probe.compiling.backends import Backend
from reprobundle.probe.compiling.settings import INDUCTOR_SETTINGS, LINES

pytestmark = pytest.mark.slow  # the first of them imports Dynamo


class Events:
    def __init__(self):
        self.observed = []

    def emit(self, event, **fields):
        self.observed.append(fields)

    def add_total(self, event, total):
        self._total = total

    @property
    def right(self):
        return self._total(False)["audited"]

    def of_kind(self, kind):
        return [each for each in self.observed if each["kind"] == kind]

    @property
    def named(self):
        (found,) = [each for each in self.of_kind("miscompiled") if each["miscompile"].get("stage")]
        return found


@pytest.fixture
def events(monkeypatch):
    for owner, name in ((OutputGraph, "call_user_compiler"), (torch.autograd, "_engine_run_backward")):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    monkeypatch.setattr("reprobundle.probe.compiling.naming.is_user_file", lambda file: file == __file__)
    torch._dynamo.reset()
    torch.manual_seed(0)
    log = Events()
    auditing.install(Plan("run", instrument="compiled"), log)
    yield log
    torch._dynamo.reset()


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def status_of(source, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    (tmp_path / "reproducer.py").write_text(source)
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(str(tmp_path / "reproducer.py"))
    return ended.value.code


def wrong_when_fused(graph, inputs):
    """A sum is wrong if its input comes from exp and is used nowhere else."""
    for node in graph.graph.nodes:
        if node.target == "sum" and node.args[0].target == "exp" and len(node.args[0].users) == 1:
            node.target = "mean"
    graph.recompile()
    return graph


def in_float64(graph, inputs):
    """A correct backend that rounds less often than eager mode."""

    def call(*arguments):
        outputs = graph(*(each.double() if each.is_floating_point() else each for each in arguments))
        return [each.to(arguments[0].dtype) if each.is_floating_point() else each for each in outputs]

    return call


def test_a_fault_of_two_fused_steps_is_narrowed_to_them_and_reproduced(events, tmp_path, monkeypatch):
    def function(x, weight):
        first, second = (x @ weight).tanh().chunk(2, 1)
        total = (first * second).exp().sum(1)
        return (total.log() + 1).cumsum(0)

    torch.compile(function, backend=wrong_when_fused)(torch.randn(6, 8), torch.randn(8, 8))
    found = events.named
    assert (found["operator"], found["place"]["line"]) == ("aten.sum.dim_IntList", line_of(function, "total ="))
    assert found["miscompile"]["operators"] == ["aten.exp.default", "aten.sum.dim_IntList"]
    assert (found["miscompile"]["stage"], found["miscompile"]["backend"]) == ("backend", "wrong_when_fused")
    source = found["scripts"][0]
    assert len(source.splitlines()) <= 40 and status_of(source, tmp_path, monkeypatch) == 1
    assert status_of(source.replace("backend=wrong_when_fused", "backend='eager'"), tmp_path, monkeypatch) == 0


def test_a_wrong_backward_pass_is_named_at_its_forward_line_and_module(events):
    careless = {torch.ops.aten.tanh_backward.default: lambda gradient, output: gradient * (1 - output)}
    backend = aot_autograd(fw_compiler=lambda graph, inputs: make_boxed_func(graph), decompositions=careless)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    output = torch.compile(model, backend=backend)(torch.randn(3, 4))
    assert not events.observed and events.right == 1
    output.sum().backward()
    found = events.named
    assert (found["operator"], found["miscompile"]["backward"]) == ("aten.tanh_backward.default", True)
    assert found["module"].endswith("1 (Tanh)")


def test_a_wrong_change_of_an_input_is_found(events):
    def backend(graph, inputs):
        for node in graph.graph.nodes:
            node.target = "sub_" if node.target == "add_" else node.target
        graph.recompile()
        return graph

    def function(total, x):
        total.add_(x)
        return x * 2

    torch.compile(function, backend=backend)(torch.zeros(4), torch.rand(4))
    assert (events.named["operator"], events.named["fault"]["output"]) == ("aten.add_.Tensor", "l_total_")


def test_a_fault_that_needs_dynamic_shapes_is_named(events):
    def backend(graph, inputs):
        return wrong_when_fused(graph, inputs) if any(isinstance(each, torch.SymInt) for each in inputs) else graph

    function = torch.compile(lambda x: x.reshape(x.shape[0], -1).exp().sum(1), backend=backend)
    function(torch.randn(3, 2, 2))
    function(torch.randn(5, 2, 2))
    assert events.right == 1
    assert (events.named["miscompile"]["graph"], events.named["miscompile"]["dynamic"]) == (1, True)


@pytest.mark.parametrize("backend", [wrong_when_fused, "aot_eager"])
def test_a_graph_that_draws_is_judged_without_its_draws_and_the_script_keeps_them(events, backend):
    def function(x):
        return F.dropout(x, 0.5).exp().sum(1)

    x = torch.randn(6, 8)
    torch.manual_seed(1)
    torch.compile(function, backend=backend)(x)
    after = torch.rand(1)
    torch.manual_seed(1)
    function(x)
    assert after == torch.rand(1)
    assert events.of_kind("random") and bool(events.of_kind("miscompiled")) == (backend is wrong_when_fused)


def test_the_first_stage_that_is_wrong_is_named(events, monkeypatch):
    from torch._inductor.decomposition import select_decomp_table

    table = select_decomp_table()
    careless = {**table, torch.ops.aten.hardswish.default: lambda x: x * (x + 3).clamp(0, 5) / 6}
    monkeypatch.setattr("torch._inductor.compile_fx.select_decomp_table", lambda: careless)
    torch.compile(lambda x: F.hardswish(x * 4) + 1, backend="aot_eager_decomp_partition")(torch.randn(64))
    assert (events.named["operator"], events.named["miscompile"]["stage"]) == (
        "aten.hardswish.default",
        "decompositions",
    )


@pytest.mark.parametrize("cure", ["comprehensive_padding", "max_fusion_size", None])
def test_the_setting_that_cures_is_found_in_few_compiles(events, monkeypatch, cure):
    compiles = []

    def compile_as_inductor_might(backend, graph):
        compiles.append(backend)
        is_right = backend.backend != "inductor" or cure in backend.options
        return graph if is_right else lambda *inputs: [each + 1 for each in graph(*inputs)]

    monkeypatch.setattr(Backend, "compile", compile_as_inductor_might)
    trial = auditing.Trial.of(torch.fx.symbolic_trace(lambda x: (x.sin(),)), [torch.randn(4)])
    culprit = narrowing.narrow(trial, Backend("inductor"))
    assert (culprit.stage, culprit.setting) == ("inductor", cure) and len(compiles) <= 10


def test_every_inductor_line_sets_its_setting():
    config = torch._inductor.config
    for name in Backend("inductor").settings_to_try():
        with config.patch({name: config.get_config_copy()[name]}):
            exec(LINES[name], {})
            assert config.get_config_copy()[name] == INDUCTOR_SETTINGS[name]


ROUNDED = {
    "ill conditioned": (lambda x: 1 / (F.layer_norm(x, x.shape[-1:]).abs() + 1e-6), torch.float32),
    "near ties": (lambda x: ((x * 3 + 100) / 7).argmax(1), torch.bfloat16),
    "thresholds": (lambda x: (x * 3.3 + 0.1).floor(), torch.float16),
    "cancellation": (lambda x: (x + 1000 - 1000).sum(1), torch.float32),
}


@pytest.mark.parametrize("name", ROUNDED)
def test_other_rounding_is_never_accused(events, name):
    function, dtype = ROUNDED[name]

    def with_inputs_moved(graph, inputs):
        return lambda x: graph(x * (1 + torch.finfo(dtype).eps * torch.randn_like(x).sign()))

    x = (torch.randn(96, 256) + 0.5).to(dtype)
    for backend in (in_float64, with_inputs_moved):
        assert not torch.equal(torch.compile(function, backend=backend)(x), function(x))
    assert not events.of_kind("miscompiled")
    assert {each["detail"] for each in events.observed} <= {"rounding can change its outputs entirely"}


def test_a_choice_that_is_left_open_is_never_accused(events):
    def backend(graph, inputs):
        def call(x):
            values, indices = graph(x.flip(1))
            return values, x.shape[1] - 1 - indices

        return call

    torch.compile(lambda x: tuple(x.relu().topk(6)), backend=backend)(torch.randn(20, 8))
    assert not events.of_kind("miscompiled") and (events.right or events.of_kind("unaudited"))


def test_a_graph_that_cannot_be_judged_leaves_the_script_as_it_was(events, monkeypatch):
    monkeypatch.setattr(auditing, "judge", lambda *args, **kwargs: 1 / 0)
    assert torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1)) == 2
    assert [each["detail"] for each in events.of_kind("unaudited")] == ["its audit raised ZeroDivisionError"]


def test_a_missing_guard_is_named_at_the_operator_that_used_the_old_value(probe):
    run = probe(
        """
        import torch
        scale = 1
        @torch.compiler.assume_constant_result
        def current():
            return scale
        @torch.compile
        def scaled(x):
            y = x.sin()
            y = y * current()
            return y.cos()
        for scale in (2, 3):
            scaled(torch.ones(3))
        """,
        instrument="compiled",
        changes=[["compiler_setting", "eager"]],
    )
    (found,) = run.events("observed", kind="miscompiled")
    assert (found["operator"], found["place"]["line"], run.status) == ("aten.mul.Tensor", 9, 0)
    assert (found["miscompile"]["stage"], found["miscompile"]["is_reused"]) == ("dynamo", True)
    assert len(found["scripts"][0].splitlines()) <= 40


def test_eager_mode_does_not_take_one_traced_function_for_another(probe):
    run = probe(
        """
        import torch
        from torch.nn.attention.flex_attention import flex_attention
        q, v = torch.zeros(1, 1, 2, 16), torch.eye(2, 16)[None, None]
        unguarded = torch.compiler.assume_constant_result(lambda: wanted)
        for wanted in (0, 1):
            def only(score, batch, head, query, key):
                return torch.where(key == unguarded(), score, -torch.inf)
            flex_attention(q, q, v, score_mod=only)[0, 0, 0].argmax().item()
        """,
        changes=[["eager", ""]],
    )
    assert [values for *_, values in run.results] == [[0], [1]]
