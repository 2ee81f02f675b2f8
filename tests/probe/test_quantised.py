"""The definitions of 8-bit, 4-bit, grouped and fake-quantised operators."""

import math
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from probing import aten, called, halve_largest, normal, seeded, spoiled  # noqa: F401
from test_evidence import as_suspect

from reprobundle.probe.audit import labels
from reprobundle.probe.audit.judging.judge import judge
from reprobundle.probe.audit.live import evidence
from reprobundle.probe.audit.reference import evaluate
from reprobundle.probe.kernels import quantised
from reprobundle.probe.minimize.search import Search
from reprobundle.probe.ops.operators import describe

pytestmark = pytest.mark.skipif(torch.__version__ < (2, 10), reason="older releases lack most of these operators")
ROWS, COLUMNS, TERMS = 256, 128, 384
ONE = torch.ones(())


def eight_bits(*shape, name="e4m3fn"):
    return normal(*shape, dtype=getattr(torch, f"float8_{name}"))


def scales(*shape):
    return torch.rand(*shape) + 0.5


def stretched(grid, height, length):
    return torch.kron(grid.contiguous(), torch.ones(height, length))


def assert_judged_both_ways(call):
    assert judge(call).kind == "ok"
    assert judge(spoiled(call, lambda output: halve_largest(output.float()).to(output.dtype))).kind == "wrong"


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
@pytest.mark.parametrize("out", ["float32", "bfloat16", "float8_e4m3fn"])
def test_a_product_scaled_by_tensor_in_each_family(name, out):
    left, right, bias = eight_bits(16, 64, name=name), eight_bits(32, 64, name=name).T, normal(32, dtype=torch.half)
    result = (left.float() @ right.float() * 1.5 + bias).to(getattr(torch, out))
    assert_judged_both_ways(called(aten._scaled_mm.default, left, right, ONE * 3, ONE / 2, bias, returned=result))


