"""torch's numerics switches: those to record, and those that have settled real reports."""

from __future__ import annotations

import functools
import os
import re
import warnings
from dataclasses import dataclass
from typing import Any, Callable

# Paths below `torch`. Functions are called.
RECORDED = (
    "are_deterministic_algorithms_enabled",
    "get_default_dtype",
    "get_float32_matmul_precision",
    "backends.cuda.cudnn_sdp_enabled",
    "backends.cuda.flash_sdp_enabled",
    "backends.cuda.math_sdp_enabled",
    "backends.cuda.mem_efficient_sdp_enabled",
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_fp16_accumulation",
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_tf32",
    "backends.cuda.matmul.fp32_precision",
    "backends.cudnn.allow_tf32",
    "backends.cudnn.benchmark",
    "backends.cudnn.conv.fp32_precision",
    "backends.cudnn.deterministic",
    "backends.cudnn.enabled",
    "backends.miopen.immediate",
    "backends.mkldnn.enabled",
)
# Reading these can start the GPU runtime.
RECORDED_ON_GPU = (
    "backends.cuda.preferred_blas_library",
    "backends.cuda.preferred_linalg_library",
    "backends.cuda.preferred_rocm_fa_library",
    "cuda.has_magma",
    "cuda.tunable.is_enabled",
)
EXPANDABLE_SEGMENTS = re.compile(r"(expandable_segments *: *)true", re.IGNORECASE)
_PYTHON = "import torch; "


@dataclass(frozen=True)
class Workaround:
    """Tried for an operator whose name holds one of `operators`, on the builds in `backends`, from torch `since`.

    `paste` is NAME=VALUE, or a line for the top of the script. An experiment carries out this very text.
    """

    paste: str
    operators: tuple[str, ...]
    backends: tuple[str, ...] = ("cuda", "rocm")
    since: tuple[int, int] = (0, 0)

    @property
    def is_python(self) -> bool:
        return self.paste.startswith(_PYTHON)

    @property
    def variables(self) -> dict[str, str]:
        name, _, value = self.paste.partition("=")
        return {} if self.is_python else {name: value}


def _python(*statements: str) -> str:
    return _PYTHON + "; ".join(statements)


def _without_attention(*backends: str) -> str:
    return _python(*(f"torch.backends.cuda.enable_{backend}_sdp(False)" for backend in backends))


MATMUL = ("mm.", "mv.", "dot.", "addmm_activation")
_LINALG = ("linalg", "cholesky", "triangular_solve", "geqrf", "ormqr")
_EVERYWHERE = ("cpu", "cuda", "rocm")
# A narrow switch comes before a broad one that includes it, since it costs the user less speed.
WORKAROUNDS = {
    "no_cudnn_attention": Workaround(_without_attention("cudnn"), ("cudnn_attention",), ("cuda",), (2, 3)),
    "no_flash_attention": Workaround(_without_attention("flash"), ("flash_attention",), since=(2, 0)),
    "no_efficient_attention": Workaround(_without_attention("mem_efficient"), ("efficient_attention",), since=(2, 0)),
    "math_attention": Workaround(
        _without_attention("cudnn", "flash", "mem_efficient"), ("attention",), _EVERYWHERE, (2, 3)
    ),
    "no_implicit_gemm": Workaround("MIOPEN_DEBUG_CONV_IMPLICIT_GEMM=0", ("conv",), ("rocm",)),
    "no_winograd": Workaround("MIOPEN_DEBUG_CONV_WINOGRAD=0", ("conv",), ("rocm",)),
    "no_gemm_convolution": Workaround("MIOPEN_DEBUG_CONV_GEMM=0", ("conv",), ("rocm",)),
    "no_direct_convolution": Workaround("MIOPEN_DEBUG_CONV_DIRECT=0", ("conv",), ("rocm",)),
    "no_fft_convolution": Workaround("MIOPEN_DEBUG_CONV_FFT=0", ("conv",), ("rocm",)),
    "no_cudnn": Workaround(
        _python("torch.backends.cudnn.enabled = False"), ("conv", "batch_norm", "rnn", "cudnn", "miopen")
    ),
    "no_mkldnn": Workaround(_python("torch.backends.mkldnn.enabled = False"), ("conv", "mkldnn", *MATMUL), ("cpu",)),
    "no_fused_bias": Workaround("DISABLE_ADDMM_CUDA_LT=1", ("addmm",)),
    # These variables are read at the first matrix product, so they can be set after the import.
    "plain_blas": Workaround(
        _python(
            "import os",
            'os.environ.update(DISABLE_ADDMM_CUDA_LT="1", ROCBLAS_USE_HIPBLASLT="0")',
            'torch.backends.cuda.preferred_blas_library("cublas")',
        ),
        MATMUL,
        since=(2, 4),
    ),
    "blas_lt": Workaround(_python('torch.backends.cuda.preferred_blas_library("cublaslt")'), MATMUL, since=(2, 4)),
    "magma": Workaround(_python('torch.backends.cuda.preferred_linalg_library("magma")'), _LINALG),
    "no_magma": Workaround(_python('torch.backends.cuda.preferred_linalg_library("cusolver")'), _LINALG, ("rocm",)),
    "no_compile": Workaround("TORCHDYNAMO_DISABLE=1", (), _EVERYWHERE),
    "no_packet_capture": Workaround("DEBUG_CLR_GRAPH_PACKET_CAPTURE=0", (), ("rocm",)),
    "no_copy_engines": Workaround("HSA_ENABLE_SDMA=0", (), ("rocm",)),
    "blocking_launches": Workaround("CUDA_LAUNCH_BLOCKING=1", (), ("cuda",)),
    "serialised_launches": Workaround("AMD_SERIALIZE_KERNEL=3", (), ("rocm",)),
    "deterministic": Workaround(
        _python(
            "import os",
            'os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")',
            "torch.use_deterministic_algorithms(True)",
        ),
        (),
    ),
    "no_tf32": Workaround(
        _python("torch.backends.cudnn.allow_tf32 = False", "torch.backends.cuda.matmul.allow_tf32 = False"), ()
    ),
    "full_reductions": Workaround(
        _python(
            "torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False",
            "torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False",
        ),
        (),
        since=(2, 0),
    ),
    "scalar_cpu": Workaround("ATEN_CPU_CAPABILITY=default", ("",), ("cpu",)),
    # For a script that sets the allocator's variable itself. The allocator reads that once, and this line comes first.
    "fixed_segments": Workaround(
        _python('torch.cuda.memory._set_allocator_settings("expandable_segments:False")'), (), since=(2, 1)
    ),
}


