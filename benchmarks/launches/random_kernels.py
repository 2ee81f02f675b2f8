"""Audit random Triton kernels on awkward inputs. They are healthy, so an accusation is the audit's fault or Triton's.

python benchmarks/launches/random_kernels.py [FIRST_SEED] [SECONDS]
"""

import collections
import itertools
import random
import re
import runpy
import sys
import tempfile
import time
from pathlib import Path

import torch
from measure import auditing, objections, summary

SIDE = 32
TYPES = ("float32", "float32", "float16", "bfloat16")
# F is an earlier block in its own type, W the same as float32, I a block of integers, and T a type.
STEPS = """
F + F; F - F; F * F; F * F + F; F / F; F * 0.37; F + 1; -F; F.to(T); F.to(T) * F.to(T) - F.to(T); tl.abs(F); W % 1.5
tl.maximum(F, F); tl.minimum(F, 0.5); tl.clamp(W, -1, 2); tl.where(F > F, F, F); tl.where(F == F, F, 0.0); tl.trans(F)
tl.exp(W); tl.exp2(W); tl.log(tl.abs(W)); tl.log2(W); tl.sqrt(W); tl.rsqrt(tl.abs(W) + 1e-6); tl.sigmoid(W); tl.erf(W)
tl.sin(W); tl.cos(W); tl.floor(W); tl.ceil(W * 8); tl.div_rn(W, W); tl.sqrt_rn(tl.abs(W)); tl.fma(W, W, W)
libdevice.tanh(W); libdevice.log1p(W); libdevice.expm1(W); libdevice.pow(W, W); libdevice.rint(W); libdevice.erfc(W)
libdevice.fast_expf(W); libdevice.fast_dividef(W, W); libdevice.atan2(W, W); libdevice.tan(W); libdevice.round(W)
F - tl.max(F, 1)[:, None]; F + tl.min(F, 0)[None, :]; F * tl.sum(F, 1)[:, None]; F + tl.sum(F, 0)[None, :]
F / tl.sum(F)
tl.cumsum(F, 1); tl.cumsum(W, 0, reverse=True); tl.cumprod(W, 1); F + tl.argmax(F, 1)[:, None]; tl.softmax(W)
tl.dot(W, W); tl.dot(W, W, input_precision="ieee"); tl.dot(W, W, input_precision="tf32x3"); tl.dot(W.to(T), W.to(T), W)
tl.dot(W.to(tl.float16), W.to(tl.float16), out_dtype=tl.float16); tl.dot(W.to(tl.float8e4nv), W.to(tl.float8e4nv))
W.to(tl.float8e4nv).to(T); W.to(tl.float8e5).to(T); W.to(tl.float64) * W; W.to(tl.bfloat16, fp_downcast_rounding="rtz")
I.to(T); W * I; (W.to(tl.int32) + I).to(T); (I * I >> 3).to(T); (I % 7 + (I & I)).to(T); W.to(tl.int8).to(T)
(W.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True); tl.where((I > 3) & (F < 0), F, F); tl.rand(5, I)
"""
KERNEL = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def random_kernel(a, b, c, integers, out):
    at = tl.program_id(0) * {area} + tl.arange(0, {side})[:, None] * {side} + tl.arange(0, {side})[None, :]
    v0, v1, v2, whole = tl.load(a + at), tl.load(b + at), tl.load(c + at), tl.load(integers + at)
{body}
"""
INPUTS = (
    lambda shape: torch.randn(shape),
    lambda shape: torch.rand(shape),
    lambda shape: torch.randn(shape) * 30,
    lambda shape: torch.randn(shape) * 1e-4,
    lambda shape: torch.full(shape, 0.7),
    lambda shape: torch.randint(-3, 4, shape) / 2,
    lambda shape: torch.randn(shape) * 10 ** (torch.rand(shape) * 84 - 44),
    lambda shape: torch.randn(shape).where(torch.rand(shape) > 0.01, torch.randint(-1, 2, shape) / 0),
)


def source(luck, steps):
    choices, lines = [step.strip() for line in STEPS.strip().splitlines() for step in line.split(";")], []
    for number in range(3, 3 + steps):
        kind, text = luck.choice(TYPES), ""
        for word in re.split(r"\b", luck.choice(choices)):
            earlier = f"v{luck.choice([number - 1, luck.randrange(number)])}"
            parts = {"F": earlier, "W": f"{earlier}.to(tl.float32)", "I": "whole", "T": f"tl.{kind}"}
            text += parts.get(word, word)
        lines += [f"v{number} = {text}", f"tl.store(out + {(number - 3) * 2 * SIDE**2} + at, v{number})"]
    return KERNEL.format(area=SIDE**2, side=SIDE, body="\n".join(f"    {line}" for line in lines))


def main(first_seed=0, seconds=60, device="cuda", steps=7):
    counts, end, shape = collections.Counter(), time.monotonic() + seconds, (2, SIDE, SIDE)
    for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first_seed)):
        luck, text = random.Random(seed), source(random.Random(seed), steps)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.py").write_text(text)
            kernel = runpy.run_path(str(Path(folder, "kernel.py")))["random_kernel"]
        torch.manual_seed(seed)
        dtypes, warps = [getattr(torch, luck.choice(TYPES)) for _ in range(3)], luck.choice([1, 4, 8])
        for _ in range(8):
            floats = [luck.choice(INPUTS)(shape).to(device, dtype) for dtype in dtypes]
            integers, out = torch.randint(-99, 99, shape, dtype=torch.int32), torch.zeros(steps, *shape)
            with auditing() as context:
                try:
                    kernel[(2,)](*floats, integers.to(device), out.to(device), num_warps=warps)
                except Exception:
                    counts["not compiled"] += 1
                    break
            noted = next(iter(objections(context)), {"kind": "ok", "detail": ""})
            counts[f"{noted['kind']} {noted['detail']}".strip()] += 1
            if noted["kind"] == "wrong":
                fault = noted["fault"]
                print(f"seed {seed}, {dtypes}: {summary(context)}", {**fault, "map": None}, flush=True)
                print([each[tuple(fault["index"][1:])].item() for each in (*floats, integers)])
                print("\n".join(text.splitlines()[8::2][: fault["index"][0] + 1]), flush=True)
                break
    print(dict(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
