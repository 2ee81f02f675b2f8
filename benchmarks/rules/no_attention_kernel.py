import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

tokens = torch.ones(1, 1, 4, 512, dtype=torch.bfloat16).cuda()
with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
    print(torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens).sum().item())
