"""A small, healthy model under torch.compile: healthy.py MODEL DTYPE infer|train [HOW]."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

dev = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)


class Function(nn.Module):
    """`function` gets the layers and then the input."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(*self.layers, x)


def mlp(*middle):
    return nn.Sequential(nn.Linear(64, 128), *middle, nn.GELU(), nn.Linear(128, 64))


def convolutions(*middle):
    return nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), *middle, nn.Conv2d(16, 8, 3, stride=2), nn.Flatten())


def attention(project, x):
    query, key, value = project(x).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
    future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
    return (query @ key.mT / 4).masked_fill(future, -torch.inf).softmax(-1) @ value


def experts(router, weights, x):
    scores, chosen = router(x).softmax(-1).topk(2)
    every = weights(x).unflatten(-1, (8, 16))
    return (every.gather(-2, chosen[..., None].expand(*chosen.shape, 16)) * scores[..., None]).sum(-2)


def quantised(layer, x):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return layer(x + ((x / scale).round() * scale - x).detach())


def codebook(layer, codes, x):
    z = layer(x)
    nearest = (z[..., None, :] - codes.weight).square().sum(-1).argmin(-1)
    return codes(nearest) + z


def variational(encode, decode, x):
    mean, spread = encode(x).chunk(2, -1)
    return decode(mean + torch.randn_like(mean) * F.softplus(spread))


def messages(layer, x):
    targets = torch.arange(x.shape[1], device=x.device) * 7 % 5
    return torch.zeros_like(x).index_add(1, targets, layer(x).tanh())


def recurrent(cell, x):
    state = torch.zeros_like(x[:, 0])
    for step in range(4):
        state = torch.tanh(cell(torch.cat([x[:, step], state], -1)))
    return state


def with_break(first, second, x):
    x = first(x).relu()
    return second(x if x.sum() > 0 else -x)


def language_model(family):
    import transformers as hf

    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 128}
    config = hf.AutoConfig.for_model(family, vocab_size=256, use_cache=False, **sizes)
    return Function(lambda model, tokens: model(tokens).last_hidden_state, hf.AutoModel.from_config(config))


def rows(batch):
    return torch.randn(batch, 12, 64)


def images(batch):
    return torch.randn(batch, 3, 16, 16)


def tokens(batch):
    return torch.randint(3, 256, (batch, 12))


MODELS = {
    "mlp": lambda: (mlp(nn.LayerNorm(128)), rows),
    "dropout": lambda: (mlp(nn.Dropout(0.2)), rows),
    "batch_norm": lambda: (convolutions(nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)), images),
    "group_norm": lambda: (convolutions(nn.GroupNorm(4, 16), nn.SiLU(), nn.Upsample(scale_factor=2)), images),
    "depthwise": lambda: (convolutions(nn.Conv2d(16, 16, 3, groups=16), nn.Hardswish()), images),
    "bilinear": lambda: (convolutions(nn.LeakyReLU(), nn.Upsample(scale_factor=1.5, mode="bilinear")), images),
    "attention": lambda: (Function(attention, nn.Linear(64, 192)), rows),
    "encoder": lambda: (nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True), rows),
    "experts": lambda: (Function(experts, nn.Linear(64, 8), nn.Linear(64, 128)), rows),
    "quantised": lambda: (Function(quantised, mlp()), rows),
    "codebook": lambda: (Function(codebook, nn.Linear(64, 8), nn.Embedding(32, 8)), rows),
    "variational": lambda: (Function(variational, nn.Linear(64, 32), nn.Linear(16, 64)), rows),
    "messages": lambda: (Function(messages, nn.Linear(64, 64)), rows),
    "recurrent": lambda: (Function(recurrent, nn.Linear(128, 64)), rows),
    "embedding": lambda: (nn.Sequential(nn.Embedding(256, 64), nn.RMSNorm(64), mlp(), nn.LogSoftmax(-1)), tokens),
    "checkpoint": lambda: (Function(lambda block, x: checkpoint(block, x, use_reentrant=False), mlp()), rows),
    "graph_break": lambda: (Function(with_break, nn.Linear(64, 64), mlp()), rows),
    "llama": lambda: (language_model("llama"), tokens),
    "bert": lambda: (language_model("bert"), tokens),
}

name, dtype, task, how = [*sys.argv[1:], "default"][:4]
dtype = getattr(torch, dtype)
model, make_batch = MODELS[name]()
model.to(dev, torch.float32 if how == "autocast" else dtype).train(task == "train")
if how == "method":
    compiled = Function(lambda inner, x: inner(x), model)  # the method leaves torch.nn's own classes uncompiled
    compiled.compile()
else:
    mode = how if how in ("reduce-overhead", "max-autotune") else None
    compiled = torch.compile(model, mode=mode, dynamic=True if how == "dynamic" else None)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(3):
    batch = make_batch(4 + step * (how == "dynamic"))
    batch = batch.to(dev, dtype if batch.is_floating_point() and how != "autocast" else None)
    with torch.set_grad_enabled(task == "train"), torch.autocast(dev, dtype, enabled=how == "autocast"):
        output = compiled(batch).float()
    print(output.flatten()[:4].tolist())
    if task == "train":
        (output - 1).square().mean().backward()
        print(nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        optimizer.step()
        optimizer.zero_grad()
