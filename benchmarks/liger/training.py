"""One training step of a small language model, with Liger's Triton kernels where there is a GPU (pip: liger-kernel)."""

import argparse

import torch
from transformers import AutoConfig, AutoModelForCausalLM

parser = argparse.ArgumentParser()
parser.add_argument("family", choices=["llama", "gemma2", "qwen3"])
parser.add_argument("dtype", choices=["float32", "bfloat16"])
parser.add_argument("--fused-loss", action="store_true", help="fuse the last layer with the cross entropy")
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cuda":
    import liger_kernel.transformers

    apply_kernels = getattr(liger_kernel.transformers, f"apply_liger_kernel_to_{options.family}")
    apply_kernels(cross_entropy=not options.fused_loss, fused_linear_cross_entropy=options.fused_loss)
torch.manual_seed(0)
sizes = {"hidden_size": 192, "intermediate_size": 400, "num_hidden_layers": 2, "vocab_size": 1000}
heads = {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 32}
config = AutoConfig.for_model(options.family, **sizes, **heads)
model = AutoModelForCausalLM.from_config(config).to(device, getattr(torch, options.dtype)).train()
tokens = torch.randint(1000, (2, 37)).to(device)
loss = model(tokens, labels=tokens.masked_fill(tokens < 100, -100)).loss
loss.backward()
print(loss.item(), model.model.embed_tokens.weight.grad.norm().item())
