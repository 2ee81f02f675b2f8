"""Triton kernels that stray or race, beside ones that only seem to. Each case gives the fault that it has, or None."""

import torch
import triton
import triton.language as tl

CASES = {}


def case(fault):
    def register(function):
        CASES[function.__name__] = function, fault
        return function

    return register


def fenced(device, *shape, beyond=50.0):
    """On the CPU a stray access is real, so the tensor lies in the middle of memory that is ours."""
    if device != "cpu":
        return torch.rand(shape, device=device)
    count = torch.Size(shape).numel()
    memory = torch.full((count + 2048,), beyond)
    return torch.from_numpy(memory.numpy()[1024:-1024]).uniform_().view(shape)


@triton.jit
def row_kernel(x, out, width, KIND: tl.constexpr, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * width + at)
    if KIND == "discards":
        values = tl.where(at < width, values, 0.0)
    elif KIND == "multiplies":
        values *= (at < width).to(tl.float32)
    tl.store(out + row, tl.max(values) if KIND == "maximum" else tl.sum(values))


def rows(device, kind, beyond=50.0):
    row_kernel[(6,)](fenced(device, 6, 100, beyond=beyond), torch.empty(6, device=device), 100, kind, 128)


@case("stray_load")
def unmasked_maximum(device):
    rows(device, "maximum")


@case("stray_load")
def unmasked_sum_that_finds_zeros(device):
    rows(device, "sum", beyond=0.0)


@case(None)
def discarded_stray_load(device):
    rows(device, "discards")


@case(None)
def stray_load_times_zero(device):
    rows(device, "multiplies")


@triton.jit
def shift_kernel(x, out, count, source_shift, target_shift, MASKED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at + source_shift, mask=at < count, other=0.0)
    tl.store(out + at + target_shift, values + 1, mask=(at < count) | (not MASKED))


@case("stray_store")
def unmasked_tail(device):
    shift_kernel[(2,)](fenced(device, 100), fenced(device, 100), 100, 0, 0, False, 64)


@case("stray_load")
def load_before_the_start(device):
    shift_kernel[(2,)](fenced(device, 100), fenced(device, 100), 100, -3, 0, True, 64)


@case("race")
def shift_in_place(device):
    x = fenced(device, 256)
    shift_kernel[(3,)](x, x, 192, 64, 0, True, 64)


@case(None)
def update_in_place(device):
    x = fenced(device, 256)
    shift_kernel[(4,)](x, x, 256, 0, 0, True, 64)


@case(None)
def store_beyond_a_view(device):
    out = fenced(device, 2, 64)
    shift_kernel[(1,)](fenced(device, 64), out[0], 64, 0, 64, True, 64)


@triton.jit
def shared_kernel(x, out, KIND: tl.constexpr):
    at = tl.arange(0, 32)
    values = tl.load(x + tl.program_id(0) * 32 + at)
    if KIND == "adds":
        tl.store(out + at, tl.load(out + at) + values)
    elif KIND == "overwrites":
        tl.store(out + at, values)
    elif KIND == "agrees":
        tl.store(out + at, tl.load(x + at) * 1.1)
    else:
        if tl.program_id(0) == 0:
            tl.store(out + at, 0.0)
        tl.atomic_add(out + at, values)


def shared(device, kind):
    shared_kernel[(16,)](fenced(device, 16, 32), torch.zeros(32, device=device), kind)


@case("race")
def total_without_atomics(device):
    shared(device, "adds")


@case("race")
def all_store_one_row(device):
    shared(device, "overwrites")


@case("race")
def first_program_clears_a_total(device):
    shared(device, "clears")


@case(None)
def all_store_the_same_values(device):
    shared(device, "agrees")


@triton.jit
def scatter_kernel(x, slots, cache):
    token, at = tl.program_id(0), tl.arange(0, 32)
    tl.store(cache + tl.load(slots + token) * 32 + at, tl.load(x + token * 32 + at))


@case("race")
def two_tokens_in_one_slot(device):
    scatter_kernel[(4,)](fenced(device, 4, 32), torch.tensor([5, 2, 2, 3], device=device), fenced(device, 8, 32))


@case(None)
def padding_tokens_in_the_first_slot(device):
    scatter_kernel[(4,)](fenced(device, 4, 32), torch.tensor([5, 0, 0, 0], device=device), fenced(device, 8, 32))


@triton.jit
def total_kernel(x, total, TILE: tl.constexpr):
    tl.atomic_add(total, tl.sum(tl.load(x + tl.program_id(0) * TILE + tl.arange(0, TILE))))


def tuned(device, start=0.0, hook=None, **keeps):
    configs = [triton.Config({"TILE": tile}, pre_hook=hook) for tile in (64, 128)]
    kernel = triton.autotune(configs, key=[], **keeps)(triton.heuristics({})(total_kernel))
    kernel[lambda chosen: (256 // chosen["TILE"],)](fenced(device, 256), torch.full((), start, device=device))


@case("tuning")
def tuned_total(device):
    tuned(device)


@case(None)
def tuned_total_reset(device):
    tuned(device, 5.0, reset_to_zero=["total"])


@case(None)
def tuned_total_restored(device):
    tuned(device, 5.0, restore_value=["total"])


@case(None)
def tuned_total_cleared_by_a_hook(device):
    tuned(device, 5.0, lambda given: given["total"].zero_())
