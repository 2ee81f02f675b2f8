"""All that a reproducer may say. The bundle's schema holds a stranger's data to the same lists."""

NAME = r"[A-Za-z][A-Za-z0-9_]{0,60}"
_REAL = r"(?:inf|nan|[0-9]{1,40}(?:\.[0-9]{1,40})?(?:e[-+][0-9]{1,3})?)"
NUMBER = rf"True|False|-?{_REAL}|\(-?{_REAL}[-+]{_REAL}j\)"
DTYPE = r"bool|u?int(?:8|16|32|64)|b?float16|float(?:32|64)|complex(?:32|64|128)|float8_e[0-9]m[0-9][a-z]{0,4}"
CONSTANT = rf"{DTYPE}|strided|(?:contiguous|preserve)_format|channels_last(?:_3d)?"
# With no string but the WORDS below, only these functions could touch a file.
FUNCTION = (
    r"(?!.*(?:load|save|file|import|\.__(?![a-z]+__\.)|^__))"
    r"(?:ops\.aten\.[a-z0-9_]+\.[A-Za-z0-9_]+|(?:(?:nn\.functional|linalg|special|fft|Tensor)\.)?[a-z0-9_]+)"
)
WORDS = """
    L U add amax amin area backward bicubic bilinear circular complete constant forward fro gels gelsd gelss gelsy
    floor gesvd gesvda gesvdj left linear max mean min multiply nearest nearest-exact none nuc ortho prod r reduced
    reflect replicate right sum tanh trilinear trunc
""".split()  # noqa: SIM905
BACKENDS = {"cudnn": "CUDNN_ATTENTION", "efficient": "EFFICIENT_ATTENTION", "flash": "FLASH_ATTENTION"}
# By the path that reads each, with the statement that sets it.
SWITCHES = {
    "are_deterministic_algorithms_enabled": "torch.use_deterministic_algorithms({})",
    **{
        f"backends.{path}": f"torch.backends.{path} = {{}}"
        for path in (
            "cuda.matmul.allow_bf16_reduced_precision_reduction",
            "cuda.matmul.allow_fp16_accumulation",
            "cuda.matmul.allow_fp16_reduced_precision_reduction",
            "cuda.matmul.allow_tf32",
            "cudnn.allow_tf32",
            "cudnn.benchmark",
            "cudnn.deterministic",
            "cudnn.enabled",
            "miopen.immediate",
            "mkldnn.enabled",
        )
    },
}
