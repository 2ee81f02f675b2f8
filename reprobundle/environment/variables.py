"""Which environment variables a bundle records, and which of those a replay sets again."""

import re
from collections.abc import Mapping, Sequence

from reprobundle.bundle.model.environment import Environment
from reprobundle.environment.chips import OVERRIDE, from_override

_NUMERICS = re.compile(
    r"""(
        AMD_SERIALIZE_\w+ | ATEN_CPU_CAPABILITY | CUBLAS(LT)?_WORKSPACE_\w+ | CUDA_LAUNCH_BLOCKING
      | DISABLE_ADDMM_\w+ | (DNNL|ONEDNN)_(MAX_CPU_ISA|DEFAULT_FPMATH_MODE) | GPU_MAX_HW_QUEUES
      | HIP_(FORCE_DEV_KERNARG|LAUNCH_BLOCKING) | HIPBLAS(LT)?_\w+ | HSA_\w+ | MIOPEN_\w+
      | MKL_(CBWR|NUM_THREADS|ENABLE_INSTRUCTIONS) | NVIDIA_TF32_OVERRIDE | OMP_NUM_THREADS | PYTHONHASHSEED
      | PYTORCH_(\w*ALLOC_CONF|MIOPEN_\w+|NO_\w+_CACHING|TUNABLEOP_\w+) | ROCBLAS_\w+ | TENSILE_\w+
      | TORCH_(ALLOW_TF32_\w+|BLAS_PREFER_\w+|COMPILE_DISABLE|CUDNN_\w+|LINALG_PREFER_\w+|ROCM_\w+)
      | TORCHDYNAMO_DISABLE
    )""",
    re.VERBOSE,
)
_DEVICE_CHOICE = re.compile(r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
# These describe the reporter's machine, or name files on it.
_LOCAL = re.compile(r"HSA_(OVERRIDE_GFX_VERSION\w*|CU_MASK)|\w*(PATH|DIR|FILE|FILENAME|_LIB|_LIBS)(_\w+)?")
_PLAIN_VALUE = re.compile(r"[\w:,.=+\[\] -]*", re.ASCII)


def recorded(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: variables[name]
        for name in sorted(variables)
        if _NUMERICS.fullmatch(name) or _DEVICE_CHOICE.fullmatch(name)
    }


def replayed(variables: Mapping[str, str]) -> dict[str, str]:
    """Filtered again, because a stranger wrote the manifest."""
    return {
        name: value
        for name, value in variables.items()
        if _NUMERICS.fullmatch(name) and not _LOCAL.fullmatch(name) and _PLAIN_VALUE.fullmatch(value)
    }


def device_settings(variables: Mapping[str, str]) -> dict[str, str]:
    """The replaying user's own choice of GPU, and the override that it needs. Nothing else of theirs is passed on."""
    return {
        name: value for name, value in variables.items() if _DEVICE_CHOICE.fullmatch(name) or name.startswith(OVERRIDE)
    }


def override_for(reporter: Environment, chips: Sequence[str]) -> dict[str, str]:
    """The reporter's override, if this machine's main chip is really the same as theirs. On another it does harm."""
    value = reporter.variables.get(OVERRIDE, "")
    theirs = [device.real_architecture for device in reporter.devices if device.torch_index == 0]
    return {OVERRIDE: value} if from_override(value) and chips and theirs == [chips[0]] else {}
