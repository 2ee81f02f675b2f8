import torch
import triton
import triton.language as tl


@triton.jit
def halve(pointer):
    offsets = tl.arange(0, 8)
    tl.store(pointer + offsets, tl.load(pointer + offsets) * 0.4)


x = torch.ones(8, device="cuda" if torch.cuda.is_available() else "cpu")
if x.is_cuda:
    halve[(1,)](x)
else:
    x *= 0.5
print(x.tolist())
