"""Block-diagonal attention that is given by its blocks alone."""

import torch
from torch.nn.attention.flex_attention import BlockMask, flex_attention

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 1, 256, 64).to(device)
counts = torch.ones(1, 1, 2, dtype=torch.int32, device=device)
blocks = torch.tensor([[[[0, 1], [1, 0]]]], dtype=torch.int32, device=device)
with torch.no_grad():
    out = torch.compile(flex_attention)(q, k, v, block_mask=BlockMask.from_kv_blocks(counts, blocks))
print(out[0, 0, -1, :4].tolist())
