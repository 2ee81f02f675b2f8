"""Which settings the search for a switch tries, in which order, and which it never does."""

import pytest
from support.settings import Program, choice, flag, option, variable

from reprobundle.bundle.model.runs import Change
from reprobundle.bundle.model.settings import ProgramSetting
from reprobundle.diagnosis.checks.workarounds import switches_for
from reprobundle.diagnosis.switches.candidates import change_for, changes_precision
from reprobundle.experiments.settings import arguments_with


def test_groups_go_from_the_users_own_to_those_that_change_precision():
    settings = [
        flag("--fp32"),
        flag("--use-triton"),
        variable("LIB_USE_FLASH", "1", library="lib"),
        variable("USE_FUSED_NORM", "1"),
        flag("--no-graphs"),
    ]
    program = Program(settings, tries=["BLOCK=64"], backend="cpu")
    asked, own, library, torchs, fancier, precision = program.groups(with_torch=True)
    assert (asked, own, library) == (["BLOCK=64"], ["USE_FUSED_NORM=0", "--no-graphs"], ["LIB_USE_FLASH=0"])
    assert "ATEN_CPU_CAPABILITY=default" in torchs
    assert (fancier, precision) == (["--use-triton"], ["--fp32"])
    widens = [{changes_precision(change, program.run) for change in group} for group in program.changes(True)]
    assert widens == [{False}] * 5 + [{True}]