@pytest.mark.parametrize(
    ("left_block", "right_block"),
    [((1, TERMS), (1, TERMS)), ((1, 128), (128, 128)), ((128, 128), (1, 128)), ((1, 128), (1, 128))],
)
def test_a_product_scaled_by_rows_or_blocks_in_both_forms(left_block, right_block):
    factors = eight_bits(ROWS, TERMS), eight_bits(COLUMNS, TERMS)
    blocks = left_block, right_block
    grids = [scales(len(each) // height, TERMS // length) for each, (height, length) in zip(factors, blocks)]
    left, right = (each.float() * stretched(grid, *block) for each, grid, block in zip(factors, grids, blocks))
    given, result = (factors[0], factors[1].T), left @ right.T
    assert_judged_both_ways(called(aten._scaled_mm.default, *given, grids[0], grids[1].T, returned=result))

    recipes = [{(1, TERMS): 1, (1, 128): 4, (128, 128): 5}[block] for block in blocks]
    padded = [torch.cat([g, torch.zeros(len(g), 1)], 1).T if each == 5 else g for g, each in zip(grids, recipes)]
    sides = [padded[0]], recipes[:1], [], [padded[1]], recipes[1:], []
    assert_judged_both_ways(called(aten._scaled_mm_v2.default, *given, *sides, None, None, returned=result))


def swizzled(grid):
    """By the offsets that cuBLAS documents."""
    tiles = -(-grid.shape[1] // 4)
    row, column = torch.meshgrid(*map(torch.arange, grid.shape), indexing="ij")
    offsets = (row // 128 * tiles + column // 4) * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4
    return torch.ones(-(-len(grid) // 128) * tiles * 512).index_put((offsets,), grid)


def test_microscaled_products_are_read_in_nvidias_layout_and_not_guessed_for_amd():
    factors, grids = (eight_bits(160, 160), eight_bits(32, 160)), [2.0 ** torch.randint(4, (n, 5)) for n in (160, 32)]
    left, right = (each.float() * stretched(grid, 1, 32) for each, grid in zip(factors, grids))
    stored = [swizzled(grid).to(torch.float8_e8m0fnu) for grid in grids]
    call = called(aten._scaled_mm.default, factors[0], factors[1].T, *stored, returned=left @ right.T)
    assert_judged_both_ways(replace(call, architecture="sm_100"))
    assert judge(replace(call, architecture="gfx950")).kind == "unaudited"


def test_four_bit_floats_with_two_levels_of_scales():
    values, codes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]), torch.randint(16, (32, 64))
    packed = (codes[:, 0::2] + 16 * codes[:, 1::2]).to(torch.uint8).view(torch.float4_e2m1fn_x2)
    grid = torch.randint(1, 8, (32, 4)).float()
    rows = values[codes % 8] * (1 - 2 * (codes // 8)) * stretched(grid, 1, 16) * 0.25
    side = [swizzled(grid).to(torch.float8_e4m3fn), ONE / 4], [2, 0], [1, 0]
    call = called(aten._scaled_mm_v2.default, packed, packed.T, *side, *side, None, None, returned=rows @ rows.T)
    assert_judged_both_ways(call)


@pytest.mark.parametrize(("factor", "kind"), [(4, "ok"), (0.25, "unspecified"), (1, "wrong")])
def test_the_scale_of_an_eight_bit_result_may_multiply_or_divide_but_not_be_ignored(factor, kind):
    left = eight_bits(16, 32)
    result = (left.float() @ left.float().T * factor).to(left.dtype)
    assert judge(called(aten._scaled_mm.default, left, left.T, ONE, ONE, None, ONE / 4, returned=result)).kind == kind


@pytest.mark.filterwarnings("ignore")  # torch warns of the planted kernel
def test_a_wrong_eight_bit_product_is_judged_again_from_its_evidence_and_shrunk(tmp_path):
    def ignoring_the_scale(left, right, scale_a, scale_b, bias=None, scale_result=None, *_):
        return (left.float() @ right.float() * scale_a * scale_b).to(left.dtype)

    with torch.library._scoped_library("aten", "IMPL") as planted:
        planted.impl("_scaled_mm", ignoring_the_scale, "CPU")
        call = called(
            aten._scaled_mm.default, eight_bits(16, 32), eight_bits(16, 32).T, ONE * 2, ONE * 3, None, ONE / 4
        )
        suspect = {**as_suspect(replace(call, architecture="cpu"), tmp_path), "switches": {}, "judged": True}
        assert judge(evidence.load(suspect)).fault.confirmed_by
        log = Mock()
        Search(suspect, log, Mock(ask=lambda question: question(), catching_up=False), math.inf).run()
    reproducer = log.emit.call_args.kwargs["reproducer"]
    assert (reproducer["failure"], reproducer["function"]) == ("wrong", "_scaled_mm")
    assert reproducer["arguments"]["self"]["tensor"]["shape"] == [1, 1]


def truncating_product(left, right):
    """As Hopper adds: 32 terms and the total at a time, each cut to 13 bits below the largest."""
    total = torch.zeros(len(left), right.shape[1], 1, dtype=torch.float64)
    for terms in (left.double()[:, None] * right.double().T).split(32, -1):
        terms = torch.cat([total, terms], -1)
        step = 2 ** (terms.abs().amax(-1, keepdim=True).log2().floor() - 13)
        total = ((terms / step).trunc() * step).sum(-1, keepdim=True)
    return total[..., 0].float()


def test_a_short_accumulator_may_span_the_whole_sum_only_if_the_call_asks():
    left, right = (normal(8, 4096).abs().to(torch.float8_e4m3fn) for _ in range(2))
    result = truncating_product(left, right.T)
    call = called(aten._scaled_mm.default, left, right.T, ONE, ONE, use_fast_accum=True, returned=result)
    assert judge(call).low_precision == labels.SHORT_ACCUMULATOR
    assert judge(replace(call, arguments={**call.arguments, "use_fast_accum": False})).kind == "wrong"
    assert judge(replace(call, architecture="cpu")).kind == "wrong"


def test_a_running_total_that_rises_and_comes_down_loses_more_than_the_result_shows():
    left, right = normal(8, 2048).abs(), normal(8, 2048).abs() * torch.linspace(1, -1, 2048).sign()
    factors = left.to(torch.float8_e4m3fn), right.to(torch.float8_e4m3fn).T
    call = called(
        aten._scaled_mm.default, *factors, ONE, ONE, use_fast_accum=True, returned=truncating_product(*factors)
    )
    assert judge(call).low_precision == labels.SHORT_ACCUMULATOR


def test_an_out_form_has_the_same_definition():
    left, out = eight_bits(16, 32), torch.zeros(16, 16)
    assert_judged_both_ways(called(aten._scaled_mm.out, left, left.T, ONE, ONE * 2, out_dtype=out.dtype, out=out))


def test_rows_beyond_the_last_group_may_hold_anything():
    rows, experts, ends = eight_bits(48, 32), eight_bits(2, 16, 32).mT, torch.tensor([16, 32], dtype=torch.int32)
    by_row, by_column = scales(48), scales(2, 16)
    parts = (rows.float() * by_row[:, None])[:32].view(2, 16, 32) @ experts.float() * by_column[:, None]
    result = torch.cat([*parts, torch.full((16, 16), 1e-3)]).bfloat16()
    call = called(aten._scaled_grouped_mm.default, rows, experts, by_row, by_column, ends, returned=result)
    assert_judged_both_ways(call)


def test_groups_along_the_sum_have_scales_of_their_own():
    left, right, ends = eight_bits(16, 48), eight_bits(32, 48).T, torch.tensor([16, 48], dtype=torch.int32)
    by_row, by_column = scales(2, 16, 1), scales(2, 1, 32)
    parts = [left.float()[:, span] @ right.float()[span] for span in (slice(16), slice(16, 48))]
    given = left, right, by_row.flatten(), by_column.flatten(), ends
    result = torch.stack(parts) * by_row * by_column
    assert_judged_both_ways(called(aten._scaled_grouped_mm.default, *given, returned=result))


def test_integer_products():
    weights = torch.randint(-128, 128, (32, 64), dtype=torch.int8)
    assert_judged_both_ways(called(aten._int_mm.default, weights, weights.T))
    assert_judged_both_ways(called(aten._weight_int8pack_mm.default, normal(4, 64), weights, scales(32)))


def test_four_bit_weights_in_nvidias_tiles():
    weights, pairs, inputs = torch.randint(16, (16, 128)), normal(4, 16, 2), normal(4, 128)
    packed = torch.zeros(2, 2, 32, 2, dtype=torch.int64)
    for row in range(16):
        for column in range(128):
            place = row // 8, column // 64, row % 8 * 4 + column % 8 // 2, column % 64 // 32
            packed[place] += int(weights[row, column]) << 4 * (column % 2 * 4 + column % 32 // 8)
    scale, zero = pairs.repeat_interleave(32, 0).unbind(-1)
    result = inputs @ ((weights.T - 8) * scale + zero)
    call = called(aten._weight_int4pack_mm.default, inputs, packed.int(), 32, pairs, returned=result)
    assert_judged_both_ways(call)
    assert judge(replace(call, architecture="gfx942")).kind == "unaudited"
    in_bytes = (weights[:, 0::2] * 16 + weights[:, 1::2]).to(torch.uint8)
    assert judge(called(aten._convert_weight_to_int4pack.default, in_bytes, 4, returned=packed.int())).kind == "ok"


def test_fake_quantisation_may_break_a_tie_either_way_and_nothing_else():
    values = torch.tensor([0.25, 0.21, 9.0])
    mask = torch.tensor([True, True, False])

    def kind(*result):
        returned = torch.tensor(result), mask
        overload = aten.fake_quantize_per_tensor_affine_cachemask.default
        return judge(called(overload, values, 0.1, 0, -8, 7, returned=returned)).kind

    assert [kind(0.2, 0.2, 0.7), kind(0.3, 0.2, 0.7)] == ["ok", "ok"]
    assert [kind(0.4, 0.2, 0.7), kind(0.2, 0.3, 0.7), kind(0.2, 0.2, 0.8)] == ["wrong"] * 3


def test_each_output_of_the_fake_quantisers_is_judged():
    values, scale, zero, on = normal(4, 64), scales(4) / 20, torch.arange(4.0), torch.ones(1, dtype=torch.long)
    statistics = -scales(4), scales(4), torch.ones(4), torch.zeros(4, dtype=torch.int32)
    grid = scale, zero, 0, -16, 15
    for call in (
        called(aten.fake_quantize_per_channel_affine_cachemask.default, values, scale, zero.int(), 0, -16, 15),
        called(aten._fake_quantize_learnable_per_channel_affine.default, values, *grid),
        called(aten._fake_quantize_learnable_per_channel_affine_backward.default, normal(4, 64), values, *grid),
        called(aten._fused_moving_avg_obs_fq_helper.default, values, on, on, *statistics, 0.1, 0, 255, 0, True),
    ):
        assert judge(call).kind == "ok"
        for name, output in call.outputs.items():
            wrong = ~output if output.dtype == torch.bool else halve_largest(output.float().clone()).to(output.dtype)
            assert judge(replace(call, outputs={**call.outputs, name: wrong})).kind == "wrong", name


@pytest.mark.filterwarnings("ignore")  # torch has deprecated quantised tensors
def test_a_quantised_tensor_is_judged_by_its_levels_and_can_be_put_right():
    values = normal(64)
    right, wrong = (torch.quantize_per_tensor(each, 0.1, 30, torch.quint8) for each in (values, values + 0.1))
    operator = describe(aten.quantize_per_tensor.default)
    assert judge(quantised.as_plain_call(operator, {"self": values}, right)).kind == "ok"
    call = quantised.as_plain_call(operator, {"self": values}, wrong)
    assert judge(call).kind == "wrong"
    assert torch.equal(quantised.with_reference(wrong, evaluate(call)["0"]), right)
    back = describe(aten.dequantize.self)
    kinds = [judge(quantised.as_plain_call(back, {"self": right}, each.dequantize())).kind for each in (right, wrong)]
    assert kinds == ["ok", "wrong"]


def test_an_argument_that_the_kernel_takes_only_in_float32_is_not_widened():
    """Without its definition, this operator's CPU kernel is the reference, and it refuses a float64 scale."""
    overload = aten.fake_quantize_per_channel_affine_cachemask.default
    call = called(overload, normal(2, 8), scales(2) / 9, torch.zeros(2, dtype=torch.int32), 0, -16, 15)
    call = replace(call, operator=replace(call.operator, rule=replace(call.operator.rule, reference=None)))
    assert evaluate(call)["0"].dtype == torch.float64
    assert_judged_both_ways(call)


def test_the_parts_of_synchronised_batch_norm_add_up_to_batch_norm():
    values, weight, grad = normal(6, 3, 5).requires_grad_(), scales(3).requires_grad_(), normal(6, 3, 5)
    running = torch.zeros(3), torch.ones(3)
    output, mean, invstd = torch.native_batch_norm(values, weight, None, *running, True, 0.1, 1e-5)
    by_values, by_weight = torch.autograd.grad(output, (values, weight), grad)
    values, weight, output = values.detach(), weight.detach(), output.detach()
    ranks = [torch.native_batch_norm(part, None, None, None, None, True, 0, 1e-5)[1:] for part in values.split([2, 4])]
    gathered = *map(torch.stack, zip(*ranks)), torch.zeros(3), torch.ones(3), 0.1, 1e-5, torch.tensor([10.0, 20])
    joined = called(aten.batch_norm_gather_stats_with_counts.default, values, *gathered, returned=(mean, invstd))
    sums, given = (grad.sum((0, 2)), by_weight / invstd), (grad, values, mean, invstd, weight)
    for call in (
        called(aten.batch_norm_stats.default, values, 1e-5, returned=(mean, invstd)),
        replace(joined, outputs={**joined.outputs, "running_mean": running[0], "running_var": running[1]}),
        called(aten.batch_norm_elemt.default, values, weight, None, mean, invstd, 1e-5, returned=output),
        called(aten.batch_norm_backward_reduce.default, *given, True, True, False, returned=(*sums, by_weight)),
        called(aten.batch_norm_backward_elemt.default, *given, *sums, torch.tensor([10, 20]), returned=by_values),
    ):
        assert_judged_both_ways(call)
