import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

torch.manual_seed(0)
inputs = torch.randn(3, 2, 4, 64, 32).half().cuda()
with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
    fused = scaled_dot_product_attention(*inputs)
with sdpa_kernel(SDPBackend.MATH):
    plain = scaled_dot_product_attention(*inputs)
print((fused - plain).abs().max().item())