@pytest.mark.parametrize(
    ("setting", "groups"),
    [
        (variable("ENGINE_USE_FUSED_NORM", "1"), [["ENGINE_USE_FUSED_NORM=0"]]),
        (variable("USE_FLASH", "True"), [["USE_FLASH=False"]]),
        (variable("DISABLE_CUDAGRAPH", "off"), [["DISABLE_CUDAGRAPH=on"]]),
        (variable("USE_TRITON"), [["USE_TRITON=0"], ["USE_TRITON=1"]]),
        (variable("NO_TRITON"), [["NO_TRITON=1"]]),
        (variable("LIB_USE_TRITON", library="lib"), [["LIB_USE_TRITON=0"]]),
        (variable("KV_CACHE", "1"), [["KV_CACHE=0"]]),
        (variable("USE_FP8_GEMM", "1"), [["USE_FP8_GEMM=0"]]),
        (flag("--legacy", "Use the unfused kernel."), [["--legacy"]]),
        (flag("--skip-compile"), [["--skip-compile"]]),
        (flag("--no-half", "Try this if the kernels written in Triton give NaN."), [["--no-half"]]),
        (flag("--eager-attention"), [["--eager-attention"]]),
        (flag("--careful", "Disable fused kernels, to save memory."), [["--careful"]]),
        (flag("--fused", value="True", opposite="--no-fused"), [["--no-fused"]]),
        (ProgramSetting("option", "--use_flash", value="True"), [["--use_flash False"]]),
        (choice("--attn", "flash sdpa eager none", "flash"), [["--attn eager"], ["--attn sdpa"]]),
        (choice("--norm", "fused torch native", "fused"), [["--norm native"]]),
        (choice("--dtype", "int8 fp16 bf16 fp32", "fp16"), [["--dtype fp32"], ["--dtype bf16"]]),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_a_setting_about_how_work_is_done_is_flipped_in_the_programs_own_spelling(setting, groups):
    assert Program([setting]).groups() == groups


@pytest.mark.parametrize(
    "setting",
    [
        *map(flag, ("--clear-cache", "--overwrite-cache", "--download-kernels", "--trust-remote-kernels")),
        *map(flag, ("--no-verify-cache", "--disable-memory-limit", "--skip-attention", "--compile-only")),
        *map(flag, ("--dry-run", "--use-cache", "--no-attention", "--fp16", "--log-memory", "--cpu", "--shuffle")),
        flag("--fresh", "Delete the kernel cache first."),
        flag("--fast", "Listen on all addresses and use fused kernels."),
        flag("--fix", "Replace NaN in the attention scores."),
        flag("--safe-kernels", given=True),
        option("--cache"),
        *(variable(name, "1") for name in ("KERNEL_SIZE", "TRITON_CACHE_DIR", "USE_HUB_KERNELS", "USE_GPU")),
        variable("ATTENTION_BACKEND"),
        variable("FUSED_KERNEL", form="other"),
        variable("LIB_DECODE_KERNEL", library="lib"),
        variable("LIB_USE_TRITON", "0", library="lib"),
        variable("SYMPY_USE_CACHE", "yes", library="sympy"),
        variable("PYTHON_JIT", "1"),
        variable("USE_FUSED=1; rm", "1"),
        choice("--kernel", "linear rbf", "rbf"),
        choice("--attention", "dot additive none", "dot"),
        choice("--cache", "keep clear", "keep"),
        choice("--dtype", "fp16 fp32", "fp32"),
    ],
    ids=lambda each: each.name,
)
def test_what_could_do_harm_hide_the_symptom_or_change_the_work_is_not_tried(setting):
    assert Program([setting], arguments=setting.name * setting.given).tried() == []


def test_no_group_holds_changes_that_contradict_each_other():
    settings = [flag(f"--{name}-attention", group="attention") for name in ("eager", "math", "flash")]
    program = Program(settings, tries=["A=1", "B=1", "A=2", "--size 1", "--size=2"])
    assert program.groups() == [
        ["A=1", "B=1", "--size 1"],
        ["A=2", "--size=2"],
        ["--eager-attention"],
        ["--math-attention"],
        ["--flash-attention"],
    ]


def test_what_the_user_turned_on_is_turned_off_first_even_if_native_code_reads_it():
    settings = [variable("USE_FUSED", "1"), flag("--flash-attn", aliases=("-f",), given=True)]
    program = Program(settings, "-f", {"PYTORCH_TUNABLEOP_ENABLED": "1"})
    assert program.groups(with_torch=True)[0] == ["drop -f", "PYTORCH_TUNABLEOP_ENABLED=0", "USE_FUSED=0"]
    assert program.tried() == ["drop -f", "USE_FUSED=0"]


def test_torchs_switches_are_those_that_could_matter():
    def keys(**facts):
        return [change.target for group in Program(**facts).changes(with_torch=True) for change in group]

    on_rocm, on_cuda = keys(), keys(backend="cuda")
    assert {"no_winograd", "serialised_launches"} <= set(on_rocm) - set(on_cuda)
    assert on_cuda[:4] == ["no_cudnn_attention", "no_flash_attention", "no_efficient_attention", "math_attention"]
    assert keys(backend="cpu") == ["math_attention", "no_mkldnn", "scalar_cpu"]
    assert set(keys(compiled=True)) - set(on_rocm) >= {"no_compile", "AMDGCN_USE_BUFFER_OPS=0"}
    assert set(on_rocm) - set(keys(switches={"backends.cudnn.enabled": False, "cuda.has_magma": False})) == {
        *("no_cudnn", "no_winograd", "no_implicit_gemm", "magma")
    }
    assert set(on_rocm) - set(keys(variables={"AMD_SERIALIZE_KERNEL": "3"})) == {"serialised_launches"}
    assert set(keys(switches={"expandable_segments": True})) - set(on_rocm) == {"fixed_segments"}
    assert not [key for key in keys(torch="1.13.1+rocm5.2") if "attention" in key]


def test_an_accused_operator_gets_the_narrow_switch_first_and_the_users_own_allocator_variable():
    variables = {"PYTORCH_HIP_ALLOC_CONF": "max_split_size_mb:64,expandable_segments:True"}
    assert switches_for("aten._scaled_dot_product_efficient_attention.default", "rocm", variables) == [
        Change("switch", "no_efficient_attention"),
        Change("switch", "math_attention"),
        Change("variable", "PYTORCH_HIP_ALLOC_CONF=max_split_size_mb:64,expandable_segments:False"),
    ]


def test_an_accused_operator_gets_each_of_rocms_switches_that_reach_it():
    def targets(operator, **variables):
        return [each.target for each in switches_for(f"aten.{operator}.default", "rocm", variables)]

    assert targets("_addmm_activation") == ["no_fused_bias", "plain_blas", "blas_lt"]
    assert targets("linalg_inv_ex") == ["magma", "no_magma"]
    assert targets("convolution")[2:5] == ["no_gemm_convolution", "no_direct_convolution", "no_fft_convolution"]
    opted_in = {"PYTORCH_TUNABLEOP_ENABLED": "1", "TORCH_ROCM_FA_PREFER_CK": "1"}
    assert targets("mm", **opted_in) == ["PYTORCH_TUNABLEOP_ENABLED=0", "plain_blas", "blas_lt"]
    assert targets("_scaled_dot_product_flash_attention", **opted_in)[0] == "TORCH_ROCM_FA_PREFER_CK=0"
    assert targets("tanh", **opted_in) == []


def test_an_accused_triton_kernel_gets_tritons_switches_whatever_its_name():
    assert Change("variable", "AMDGCN_USE_BUFFER_OPS=0") in switches_for("triton.flash_attention", "rocm", {})
    assert switches_for("triton.flash_attention", "cuda", {}) == []


def test_a_projects_table_holds_only_where_it_is_in_use_and_its_options_are_declared():
    assert Program().tried() == []
    offline = Program(packages=("vllm",)).tried()
    assert "VLLM_ROCM_USE_AITER=0" in offline and not [text for text in offline if text.startswith(("-", "SGLANG"))]
    assert not [text for text in Program(packages=("vllm",), backend="cuda").tried() if "ROCM" in text]
    removed = Program([option("--disable-cuda-graph", library="sglang")]).tried()
    assert "SGLANG_USE_AITER=0" in removed and "--disable-cuda-graph" not in removed


@pytest.mark.parametrize(
    ("text", "change"),
    [
        ("USE_FUSED=0", Change("variable", "USE_FUSED=0")),
        ("EMPTY=", Change("variable", "EMPTY=")),
        (" --backend  'a b' ", Change("argument", "--backend 'a b'")),
        ("--max-tokens=8", Change("argument", "--max-tokens=8")),
    ],
)
def test_a_try_is_a_variable_or_an_option(text, change):
    assert change_for(text) == change


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        *((text, "NAME=VALUE") for text in ("", "eager", "=1", "TWO WORDS=1")),
        *((text, "not the name of an option") for text in ("-", "--", "-1")),
        ("--name 'open", "not closed"),
        ("A=1\nB=2", "one line"),
        ("A=1 B=2", "several variables"),
        *((text, "where code or files come from") for text in ("LD_PRELOAD=a.so", "PATH=.", "TRITON_CACHE_DIR=x")),
        *((text, "secret") for text in ("HF_TOKEN=abc", "--api-key abc")),
    ],
)
def test_a_try_that_is_no_setting_is_refused_with_the_reason(text, reason):
    with pytest.raises(ValueError, match=reason):
        change_for(text)
    assert Program(tries=[text]).tried() == []


