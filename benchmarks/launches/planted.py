"""Count the miscompiles that the audit names: the GPU runs an altered kernel, and the audit reads the right one.

python benchmarks/launches/planted.py
"""

import contextlib
import runpy
import sys
import tempfile
from pathlib import Path

import healthy
import torch
from measure import auditing

# The case, its kernel, and the text to alter.
FAULTS = [
    ("softmax-float32", "softmax", 'other=-float("inf")', "other=0.0"),
    ("softmax-bfloat16", "softmax", "tl.sum(weights), mask=at < width", "tl.sum(weights), mask=at < width - 1"),
    ("softmax-float32", "softmax", "weights / tl.sum(weights)", "weights.to(tl.float16) / tl.sum(weights)"),
    ("softmax-float16", "softmax", "tl.program_id(0), rows,", "tl.program_id(0), rows - 1,"),
    ("matmul-float32", "matmul", "range(tl.cdiv(k, TILE))", "range(k // TILE)"),
    ("matmul-float16", "matmul", "inner[None, :] < k - step", "inner[None, :] < k - 1 - step"),
    (
        "matmul-float16",
        "matmul",
        "input_precision=PRECISION)",
        "input_precision=PRECISION).to(tl.bfloat16) * 1.0 + 0 * total",
    ),
    ("matmul-bfloat16", "matmul", "a += TILE * a_column", "a += (TILE - 1) * a_column"),
    ("matmul-float8_e4m3fn", "matmul", "b += TILE * b_row", "b += 0"),
    ("precise_matmul-float32", "matmul", "tl.dot(left,", "tl.dot(left.to(tl.float16).to(tl.float32),"),
    ("attention-float32", "attention", "rows[:, None] >= first", "rows[:, None] + 1 >= first"),
    ("attention-float32", "attention", "total * shrink[:, None]", "total"),
    ("attention-bfloat16", "attention", "scale * 1.44269504", "scale * 1.4"),
    ("attention-float16", "attention", "weight * shrink +", "weight +"),
    ("layer_norm_gradient_with_locks-float32", "locked_gradient", "centred) / width", "centred) / (width - 1)"),
    ("layer_norm_gradient_with_locks-bfloat16", "locked_gradient", "share += tl.load", "share -= tl.load"),
    ("dropout-float32", "dropout", "tl.rand(seed, at)", "tl.rand(seed, at % BLOCK)"),
    ("dropout-bfloat16", "dropout", "/ 0.75", "/ 0.8"),
    ("scans-float32", "scan", "reverse=True", "reverse=False"),
    ("paged_gather-float32", "paged", "tl.arange(0, PAGE) < length", "tl.arange(0, PAGE) <= length"),
    ("paged_gather-bfloat16", "paged", "sequence * pages + page", "sequence * 2 + page"),
    ("atomics-float32", "totals", "tl.atomic_add(totals + group, values)", "tl.store(totals + group, values)"),
    ("atomics-float16", "totals", "tl.atomic_max", "tl.atomic_min"),
    ("choices-float32", "choice", "tl.argmax", "tl.argmin"),
    ("quantise-int8", "quantise", "libdevice.rint(scaled)", "scaled"),
    ("quantise-float8_e4m3fn", "quantise", "tl.max(tl.abs(values))", "tl.max(values)"),
    ("running_variance-float32", "variance", "squares / count", "squares / (count - 1)"),
    ("integers-uint8", "integers", "(low - shift) // 3", "(low - shift + 9) // 3 - 3"),
]


@contextlib.contextmanager
def miscompiled(name, right, wrong):
    from triton.runtime import JITFunction

    kernel, text, run = getattr(healthy, name), Path(healthy.__file__).read_text(), JITFunction.run
    before, start, after = text.partition(f"def {name}(")
    assert right in after.partition("\n\n\n")[0]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "altered.py").write_text(before + start + after.replace(right, wrong, 1))
        altered = runpy.run_path(str(Path(folder, "altered.py")))[name]
    JITFunction.run = lambda self, *args, **kwargs: run(
        altered if self is kernel and not kwargs["warmup"] else self, *args, **kwargs
    )
    try:
        yield
    finally:
        JITFunction.run = run


def is_named(device, case, kernel, right, wrong):
    torch.manual_seed(0)
    with miscompiled(f"{kernel}_kernel", right, wrong), auditing() as context:
        healthy.CASES[case](device)
    return [event["operator"] for event in context.log.events if event["kind"] == "wrong"] == [
        f"triton.{kernel}_kernel"
    ]


def main(device="cuda"):
    missed = [fault for fault in FAULTS if not is_named(device, *fault)]
    print(f"named {len(FAULTS) - len(missed)} of {len(FAULTS)}", *missed, sep="\nmissed ")


if __name__ == "__main__":
    main(*sys.argv[1:])
