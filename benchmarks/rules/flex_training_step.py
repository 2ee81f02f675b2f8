"""Gradients of causal flex_attention in bfloat16, with a bias for distance."""

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

torch.manual_seed(0)
q, k, v = (torch.randn(1, 2, 128, 64).cuda().bfloat16().requires_grad_() for _ in range(3))
mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 128, 128, device="cuda")
attend = torch.compile(flex_attention)
attend(q, k, v, lambda score, b, h, i, j: score - (i - j) * 0.05, mask).float().square().sum().backward()
print(q.grad[0, 0, -1, :4].tolist(), v.grad.float().norm().item())
