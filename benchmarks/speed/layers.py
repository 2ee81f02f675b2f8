"""Run common layers and functions at realistic sizes, forward and backward, and print each one's seconds as JSON.

python layers.py DTYPE [NAME ...]
"""

import json
import statistics
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
REPEATS = 7
IMAGES, TOKENS, MATRIX, LOGITS = (16, 64, 56, 56), (8, 512, 768), (512, 512), (1024, 32_000)
SEQUENCE, HEADS = (200, 16, 128), (4, 12, 512, 64)


def floats(shape):
    return torch.randn(shape, requires_grad=True)


def integers(high, *shape):
    return torch.randint(0, high, shape)


def on(shape, function):
    return function, floats(shape)


def symmetric():
    matrix = torch.randn(MATRIX)
    return (matrix @ matrix.T / len(matrix) + torch.eye(len(matrix))).requires_grad_()


def optimizing(make):
    weights = [floats(shape) for shape in [(768, 768), (768,)] * 24]
    for each in weights:
        each.grad = torch.randn_like(each)
    return (make(weights),)


LAYERS = {
    "linear": lambda: on(TOKENS, nn.Linear(768, 3072)),
    "batched product": lambda: on(HEADS, lambda x: x @ x.mT),
    "conv1d": lambda: on((16, 128, 1000), nn.Conv1d(128, 128, 5)),
    "conv2d": lambda: on(IMAGES, nn.Conv2d(64, 64, 3)),
    "conv3d": lambda: on((2, 32, 16, 32, 32), nn.Conv3d(32, 32, 3)),
    "depthwise conv": lambda: on(IMAGES, nn.Conv2d(64, 64, 7, groups=64)),
    "grouped conv": lambda: on(IMAGES, nn.Conv2d(64, 128, 3, groups=16)),
    "transposed conv": lambda: on(IMAGES, nn.ConvTranspose2d(64, 32, 4, 2)),
    "batch norm": lambda: on(IMAGES, nn.BatchNorm2d(64)),
    "group norm": lambda: on(IMAGES, nn.GroupNorm(8, 64)),
    "instance norm": lambda: on(IMAGES, nn.InstanceNorm2d(64, affine=True)),
    "layer norm": lambda: on(TOKENS, nn.LayerNorm(768)),
    "rms norm": lambda: on(TOKENS, nn.RMSNorm(768)),
    "max pool": lambda: on(IMAGES, nn.MaxPool2d(3, 2)),
    "max pool after relu": lambda: on(IMAGES, nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2))),
    "average pool": lambda: on(IMAGES, nn.AvgPool2d(2)),
    "adaptive pool": lambda: on(IMAGES, nn.AdaptiveAvgPool2d(7)),
    "nearest": lambda: on(IMAGES, nn.Upsample(scale_factor=2)),
    "bilinear": lambda: on(IMAGES, nn.Upsample(scale_factor=2, mode="bilinear")),
    "bicubic": lambda: on((4, 3, 224, 224), nn.Upsample(size=384, mode="bicubic")),
    "grid sample": lambda: (
        lambda x, y: F.grid_sample(x, y, align_corners=False),
        *map(floats, (IMAGES, (16, 56, 56, 2))),
    ),
    "reflection pad": lambda: on(IMAGES, nn.ReflectionPad2d(3)),
    "unfold": lambda: on(IMAGES, nn.Unfold(2, stride=2)),
    "embedding": lambda: (nn.Embedding(32_000, 768), integers(32_000, 8, 512)),
    "embedding bag": lambda: (nn.EmbeddingBag(32_000, 128), integers(32_000, 512, 32)),
    "attention": lambda: on(HEADS, lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)),
    "encoder layer": lambda: on(TOKENS, nn.TransformerEncoderLayer(768, 12, dropout=0.0, batch_first=True)),
    "lstm": lambda: on(SEQUENCE, nn.LSTM(128, 256, 2)),
    "gru": lambda: on(SEQUENCE, nn.GRU(128, 128, bidirectional=True)),
    "rnn": lambda: on(SEQUENCE, nn.RNN(128, 256)),
    "lstm cell": lambda: on((64, 512), nn.LSTMCell(512, 512)),
    "gelu": lambda: on(TOKENS, F.gelu),
    "silu": lambda: on(TOKENS, F.silu),
    "prelu": lambda: on(IMAGES, nn.PReLU(64)),
    "dropout": lambda: on(TOKENS, F.dropout),
    "softmax": lambda: on(TOKENS, lambda x: x.softmax(-1)),
    "cross entropy": lambda: (F.cross_entropy, floats(LOGITS), integers(32_000, 1024)),
    "binary cross entropy": lambda: (F.binary_cross_entropy_with_logits, floats(TOKENS), torch.rand(TOKENS)),
    "ctc loss": lambda: (
        lambda x, y: F.ctc_loss(x.log_softmax(-1), y, [200] * 16, [30] * 16),
        floats(SEQUENCE),
        integers(127, 16, 30) + 1,
    ),
    "variance": lambda: on(TOKENS, lambda x: x.var(-1)),
    "norm": lambda: on(TOKENS, torch.norm),
    "logsumexp": lambda: on(TOKENS, lambda x: x.logsumexp(-1)),
    "cumsum": lambda: on(TOKENS, lambda x: x.cumsum(1)),
    "distances": lambda: on((2048, 128), lambda x: torch.cdist(x, x + 1)),
    "sort": lambda: on((32, 32_000), torch.sort),
    "sort one row": lambda: on((1, 32_000), torch.sort),
    "topk": lambda: on(LOGITS, lambda x: x.topk(50)),
    "topk of one row": lambda: on((1, 32_000), lambda x: x.topk(50)),
    "argmax": lambda: on((1, 128_000), lambda x: x.argmax(-1)),
    "max": lambda: on(TOKENS, lambda x: x.max(-1)),
    "median": lambda: on(TOKENS, lambda x: x.median(-1)),
    "unique": lambda: (torch.unique, integers(50_000, 1 << 20)),
    "bincount": lambda: (torch.bincount, integers(1000, 1 << 20)),
    "nonzero": lambda: on(TOKENS, lambda x: (x > 1).nonzero()),
    "multinomial": lambda: (lambda x: x.multinomial(1), torch.rand(32, 32_000)),
    "randn": lambda: (torch.randn, TOKENS),
    "randperm": lambda: (torch.randperm, 1 << 20),
    "gather": lambda: (lambda x, index: x.gather(1, index), floats(TOKENS), integers(512, 8, 128, 768)),
    "index": lambda: (lambda x, index: x[index], floats((8192, 256)), integers(8192, 32_768)),
    "index add": lambda: (lambda x, at: x.index_add(0, at, x), floats((8192, 256)), integers(8192, 8192)),
    "index put": lambda: (lambda x, at: x.index_put((at,), -x), floats((8192, 256)), integers(8192, 8192)),
    "fft": lambda: on(IMAGES, lambda x: torch.fft.rfft2(x).abs()),
    "stft": lambda: on((16, 48_000), lambda x: x.stft(512, window=torch.hann_window(512), return_complex=True).abs()),
    "solve": lambda: (torch.linalg.solve, symmetric(), floats(MATRIX)),
    "inverse": lambda: (torch.linalg.inv, symmetric()),
    "cholesky": lambda: (torch.linalg.cholesky, symmetric()),
    "qr": lambda: on(MATRIX, torch.linalg.qr),
    "eigh": lambda: (torch.linalg.eigh, symmetric()),
    "svd": lambda: on(MATRIX, lambda x: torch.linalg.svd(x)[1]),
    "adamw": lambda: optimizing(lambda weights: torch.optim.AdamW(weights).step),
    "fused adamw": lambda: optimizing(lambda weights: torch.optim.AdamW(weights, fused=True).step),
    "clipping": lambda: optimizing(lambda weights: lambda: nn.utils.clip_grad_norm_(weights, 1.0)),
}


def now():
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(function, *inputs):
    started = now()
    output = function(*inputs)
    output = output[0] if isinstance(output, tuple) else output
    if output is not None and output.requires_grad:
        output.backward(torch.randn_like(output))
    return now() - started


if __name__ == "__main__":
    torch.set_default_dtype(getattr(torch, sys.argv[1]))
    torch.set_default_device(DEVICE)
    for name in sys.argv[2:] or LAYERS:
        torch.manual_seed(0)
        try:
            case = LAYERS[name]()
            first, *later = (seconds(*case) for _ in range(REPEATS))
        except (NotImplementedError, RuntimeError) as error:
            if torch.get_default_dtype() == torch.float32:
                raise
            print(f"{name} is left out: {error}", file=sys.stderr)
        else:
            print(json.dumps({"name": name, "first": first, "later": statistics.median(later)}), flush=True)
