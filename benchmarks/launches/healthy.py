"""Healthy Triton kernels of the usual shapes. Each case returns what its kernels gave, and what torch gives."""

import torch
import triton
import triton.language as tl
from torch.nn import functional
from triton.language.extra import libdevice

CASES = {}
FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def case(*dtypes):
    def register(function):
        for dtype in dtypes or (torch.float32,):
            CASES[f"{function.__name__}-{str(dtype)[6:]}"] = lambda device, dtype=dtype: function(device, dtype)
        return function

    return register


def draw(device, dtype, *shape):
    return torch.randn(shape).to(dtype).to(device)


@triton.jit
def softmax_kernel(x, out, rows, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0)):
        values = tl.load(x + row * width + at, mask=at < width, other=-float("inf")).to(tl.float32)
        weights = tl.exp(values - tl.max(values))
        tl.store(out + row * width + at, weights / tl.sum(weights), mask=at < width)


@case(*FLOATS)
def softmax(device, dtype):
    x = draw(device, dtype, 19, 781) * 5
    out = torch.empty_like(x)
    softmax_kernel[(4,)](x, out, 19, 781, BLOCK=1024)
    return out, x.softmax(1)


@triton.jit
def matmul_kernel(a, b, c, m, n, k, a_row, a_column, b_row, b_column, TILE: tl.constexpr, PRECISION: tl.constexpr):
    down, across = tl.swizzle2d(tl.program_id(0), tl.program_id(1), tl.num_programs(0), tl.num_programs(1), 2)
    rows, columns, inner = down * TILE + tl.arange(0, TILE), across * TILE + tl.arange(0, TILE), tl.arange(0, TILE)
    a += (rows % m)[:, None] * a_row + inner[None, :] * a_column
    b += inner[:, None] * b_row + (columns % n)[None, :] * b_column
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(tl.cdiv(k, TILE)):
        left = tl.load(a, mask=inner[None, :] < k - step * TILE, other=0.0)
        right = tl.load(b, mask=inner[:, None] < k - step * TILE, other=0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
        a += TILE * a_column
        b += TILE * b_row
    tl.store(c + rows[:, None] * n + columns[None, :], total, mask=(rows[:, None] < m) & (columns[None, :] < n))


def multiply(a, b, dtype, precision="tf32"):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, dtype=dtype, device=a.device)
    matmul_kernel[triton.cdiv(m, 64), triton.cdiv(n, 64)](a, b, c, m, n, k, *a.stride(), *b.stride(), 64, precision)
    return c, (a.double() @ b.double()).to(dtype)


@case(*FLOATS, torch.float8_e4m3fn, torch.float8_e5m2)
def matmul(device, dtype):
    a, b = draw(device, dtype, 100, 300), draw(device, dtype, 70, 300).T
    return multiply(a, b, dtype if dtype.itemsize > 1 else torch.float32)


@case(*FLOATS, torch.float8_e4m3fn)
def long_positive_matmul(device, dtype):
    a, b = torch.rand(64, 4096).to(dtype).to(device), torch.full((64, 4096), 0.7).to(dtype).to(device).T
    return multiply(a, b, torch.float32)


@case()
def precise_matmul(device, dtype):
    a, b = draw(device, dtype, 64, 200), draw(device, dtype, 200, 64)
    ieee, expected = multiply(a, b, dtype, "ieee")
    return ieee + multiply(a, b, dtype, "tf32x3")[0], 2 * expected


