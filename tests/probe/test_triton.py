"""The audit of Triton launches, in this process. Triton's own interpreter stands for the GPU."""

import importlib
import runpy
import sys
from pathlib import Path

import pytest
import torch

triton = pytest.importorskip("triton", minversion="3.6", reason="the simulated launches need Triton 3.6")
np = pytest.importorskip("numpy", reason="the interpreter needs NumPy")
REPOSITORY = Path(__file__).resolve().parents[2]
FOLDERS = [str(REPOSITORY / "benchmarks/launches"), str(REPOSITORY / "tests/simulated_gpu")]
sys.path += FOLDERS
faulty, healthy, measure, planted, simulated_triton = map(
    importlib.import_module, ["faulty", "healthy", "measure", "planted", "simulated_triton"]
)
del sys.path[-len(FOLDERS) :]
tl, libdevice = triton.language, importlib.import_module("triton.language.extra.libdevice")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


def device_can_run(name):
    """Triton's interpreter lacks bfloat16 and libdevice, and is slow at reductions of its own."""
    return not any(part in name for part in ("bfloat16", "float8", "formulas", "quantise", "variance", "long"))


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    simulated_triton.install([], monkeypatch.setattr)
    torch.manual_seed(0)


def noted(context):
    return [(event["kind"], event.get("reason")) for event in measure.objections(context)]


def replacing(*names):
    return measure.auditing([["replace", f"triton.{name}"] for name in names])


@pytest.mark.parametrize("name", list(filter(device_can_run, healthy.CASES)))
def test_a_healthy_kernel_is_judged_and_passes(name):
    with measure.auditing() as context:
        healthy.CASES[name]("cpu")
    assert noted(context) == []
    assert context.ledger.audited == sum(context.ledger.calls.values()) > 0


@pytest.mark.parametrize("name", healthy.CASES)
def test_the_interpreter_alone_gives_what_torch_gives(name, monkeypatch):
    monkeypatch.setattr(simulated_triton.Compiled, "run", lambda *_: pytest.fail("the kernel was launched"))
    with replacing(*dir(healthy)):
        actual, expected = (each.double() for each in healthy.CASES[name]("cpu"))
    allowed = {"float32": 2e-6, "float64": 1e-14, "float16": 2e-3, "uint8": 0}.get(name.split("-")[1], 0.01)
    allowed = 0.07 if name == "quantise-float8_e4m3fn" else allowed
    assert (actual - expected).abs().max() <= allowed * expected.abs().max()


@pytest.mark.parametrize("fault", [each for each in planted.FAULTS if device_can_run(each[0] + each[3])], ids=str)
def test_a_miscompiled_kernel_is_named(fault):
    assert planted.is_named("cpu", *fault)


@pytest.mark.parametrize("name", faulty.CASES)
def test_a_hazard_is_named_only_where_it_reaches_an_output(name):
    run, fault = faulty.CASES[name]
    with measure.auditing() as context:
        run("cpu")
    assert noted(context) == ([("wrong", fault)] if fault else [])
    assert context.ledger.audited == sum(context.ledger.calls.values()) == 1  # no trial of a tuner counts


def test_a_stray_load_is_told_with_its_line_argument_and_offset():
    with measure.auditing() as context:
        faulty.unmasked_maximum("cpu")
    (event,) = context.log.events
    launch, fault = event["launch"], event["fault"]
    assert (launch["argument"], launch["program"], launch["offset"]) == ("x", (5, 0, 0), 600)
    assert "tl.load(x + row" in (Path(FOLDERS[0]) / launch["file"]).read_text().splitlines()[launch["line"] - 1]
    assert (fault["output"], fault["index"], fault["wrong_elements"], fault["actual"]) == ("out", [5], 1, "50")


def test_a_stray_load_times_zero_is_a_fault_once_it_finds_nan():
    with measure.auditing() as context:
        faulty.rows("cpu", "multiplies", beyond=float("nan"))
    assert noted(context) == [("wrong", "stray_load")]


