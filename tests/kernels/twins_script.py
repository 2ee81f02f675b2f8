"""On the simulated GPU, a block's parts are swapped for kernels with no CPU path. The argument names the faulty one."""

import ctypes
import sys

import torch
from torch import nn

FAULT, DTYPE = sys.argv[1], getattr(torch, sys.argv[2])
ON_GPU = torch.cuda.is_available()


def kernel(values, name):
    values = (values * (1.2 if name == FAULT else 1)).detach().contiguous()
    out = torch.empty_like(values)
    ctypes.memmove(out.data_ptr(), values.data_ptr(), values.numel() * values.element_size())
    return out


class FusedTanh(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return kernel(x.double().tanh().to(x.dtype), "forward")

    @staticmethod
    def backward(context, gradient):
        return kernel((gradient / context.saved_tensors[0].double().cosh() ** 2).to(gradient.dtype), "backward")


class FusedNorm(nn.RMSNorm):
    def forward(self, x):
        scale = kernel(x.double().square().mean(-1, keepdim=True).rsqrt(), "norm")
        wide = x.double() * x.double().square().mean(-1, keepdim=True).rsqrt()
        return ((wide + (x.double() * scale - wide).detach()) * self.weight).to(x.dtype)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = (FusedNorm if ON_GPU else nn.RMSNorm)(96, eps=1e-12), nn.Linear(96, 96)

    def forward(self, x):
        return x + (FusedTanh.apply if ON_GPU else torch.tanh)(self.linear(self.norm(x)))


torch.manual_seed(0)
device = "cuda" if ON_GPU else "cpu"
model, x = nn.Sequential(Block(), Block()), torch.randn(200, 96)
loss = model.to(device, DTYPE)(x.to(device, DTYPE)).square().mean()
loss.backward()
print(loss.item(), model[0].linear.weight.grad.norm().item())