@triton.jit
def attention_kernel(q, k, v, out, length, scale, WIDTH: tl.constexpr, TILE: tl.constexpr):
    tile, start = tl.program_id(0), tl.program_id(1).to(tl.int64) * length * WIDTH
    queries = tl.make_block_ptr(q + start, (length, WIDTH), (WIDTH, 1), (tile * TILE, 0), (TILE, WIDTH), (1, 0))
    keys = tl.make_block_ptr(k + start, (WIDTH, length), (1, WIDTH), (0, 0), (WIDTH, TILE), (0, 1))
    values = tl.make_block_ptr(v + start, (length, WIDTH), (WIDTH, 1), (0, 0), (TILE, WIDTH), (1, 0))
    query = tl.load(queries, boundary_check=(0,), padding_option="zero")
    rows = tile * TILE + tl.arange(0, TILE)
    peak, weight = tl.full((TILE,), -float("inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, WIDTH), tl.float32)
    for first in range(0, (tile + 1) * TILE, TILE):
        scores = tl.dot(query, tl.load(keys, boundary_check=(1,), padding_option="zero")) * (scale * 1.44269504)
        scores = tl.where(rows[:, None] >= first + tl.arange(0, TILE)[None, :], scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        value = tl.load(values, boundary_check=(0,), padding_option="zero")
        total = tl.dot(shares.to(value.dtype), value, total * shrink[:, None])
        peak, weight = higher, weight * shrink + tl.sum(shares, 1)
        keys, values = tl.advance(keys, (0, TILE)), tl.advance(values, (TILE, 0))
    target = tl.make_block_ptr(out + start, (length, WIDTH), (WIDTH, 1), (tile * TILE, 0), (TILE, WIDTH), (1, 0))
    tl.store(target, (total / weight[:, None]).to(out.dtype.element_ty), boundary_check=(0,))


@case(*FLOATS)
def attention(device, dtype):
    q, k, v = draw(device, dtype, 3, 2, 200, 32)
    out = torch.empty_like(q)
    attention_kernel[4, 2](q, k, v, out, 200, 32**-0.5, 32, 64)
    return out, functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)


@triton.jit
def locked_gradient_kernel(x, dy, partial, locks, width, GROUPS: tl.constexpr, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * width + at, mask=at < width, other=0).to(tl.float32)
    centred = tl.where(at < width, values - tl.sum(values) / width, 0.0)
    normal = centred / tl.sqrt(tl.sum(centred * centred) / width + 1e-5)
    share = (tl.load(dy + row * width + at, mask=at < width) * normal).to(partial.dtype.element_ty)
    lock, target = locks + row % GROUPS, partial + row % GROUPS * width + at
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if tl.load(lock + GROUPS) == 0:
        tl.atomic_xchg(lock + GROUPS, 1)
    else:
        share += tl.load(target, mask=at < width)
    tl.store(target, share, mask=at < width)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@case(*FLOATS)
def layer_norm_gradient_with_locks(device, dtype):
    x, dy = draw(device, dtype, 2, 24, 200)
    partial, locks = torch.empty_like(x[:4]), torch.zeros(8, dtype=torch.int32, device=device)
    locked_gradient_kernel[(24,)](x, dy, partial, locks, 200, 4, 256)
    return partial.double().sum(0), (functional.layer_norm(x.double(), (200,)) * dy).sum(0)


@triton.jit
def dropout_kernel(x, out, noise, count, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    kept = tl.rand(seed, at) > 0.25
    tl.store(out + at, tl.where(kept, tl.load(x + at, mask=at < count) / 0.75, 0.0), mask=at < count)
    tl.store(noise + at, tl.randn(seed, at), mask=at < count)


@case(torch.float32, torch.bfloat16)
def dropout(device, dtype):
    x = draw(device, dtype, 3000)
    out, noise = torch.empty_like(x), torch.empty_like(x)
    dropout_kernel[(3,)](x, out, noise, 3000, 1234, 1024)
    return out, torch.where(out != 0, x / 0.75, 0)


@triton.jit
def chain(decay, total, next_decay, next_total):
    return decay * next_decay, total * next_decay + next_total


@triton.jit
def scan_kernel(x, decay, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at)
    _, states = tl.associative_scan((tl.load(decay + at), values), 0, chain)
    tl.store(out + at, states + tl.cumsum(values, 0, reverse=True))


@case()
def scans(device, dtype):
    x, decay = torch.randn(3, 128), torch.rand(3, 128)
    out, states = torch.empty(3, 128, device=device), x.clone()
    scan_kernel[(3,)](x.to(device), decay.to(device), out, 128)
    for step in range(1, 128):
        states[:, step] += states[:, step - 1] * decay[:, step]
    return out, states + x.flip(1).cumsum(1).flip(1)


@triton.jit
def paged_kernel(cache, table, lengths, out, pages, PAGE: tl.constexpr, WIDTH: tl.constexpr):
    sequence, at = tl.program_id(0), tl.arange(0, WIDTH)
    length = tl.load(lengths + sequence)
    if length == 0:
        return
    total = tl.zeros((WIDTH,), tl.float32)
    for page in range(tl.cdiv(length, PAGE)):
        slots = tl.load(table + sequence * pages + page).to(tl.int64) * PAGE + tl.arange(0, PAGE)
        filled = page * PAGE + tl.arange(0, PAGE) < length
        total += tl.sum(tl.load(cache + slots[:, None] * WIDTH + at, mask=filled[:, None], other=0.0).to(tl.float32), 0)
    tl.store(out + sequence * WIDTH + at, total)


@case(torch.float32, torch.bfloat16)
def paged_gather(device, dtype):
    cache, table = draw(device, dtype, 1201, 16, 32), torch.randperm(1200)[:12].view(4, 3).int().to(device)
    table[0, 0] = 1200
    lengths, out = [48, 0, 17, 5], torch.zeros(4, 32, device=device)
    paged_kernel[(4,)](cache, table, torch.tensor(lengths).to(device), out, 3, 16, 32)
    rows = [
        cache[pages.long()].flatten(0, 1)[:length].float().sum(0) for pages, length in zip(table, lengths, strict=True)
    ]
    return out, torch.stack(rows)


@triton.jit
def totals_kernel(x, groups, totals, peaks, counts, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values, group = tl.load(x + at), tl.load(groups + at)
    tl.atomic_add(totals + group, values)
    tl.atomic_max(peaks + group, values.to(tl.float32) * 1.1)
    tl.atomic_add(counts + group, 1)


@case(torch.float32, torch.float16)
def atomics(device, dtype):
    x, groups = draw(device, dtype, 512), torch.randint(32, (512,)).to(device)
    totals, peaks = torch.zeros_like(x[:32]), torch.full((32,), -torch.inf, device=device)
    counts = torch.zeros(32, dtype=torch.int32, device=device)
    totals_kernel[(8,)](x, groups, totals, peaks, counts, 64)
    members = groups == torch.arange(32, device=device)[:, None]
    expected = (members * x.double()).sum(1) + torch.where(members, x * 1.1, -torch.inf).amax(1) + members.sum(1)
    return totals + peaks + counts, expected


@triton.jit
def choice_kernel(x, best, ordered, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at)
    tl.store(best + tl.program_id(0), tl.argmax(tl.sigmoid(values.to(tl.float32)), 0))
    tl.store(ordered + at, tl.sort(values))


@case(torch.float32, torch.bfloat16)
def choices(device, dtype):
    x = draw(device, dtype, 6, 16)
    best, ordered = torch.empty(6, dtype=torch.int64, device=device), torch.empty_like(x)
    choice_kernel[(6,)](x, best, ordered, 16)
    return ordered + x.gather(1, best[:, None]), x.sort().values + x.amax(1, keepdim=True)


@triton.jit
def quantise_kernel(x, out, scales, LIMIT: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values)), 1e-10) / LIMIT
    scaled = tl.clamp(values / scale, -LIMIT, LIMIT)
    tl.store(out + at, libdevice.rint(scaled) if out.dtype.element_ty == tl.int8 else scaled)
    tl.store(scales + tl.program_id(0), scale)


@case(torch.int8, torch.float8_e4m3fn)
def quantise(device, dtype):
    x, limit = draw(device, torch.bfloat16, 16, 512), 127.0 if dtype == torch.int8 else 448.0
    out, scales = torch.empty(16, 512, dtype=dtype, device=device), torch.empty(16, 1, device=device)
    quantise_kernel[(16,)](x, out, scales, limit, 512)
    return out.float() * scales, x


@triton.jit
def formulas_kernel(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at)
    size = tl.abs(v) + 0.01
    tl.store(out + at * 8, libdevice.tanh(v))
    tl.store(out + at * 8 + 1, 1 + tl.erf(v))
    tl.store(out + at * 8 + 2, tl.log(size) + tl.log2(size))
    tl.store(out + at * 8 + 3, tl.sin(v * 100) * tl.cos(v))
    tl.store(out + at * 8 + 4, libdevice.pow(size, v))
    tl.store(out + at * 8 + 5, libdevice.log1p(tl.exp(v)))
    tl.store(out + at * 8 + 6, tl.floor(v) + tl.rsqrt(size))
    tl.store(out + at * 8 + 7, tl.fma(v, v, -size) + v % 2)


@case(torch.float32, torch.float64)
def formulas(device, dtype):
    x, out = draw(device, dtype, 2048) * 3, torch.empty(2048, 8, dtype=dtype, device=device)
    formulas_kernel[(4,)](x, out, 512)
    size = x.abs() + 0.01
    first = x.tanh(), 1 + x.erf(), size.log() + size.log2(), (x * 100).sin() * x.cos(), size**x, x.exp().log1p()
    return out, torch.stack([*first, x.floor() + size.rsqrt(), x * x - size + x.fmod(2)], 1)


@triton.jit
def merge(mean, squares, count, other_mean, other_squares, other_count):
    gap, both = other_mean - mean, count + other_count
    return mean + gap * other_count / both, squares + other_squares + gap * gap * count * other_count / both, both


@triton.jit
def variance_kernel(x, out, BLOCK: tl.constexpr):
    values = tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    _, squares, count = tl.reduce((values, tl.zeros_like(values), tl.full((BLOCK,), 1, tl.float32)), 0, merge)
    tl.store(out + tl.program_id(0), squares / count)


@case()
def running_variance(device, dtype):
    x, out = draw(device, dtype, 3, 128) + 10, torch.empty(3, device=device)
    variance_kernel[(3,)](x, out, 128)
    return out, x.var(1, correction=0)


@triton.jit
def integers_kernel(packed, flags, out, tally, shift, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    byte = tl.load(packed + at)
    nibbles = tl.interleave(byte & 15, byte >> 4).to(tl.int32)
    low, high = tl.split(tl.reshape(nibbles, (BLOCK, 2)))
    tl.store(out + at, tl.where(tl.load(flags + at), (low - shift) // 3, (high - shift) % 5))
    tl.store(flags + at, byte > 127)
    tl.store(tally + tl.arange(0, 32), tl.histogram(low, 32))


@case(torch.uint8)
def integers(device, dtype):
    packed, flags = torch.randint(256, (128,), dtype=dtype).to(device), (torch.rand(128) < 0.5).to(device)
    low, high = (packed & 15).int(), (packed >> 4).int()
    chosen = torch.where(flags, (low - 8).div(3, rounding_mode="trunc"), (high - 8).fmod(5))
    out, tally = torch.empty_like(low), torch.empty_like(low[:32])
    integers_kernel[(1,)](packed, flags, out, tally, 8, 128)
    return torch.cat([out, flags, tally]), torch.cat([chosen, packed > 127, low.bincount(minlength=32)])


@triton.jit
def described_kernel(source, out, rows, TILE: tl.constexpr):
    target = tl.make_tensor_descriptor(out, [rows, TILE], [TILE, 1], [TILE, TILE])
    tile = source.load([tl.program_id(0) * TILE, 0])
    target.store([tl.program_id(0) * TILE, 0], tile * 2)


@case(torch.float32, torch.bfloat16)
def descriptors(device, dtype):
    from triton.tools.tensor_descriptor import TensorDescriptor

    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=device))
    x = draw(device, dtype, 70, 32)
    out = torch.empty_like(x)
    described_kernel[(3,)](TensorDescriptor.from_tensor(x, [32, 32]), out, 70, 32)
    return out, x * 2


@triton.jit
def halving_kernel(x, steps, strides, BLOCK: tl.constexpr):
    at = x + tl.program_id(0) * strides[0] + tl.arange(0, BLOCK) * strides[1]
    values, taken = tl.load(at), 0
    while tl.max(values) > 1:
        values *= 0.5
        taken += 1
    for step in range(3, 0, -1):
        taken += step
    tl.store(at, values)
    tl.store(steps + tl.program_id(0), taken)


@case()
def loop_in_place(device, dtype):
    x, steps = draw(device, dtype, 5, 32) * 20, torch.empty(5, 1, dtype=torch.int32, device=device)
    before = x.clone()
    halving_kernel[(5,)](x, steps, x.stride(), 32)
    return x * 2.0 ** (steps - 6), before


if __name__ == "__main__":
    torch.manual_seed(0)
    for name, run in CASES.items():
        print(name, run("cuda")[0].double().abs().mean().item())
