"""Holders of a pretend extension, which writes through pointers. Each class is one case, run on the simulated GPU."""

import ctypes
import logging
import sys

import torch
from torch import nn

CALLS, SEEN = 0, []


def kernel(values, out=None):
    out = torch.empty_like(values, memory_format=torch.contiguous_format) if out is None else out
    values = values.detach().contiguous()
    if not out.is_cuda:
        out.data_ptr()
        sys.__stdout__.write("a CPU pointer reached the kernel\n")
    ctypes.memmove(out.data_ptr(), values.data_ptr(), values.numel() * values.element_size())
    return out


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(96) + 0.5)

    def plain(self, x):
        wide = x.float() if x.element_size() < 4 else x
        return (wide * wide.square().mean(-1, keepdim=True).rsqrt()).to(x.dtype) * self.weight

    def fused(self, x):
        return (x.double() / x.double().norm(dim=-1, keepdim=True) * 96**0.5 * self.weight).to(x.dtype)

    def forward(self, x):
        return kernel(self.fused(x)) if x.is_cuda else self.plain(x)


class Healthy(Norm):
    pass


class HealthyIn16Bits(Norm):
    pass


class WrongTail(Norm):
    def fused(self, x):
        return super().fused(x).index_fill(-1, torch.tensor([95], device=x.device), 0)


class WrongScale(Norm):
    def fused(self, x):
        return super().fused(x) * 1.001


class WrongScaleIn16Bits(Norm):
    def fused(self, x):
        return super().fused(x) * 1.08


class WrongInPlace(nn.Module):
    def forward(self, x):
        return kernel(x * 3, x) if x.is_cuda else x.mul_(2)


class HealthyInPlace(nn.Module):
    def forward(self, x):
        return kernel(x * 2, x) if x.is_cuda else x * 2


class LeavesScratch(nn.Module):
    def forward(self, x):
        scores = x * 2
        total = scores.sum()
        return total, kernel(scores - 1, scores) if x.is_cuda else scores


class WrongSecondOutput(LeavesScratch):
    pass


class HealthyWithEffects(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))
        self.steps = 0

    def forward(self, x):
        global CALLS
        CALLS += 1
        SEEN.append(x.is_cuda)
        print("called")
        logging.warning("called")
        self.steps += 1
        self.total += 1
        return kernel(x * self.total * self.steps) if x.is_cuda else x * self.total * self.steps


class NoCpuPath(nn.Module):
    def forward(self, x):
        try:
            return kernel(x + 1)
        except Exception:
            return x


class NativeOnly(nn.Module):
    def forward(self, x):
        if x.is_cuda:
            return kernel(x)
        import msgspec  # it stands for any extension

        sys.__stdout__.write(msgspec.json.encode("native code was called").decode())
        return x


class BoundKernel(nn.Module):
    """Its kernel is bound to its buffers beforehand, so no call takes a pointer."""

    def __init__(self):
        super().__init__()
        self.given, self.out = torch.zeros(8, 96, device="cuda"), torch.zeros(8, 96, device="cuda")
        self.launch, self.arguments = ctypes.memmove, (self.out.data_ptr(), self.given.data_ptr(), 8 * 96 * 4)

    def forward(self, x):
        self.given.copy_(x)
        self.launch(*self.arguments)
        return self.out + 1


class OnlyLooksAtPointer(nn.Module):
    """It runs no kernel, so that its paths differ is no fault of one."""

    def forward(self, x):
        return x * 2 if x.is_cuda and x.data_ptr() else x


class Draws(nn.Module):
    def forward(self, x):
        return kernel(x) if x.is_cuda else x + torch.rand_like(x)


class Hooked(Norm):
    def __init__(self):
        super().__init__()
        self.register_forward_hook(lambda module, inputs, output: output * 2)


class Square(torch.autograd.Function):
    slope = 2

    @classmethod
    def forward(cls, context, x):
        context.save_for_backward(x)
        return kernel(x * x) if x.is_cuda else x * x

    @classmethod
    def backward(cls, context, gradient):
        (x,) = context.saved_tensors
        return kernel(cls.slope * x * gradient) if x.is_cuda else 2 * x * gradient


class HealthySquare(Square):
    pass


class WrongGradient(Square):
    slope = 3


class WrongBackwardAlone(Square):
    slope = 3

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x


class Fused(torch.autograd.Function):
    slope = 2

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return kernel(x * x)

    @classmethod
    def backward(cls, context, gradient):
        return kernel(cls.slope * context.saved_tensors[0] * gradient)


class HealthyFused(Fused):
    pass


class WrongFused(Fused):
    slope = 1


class Chooses(nn.Module):
    """The Function has no CPU path, and this module does. Its first output also feeds its second."""

    function = HealthyFused

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(96, 96)

    def forward(self, x):
        hidden = self.linear(x)
        squared = self.function.apply(hidden) if x.is_cuda else hidden.square()
        return squared, (squared * x).sum()


class ChoosesWrongly(Chooses):
    function = WrongFused


def sample(dtype=torch.float32):
    return torch.randn(8, 96, generator=torch.Generator().manual_seed(0)).to("cuda", dtype)


torch.manual_seed(0)
with torch.no_grad():
    for kind in (Healthy, WrongTail, WrongScale, WrongInPlace, HealthyInPlace, NoCpuPath, NativeOnly, Draws, Hooked):
        print(kind.__name__, nn.Sequential(nn.Identity(), kind()).cuda()(sample()).sum().item())
    for kind in (HealthyIn16Bits, WrongScaleIn16Bits):
        kind().to("cuda", torch.bfloat16)(sample(torch.bfloat16))
    print(LeavesScratch()(sample())[0].item(), WrongSecondOutput()(sample())[1].sum().item())
    BoundKernel()(sample())
    OnlyLooksAtPointer()(sample())
    module, state = HealthyWithEffects().cuda(), torch.get_rng_state()
    for _ in range(2):
        module(sample())
    print("effects", CALLS, SEEN, module.steps, module.total.item(), torch.equal(state, torch.get_rng_state()))
for function in (HealthySquare, WrongGradient, WrongBackwardAlone):
    x = sample().requires_grad_()
    (function.apply(x).sum() + x.sum()).backward()
    print(function.__name__, torch.allclose(x.grad, 2 * x + 1))
for kind in (Chooses, ChoosesWrongly):
    torch.manual_seed(0)
    x = sample().requires_grad_()
    squared, total = kind().cuda()(x)
    (squared.mean() + total + x.sum()).backward()
    print(kind.__name__, round(x.grad.norm().item(), 2))