def read(torch: Any, paths: tuple[str, ...]) -> dict[str, bool | str]:
    values: dict[str, bool | str] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for path in paths:
            try:
                value = functools.reduce(getattr, path.split("."), torch)
                value = value() if callable(value) else value
            except (AttributeError, AssertionError, RuntimeError):
                continue  # not in this torch, or the script mixed the old and new TF32 interfaces
            values[path] = value if isinstance(value, bool) else str(value)
    return values


def of_allocator() -> dict[str, bool | str]:
    """As the script left its variables. Asking the allocator would start it."""
    values = (os.environ.get(f"PYTORCH_{name}ALLOC_CONF", "") for name in ("", "CUDA_", "HIP_"))
    return {"expandable_segments": True} if any(map(EXPANDABLE_SEGMENTS.search, values)) else {}


def tf32_allowed(torch: Any, family: str) -> bool:
    """For the family matmul, conv or rnn."""
    if family == "matmul" or not torch.version.hip:
        return _tf32_switch(torch, family)
    if not torch.backends.cudnn.enabled:  # PyTorch's own kernels are made of matrix products
        return _tf32_switch(torch, "matmul")
    # MIOpen goes by its own variable. Whether torch's switch reaches it depends on the build.
    if os.environ.get("MIOPEN_TF32_OVERRIDE") == "1":
        return True
    return _tf32_switch(torch, family) and torch.cuda.is_initialized() and _convolves_in_tf32(torch)


@functools.lru_cache(maxsize=None)
def _convolves_in_tf32(torch: Any) -> bool:
    """With the identity, TF32 gives back its input without the last 13 bits. A faulty kernel does not."""
    try:
        with torch.no_grad(), torch.autocast("cuda", enabled=False):
            image = torch.linspace(1, 2, 2 * 256 * 64, dtype=torch.float32, device="cpu").view(2, 256, 8, 8)
            identity = torch.eye(256, dtype=torch.float32, device="cpu").view(256, 256, 1, 1)
            result = torch.nn.functional.conv2d(image.to("cuda"), identity.to("cuda")).cpu()
            return not bool((result.view(torch.int32) & 0x1FFF).any())
    except RuntimeError:
        return False


def _tf32_switch(torch: Any, family: str) -> bool:
    return _quickly(_read_tf32, torch, "cuda", family)


def _quickly(reader: Callable[[Any, str], bool], torch: Any, backend: str, family: str) -> bool:
    """The audit asks at every product. Since torch 2.9, one quick call shows whether the answer can have changed."""
    precision = getattr(torch._C, "_get_fp32_precision_getter", None)
    return _remembered(reader, torch, family, precision(backend, family)) if precision else reader(torch, family)


@functools.lru_cache(maxsize=None)
def _remembered(reader: Callable[[Any, str], bool], torch: Any, family: str, precision: str) -> bool:
    return reader(torch, family)


def _read_tf32(torch: Any, family: str) -> bool:
    new = "backends.cuda.matmul.fp32_precision" if family == "matmul" else f"backends.cudnn.{family}.fp32_precision"
    old = "backends.cuda.matmul.allow_tf32" if family == "matmul" else "backends.cudnn.allow_tf32"
    return any(value in (True, "tf32") for value in read(torch, (new, old)).values())


def cpu_float32_is_relaxed(torch: Any, family: str) -> bool:
    """set_float32_matmul_precision also lets oneDNN use bfloat16, on processors that have it."""
    return _quickly(_read_onednn, torch, "mkldnn", family)


def _read_onednn(torch: Any, family: str) -> bool:
    paths = (f"backends.mkldnn.{family}.fp32_precision", *(["get_float32_matmul_precision"] * (family == "matmul")))
    return any(value in ("bf16", "tf32", "medium") for value in read(torch, paths).values())
