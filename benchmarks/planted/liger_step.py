"""One training step of a small model on Liger's kernels: liger_step.py FAMILY DTYPE [FAULT]"""

import importlib
import sys

import torch
import transformers
from faults import FAULTS

# No size is a power of two, so that masks matter, and there are more tokens than a GPU has multiprocessors.
DECODER = {
    "hidden_size": 96,
    "intermediate_size": 200,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 24,
    "vocab_size": 500,
    "initializer_range": 0.1,
}
MODELS = {
    "llama": ("Llama", DECODER),
    "gemma": ("Gemma", DECODER),
    "qwen3": ("Qwen3", DECODER),
    "gpt_neox": (
        "GPTNeoX",
        {key: value for key, value in DECODER.items() if key not in ("num_key_value_heads", "head_dim")},
    ),
}


def use_liger(family):
    import liger_kernel.transformers as liger

    if family == "gpt_neox":
        torch.nn.LayerNorm = liger.LigerLayerNorm
    else:
        getattr(liger, f"apply_liger_kernel_to_{family}")(
            cross_entropy=family == "qwen3", fused_linear_cross_entropy=False
        )


def plant(fault):
    kernel = getattr(importlib.import_module(f"liger_kernel.ops.{fault.file}"), fault.kernel)
    if fault.words not in kernel.src:
        sys.exit(f"this release of Liger has no `{fault.words}` in {fault.kernel}")
    kernel._unsafe_update_src(kernel.src.replace(fault.words, fault.instead, 1))


def step(family, dtype, fault=None):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        use_liger(family)
        if fault:
            plant(FAULTS[fault])
    name, sizes = MODELS[family]
    torch.manual_seed(0)
    model = getattr(transformers, f"{name}ForCausalLM")(getattr(transformers, f"{name}Config")(**sizes))
    torch.manual_seed(1)
    with torch.no_grad():
        for path, parameter in sorted(model.named_parameters()):
            parameter.normal_(float("norm.weight" in path and family != "gemma"), 0.1)
    model, tokens = model.to(device, getattr(torch, dtype)), torch.randint(500, (2, 83)).to(device)
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    print(loss.item(), [parameter.grad.norm().item() for _, parameter in sorted(model.named_parameters())])


if __name__ == "__main__":
    step(*sys.argv[1:])
