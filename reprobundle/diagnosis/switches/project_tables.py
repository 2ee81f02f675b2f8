"""The switches of the projects that most reports come from, with the likeliest first.

The word rules find most of these too, where the project reads them in a process that is watched.
"""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from reprobundle.bundle.model.environment import Environment
from reprobundle.bundle.model.runs import Change, Run
from reprobundle.diagnosis.switches.candidate import Candidate, Tier
from reprobundle.diagnosis.switches.command_line import CommandLine
from reprobundle.probe.base.booleans import spelled, state_of

# Each turns off an optimisation of Triton's AMD backend.
AMD_TRITON_PASSES = ("AMDGCN_USE_BUFFER_OPS=0", "TRITON_HIP_USE_BLOCK_PINGPONG=0", "TRITON_HIP_USE_ASYNC_COPY=0")


@dataclass(frozen=True)
class Entry:
    """An option is tried only if the program declares it, since releases add and rename them."""

    setting: str
    tier: Tier = Tier.PLAINER
    rocm_only: bool = False


@dataclass(frozen=True)
class Project:
    """It is in use if the program needs `package`, if `module` read a setting, or if `option` is declared."""

    entries: tuple[Entry, ...]
    package: str = ""
    module: str = ""
    option: str = ""


def _each(settings: str, tier: Tier = Tier.PLAINER, rocm_only: bool = False) -> tuple[Entry, ...]:
    return tuple(Entry(setting.strip(), tier, rocm_only) for setting in settings.split(","))


_AITER_IN_VLLM = ("CUSTOM_AR", "MLA", "MHA", "MOE", "LINEAR", "RMSNORM")
PROJECTS = {
    "vLLM": Project(
        (
            *_each("--enforce-eager, --disable-custom-all-reduce"),
            *(Entry(f"VLLM_ROCM_USE_AITER_{part}=0", rocm_only=True) for part in _AITER_IN_VLLM),
            *_each("VLLM_ROCM_USE_AITER=0, VLLM_ROCM_USE_SKINNY_GEMM=0", rocm_only=True),
            *_each("--disable-prefix-caching, --no-enable-prefix-caching, --no-async-scheduling"),
            Entry("VLLM_DISABLE_COMPILE_CACHE=1"),
            *_each("--attention-backend TRITON_ATTN, --mm-encoder-attn-backend TRITON_ATTN", Tier.OTHER_PATH),
            *_each("--attention-backend TRITON_MLA, --mm-encoder-attn-backend TORCH_SDPA", Tier.OTHER_PATH),
            *_each("--tensor-parallel-size 1, --pipeline-parallel-size 1", Tier.ONE_GPU),
            Entry("--kv-cache-dtype auto", Tier.PRECISION),
        ),
        package="vllm",
        module="vllm",
    ),
    "SGLang": Project(
        (
            *_each("--disable-decode-cuda-graph, --disable-prefill-cuda-graph, --disable-cuda-graph"),
            *_each("SGLANG_USE_AITER_AR=0, SGLANG_USE_AITER=0", rocm_only=True),
            *_each("--disable-custom-all-reduce, --disable-radix-cache, --disable-overlap-schedule"),
            *_each("--attention-backend triton, --attention-backend torch_native", Tier.OTHER_PATH),
            *_each("--tp-size 1, --pp-size 1", Tier.ONE_GPU),
            Entry("--kv-cache-dtype auto", Tier.PRECISION),
        ),
        package="sglang",
        module="sglang",
    ),
    "AITER": Project(
        _each("AITER_BYPASS_TUNE_CONFIG=1, AITER_ROPE_NATIVE_BACKEND=1", rocm_only=True),
        package="amd-aiter",
        module="aiter",
    ),
    "ComfyUI": Project(
        (
            *_each("--use-split-cross-attention, --disable-dynamic-vram, --disable-smart-memory"),
            *_each("--disable-async-offload, --disable-pinned-memory, --cache-none"),
            *_each("--use-quad-cross-attention, --use-pytorch-cross-attention", Tier.OTHER_PATH),
            *_each("--fp32-vae, --force-upcast-attention, --force-fp32", Tier.PRECISION),
        ),
        option="--use-split-cross-attention",
    ),
    "Unsloth": Project(
        _each("UNSLOTH_COMPILE_DISABLE=1, UNSLOTH_ENABLE_FLEX_ATTENTION=0"),
        package="unsloth",
        module="unsloth",
    ),
    # torch requires the package, so that says nothing of its use.
    "Triton": Project(
        (
            *_each(", ".join(AMD_TRITON_PASSES), Tier.PLAINER_TORCH, rocm_only=True),
            *_each("TRITON_DEFAULT_FP_FUSION=0", Tier.PLAINER_TORCH),
        ),
        module="triton",
    ),
}


def project_candidates(environment: Environment, run: Run, line: CommandLine) -> Iterator[Candidate]:
    on_rocm = run.experiment.device == "gpu" and environment.torch.backend == "rocm"
    in_force = {each.name: each.value for each in run.settings if each.kind == "variable"}
    for name in _projects_in_use(environment, run, line):
        for entry in PROJECTS[name].entries:
            if on_rocm or not entry.rocm_only:
                if entry.setting.startswith("-"):
                    yield from _option(entry, line)
                else:
                    yield from _variable(entry, environment, in_force)


def _projects_in_use(environment: Environment, run: Run, line: CommandLine) -> list[str]:
    needed = {canonicalize_name(package.name) for package in environment.packages if package.needed}
    readers = {setting.library for setting in run.settings if setting.library}
    names = [
        name
        for name, project in PROJECTS.items()
        if project.package in needed or project.module in readers or (project.option and line.declared(project.option))
    ]
    is_tuned = any(name.startswith(("TRITON_", "AMDGCN_")) for name in environment.variables)
    launches_triton = run.compiled or is_tuned or "Triton" in names or any(PROJECTS[name].package for name in names)
    others = [name for name in names if name != "Triton"]
    return [*others, "Triton"] if launches_triton and run.experiment.device == "gpu" else others


def _variable(entry: Entry, environment: Environment, in_force: dict[str, str | None]) -> Iterator[Candidate]:
    name, _, value = entry.setting.partition("=")
    given = environment.variables.get(name)
    if state_of(given or in_force.get(name)) != state_of(value):
        yield Candidate(entry.tier, Change("variable", entry.setting))
    elif given and entry.tier != Tier.PRECISION:  # what cures one fault has caused another
        yield Candidate(Tier.OTHER_PATH, Change("variable", f"{name}={spelled(not state_of(value), given)}"))


def _option(entry: Entry, line: CommandLine) -> Iterator[Candidate]:
    spelling, *values = shlex.split(entry.setting)
    option = line.declared(spelling)
    if option is None or spelling not in (option.name, option.opposite, *option.aliases):
        return
    given = line.given(option)
    if values:
        now = given.value if given else option.value
        is_possible = option.form != "choice" or values[0] in option.choices
        # Left out, these options are at one GPU and at the model's own type.
        differs = now != values[0] and (given or entry.tier not in (Tier.ONE_GPU, Tier.PRECISION))
        is_new = is_possible and bool(differs)
    elif option.opposite:
        is_new = state_of(option.value) != (spelling != option.opposite)
    else:
        # SGLang keeps a flag that it has removed, as an option that takes anything and ends in an error.
        is_new = option.form == "flag" and not option.given
    if is_new:
        yield Candidate(entry.tier, Change("argument", entry.setting))