def test_replacing_undoes_the_trials_and_makes_no_stray_store():
    tuned = triton.autotune([triton.Config({"TILE": tile}) for tile in (64, 128)], key=[])(faulty.total_kernel)
    total, memory = torch.zeros(()), torch.zeros(128)
    with replacing("total_kernel", "shift_kernel"):
        tuned[lambda chosen: (256 // chosen["TILE"],)](torch.ones(256), total)
        faulty.shift_kernel[(2,)](torch.ones(100), torch.from_numpy(memory.numpy()[:100]), 100, 0, 0, False, 64)
    assert (total.item(), memory.tolist()) == (256, [2] * 100 + [0] * 28)


@pytest.mark.parametrize("name", ["unmasked_maximum", "unmasked_tail", "tuned_total"])
def test_a_hazards_reproducer_fails_alone(name, tmp_path, monkeypatch):
    with measure.auditing() as context:
        faulty.CASES[name][0]("cpu")
    assert status_of(context.log.events[0]["scripts"][0], tmp_path, monkeypatch) == 1


def test_a_wrong_values_reproducer_fails_only_with_the_fault(tmp_path, monkeypatch):
    simulated_triton.faults.append("triton_last_program")
    with measure.auditing() as context:
        faulty.shift_kernel[(2,)](torch.rand(100), torch.zeros(100), 100, 0, 0, True, 64)
    assert context.log.events[0]["fault"]["wrong_elements"] == 36
    script = context.log.events[0]["scripts"][-1]
    assert status_of(script, tmp_path, monkeypatch) == 1
    simulated_triton.faults.clear()
    assert status_of(script, tmp_path, monkeypatch) == 0


def status_of(script, folder, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    (folder / "reproducer.py").write_text(script)
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(str(folder / "reproducer.py"))
    return ended.value.code


def test_a_large_grid_is_sampled_at_both_ends(monkeypatch):
    def run(compiled, *launched):
        x, out = launched[9:11]
        out.copy_(x + 1)[-1] = 0

    monkeypatch.setattr(simulated_triton.Compiled, "run", run)
    count = 1 << 22
    with measure.auditing() as context:
        faulty.shift_kernel[(count // 64,)](torch.rand(count), torch.empty(count), count, 0, 0, True, 64)
    (event,) = context.log.events
    assert event["fault"]["index"] == [count - 1]
    assert 3 <= event["launch"]["interpreted"] < event["launch"]["programs"]


def test_a_sampled_program_may_lose_the_padding_slot_to_any_other(monkeypatch):
    count = 1 << 16
    x, slots, cache = torch.rand(count, 32), torch.arange(count), torch.zeros(count, 32)
    slots[count // 3] = 0

    def run(*_):
        cache.copy_(x)[0] = x[count // 3]
        cache[count // 3] = 0

    monkeypatch.setattr(simulated_triton.Compiled, "run", run)
    with measure.auditing() as context:
        faulty.scatter_kernel[(count,)](x, slots, cache)
    assert (noted(context), context.ledger.audited) == ([], 1)


def test_a_store_that_the_source_does_not_make_is_a_fault(monkeypatch):
    monkeypatch.setattr(simulated_triton.Compiled, "run", lambda compiled, *launched: launched[10].fill_(1))
    with measure.auditing() as context:
        faulty.shift_kernel[(1,)](torch.zeros(64), torch.zeros(64), 63, 0, 0, True, 64)
    assert context.log.events[0]["fault"]["index"] == [63]


def test_an_input_that_changes_meanwhile_accuses_nobody(monkeypatch):
    def run(compiled, *launched):
        launched[10].copy_(launched[9].add_(1) + 1)

    monkeypatch.setattr(simulated_triton.Compiled, "run", run)
    for count in (64, 1 << 19):
        with measure.auditing() as context:
            faulty.shift_kernel[(1,)](torch.zeros(count), torch.zeros(count), 64, 0, 0, True, 64)
        assert noted(context) == [("unaudited", None)]


@pytest.mark.parametrize(
    ("name", "kinds"), [("matmul-float32", ["low_precision"]), ("matmul-float16", []), ("atomics-float32", ["varies"])]
)
def test_tf32_and_float_atomics_are_noted(name, kinds):
    with measure.auditing() as context:
        healthy.CASES[name]("cpu")
    assert [event["kind"] for event in context.log.events] == kinds


@pytest.mark.parametrize(("error", "kept"), [(2.0**-23, False), (2.0**-10, True)])
def test_exact_rounding_removes_a_rounding_error_and_keeps_a_fault(error, kept, monkeypatch):
    monkeypatch.setattr(simulated_triton.Compiled, "run", lambda compiled, *launched: launched[10].fill_(1 + error))
    out = torch.zeros(64)
    with measure.auditing([["exact_rounding", ""]], "none"):
        faulty.shift_kernel[(1,)](torch.full((64,), 2.0**-25), out, 64, 0, 0, True, 64)
    assert out.tolist() == [1 + error * kept] * 64


@triton.jit
def edge_kernel(x, out, KIND: tl.constexpr):
    a, b = tl.load(x), tl.load(x + 1)
    if KIND == "divide":
        result = libdevice.fast_dividef(a, b)
    elif KIND == "power":
        result = libdevice.pow(a, b)
    elif KIND == "power of a cosine":
        result = libdevice.pow(tl.cos(a), b)
    else:
        result = tl.argmax(tl.load(x + tl.arange(0, 4)), 0)
    tl.store(out, result)


@pytest.mark.parametrize(
    ("kind", "inputs", "given", "wrong"),
    [
        ("divide", [1.1694707e-38, 0.7001953125], 0, False),
        ("divide", [1e-30, 0.7], 0, True),
        ("power", [7e-45, 0.5], 7.66646695e-20, False),
        ("power", [1e-30, 0.5], 2e-15, True),
        ("power of a cosine", [3.384e-05, -1.2e25], 1, False),
        ("power of a cosine", [1.0, -1.2e25], 1, True),
        *(("argmax", [1, 3, float("nan"), 2], index, False) for index in range(4)),
        ("argmax", [1, 3, 0, 2], 3, True),
    ],
)
def test_what_gpus_give_at_the_edges_passes_there_alone(kind, inputs, given, wrong, monkeypatch):
    monkeypatch.setattr(simulated_triton.Compiled, "run", lambda compiled, *launched: launched[10].fill_(given))
    with measure.auditing() as context:
        edge_kernel[(1,)](torch.tensor(inputs, dtype=torch.float32), torch.zeros(1), kind)
    assert (("wrong", None) in noted(context)) == wrong


@triton.jit
def opaque_kernel(x, out, KIND: tl.constexpr):
    program = tl.program_id(0)
    if KIND == "assembly":
        tl.store(out, tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int64, True, 1))
    elif KIND == "pointer":
        tl.store(out + program, tl.load(tl.load(x).to(tl.pointer_type(tl.int64))))
    elif KIND == "tickets":
        tl.store(out + tl.atomic_add(x + 1, 1), program)
    else:
        while tl.atomic_add(x + 1, 0) != 3 - program:
            pass
        tl.atomic_add(x + 1, 1)


@pytest.mark.parametrize(
    ("kind", "why"),
    [("assembly", "assembly"), ("pointer", "none of its arguments"), ("tickets", "order"), ("waits", "wait")],
)
def test_what_cannot_be_interpreted_is_launched_once_and_unaudited(kind, why, monkeypatch):
    def run(compiled, *launched):
        made.append(launched)
        launched[9][1] = 4

    made, told = [], []
    monkeypatch.setattr(simulated_triton.Compiled, "run", run)
    with measure.auditing() as context:
        context.launch_listeners.append(told.append)
        opaque_kernel[(4,)](torch.tensor([8, 0]), torch.zeros(4, dtype=torch.int64), kind)
    assert (noted(context), context.ledger.audited, len(made)) == ([("unaudited", None)], 0, 1)
    assert why in told[0].unaudited


def test_a_warmup_is_not_seen_and_a_captured_launch_is_judged_when_made_again(monkeypatch):
    told, arguments = [], (torch.rand(64), torch.zeros(64), 64, 0, 0, True, 64)
    with measure.auditing() as context:
        context.launch_listeners.append(told.append)
        faulty.shift_kernel.warmup(*arguments, grid=(1,))
        with monkeypatch.context() as capturing:
            capturing.setattr(torch.cuda, "is_initialized", lambda: True)
            capturing.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
            faulty.shift_kernel[(1,)](*arguments)
        assert (len(told), context.ledger.audited, dict(context.ledger.calls)) == (1, 0, {})
        told[0].again()
    assert (context.ledger.audited, noted(context)) == (1, [])


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("bf16", "bfloat16"),
        ("f8E4M3FN", "float8_e4m3fn"),
        ("f8E4M3FNUZ", "float8_e4m3fnuz"),
        ("f8E5M2", "float8_e5m2"),
        ("f8E5M2FNUZ", "float8_e5m2fnuz"),
    ],
)
def test_the_types_that_numpy_lacks_are_stored_as_torch_stores_them(kind, dtype):
    from reprobundle.probe.kernels.triton import formats

    numbers = (torch.randn(9999) * 2 ** (torch.rand(9999) * 28 - 20)).clamp(-240, 240)
    rounded = numbers.to(getattr(torch, dtype))
    bits = rounded.view(torch.int16 if kind == "bf16" else torch.int8).numpy()
    assert np.array_equal(formats.encode(numbers.double().numpy(), kind), bits)
    assert np.array_equal(formats.decode(bits, kind), rounded.double().numpy())