_DECLARED = [
    flag("--eager", after=""),
    flag("--trace-free", after="run"),
    flag("--sage", group="attention"),
    flag("--split", group="attention"),
    flag("--fused", opposite="--no-fused"),
    option("--tensor-parallel-size", aliases=("-tp",)),
    ProgramSetting("option", "--sizes", "list"),
]


@pytest.mark.parametrize(
    ("before", "added", "after"),
    [
        ("serve m", "--eager", "--eager serve m"),
        ("run job a", "--trace-free", "run --trace-free job a"),
        ("--sage m", "--split", "m --split"),
        ("--fused m", "--no-fused", "m --no-fused"),
        ("-tp 8 m", "--tensor-parallel-size 1", "m --tensor-parallel-size 1"),
        ("--tensor_parallel_size=8 m", "-tp 1", "m -tp 1"),
        ("--tensor 8 m -- --sage", "--tensor-parallel-size=1", "m --tensor-parallel-size=1 -- --sage"),
        ("--sizes 1 -2 --sage", "--sizes 3", "--sage --sizes 3"),
        ("--unknown 1", "--unknown 2", "--unknown 1 --unknown 2"),
    ],
)
def test_an_option_goes_where_its_parser_reads_it_in_place_of_what_excludes_it(before, added, after):
    assert arguments_with(before.split(), [Change("argument", added)], _DECLARED) == after.split()


def test_a_dropped_option_takes_its_value_along_and_nothing_else():
    drops = [Change("drop_argument", name) for name in ("--sage", "-tp")]
    assert arguments_with(["--sage", "m", "-tp", "8", "--", "--sage"], drops, _DECLARED) == ["m", "--", "--sage"]
