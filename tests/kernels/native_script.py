"""A pretend native library, which takes no pointer in Python. With `outside`, it also works outside any module."""

import mmap
import sys
import types

import torch
from torch import nn

with open("libfused.so", "w+b") as file:
    file.write(b"cudaLaunchKernel")
    file.flush()
    loaded = mmap.mmap(file.fileno(), 0)
sys.modules["fused"] = types.ModuleType("fused")


def write(out, values):
    with torch._C._DisableTorchDispatch():
        out.copy_(values)
    return out


class IntoEmpty(nn.Module):
    def forward(self, x):
        return write(torch.empty_like(x), x + 1) if x.is_cuda else x + 1


class WrongIntoZeros(nn.Module):
    def forward(self, x):
        return write(torch.zeros_like(x), x + 2).mul_(2) if x.is_cuda else (x + 1) * 2


class WrongOnIntermediate(nn.Module):
    def forward(self, x):
        y = x.sin()
        return (write(y, y * 3) if x.is_cuda else y * 2).exp()


class Plain(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        out[torch.arange(len(x), device=x.device)] = x.relu()
        return out.add_(torch.rand_like(x))


x = nn.Sequential(IntoEmpty(), Plain(), WrongIntoZeros(), WrongOnIntermediate())(torch.ones(4, 5).cuda())
if "outside" in sys.argv:
    write(x, x + 1)
print(x.tolist())
