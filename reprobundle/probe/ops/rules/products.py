"""Matrix products."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from .rule import CallLike, Kind, OperatorRule, Witness
from .table import declare, stands_for


def _as_a_sum(call: CallLike, output: str, index: tuple[int, ...]) -> float:
    arguments, shape = call.arguments, call.outputs[output].shape
    *added, left, right = [value for name, value in arguments.items() if isinstance(value, Tensor) and name != "out"]
    *batch, row, column = index
    pairs = zip(left[(*batch, row)].tolist(), right[tuple(batch)][:, column].tolist())
    total = math.fsum(a * b for a, b in pairs) * arguments.get("alpha", 1)
    return total + arguments["beta"] * float(added[0].expand(shape)[index]) if arguments.get("beta") else total


_MATMUL = OperatorRule(Kind.PRODUCTS, is_matmul=True, tf32_family="matmul")
_TWO_MATRICES = replace(_MATMUL, witness=Witness("its sum of products", _as_a_sum))

declare("mm", replace(_TWO_MATRICES, factors=("self", "mat2"), split="rows"))
declare("addmm", replace(_TWO_MATRICES, factors=("mat1", "mat2"), split="rows"))
declare("bmm", replace(_TWO_MATRICES, factors=("self", "mat2")))
declare("baddbmm", replace(_TWO_MATRICES, factors=("batch1", "batch2")))
declare("addmv dot mv vdot", _MATMUL)
declare("addbmm", replace(_MATMUL, accumulates=True))
declare("_addmm_activation", OperatorRule(is_matmul=True, tf32_family="matmul"))
declare("_trilinear", OperatorRule(Kind.PRODUCTS, tf32_family="matmul"))
declare("addr", OperatorRule(Kind.PRODUCTS))


@stands_for("aten.mm.dtype", "aten.bmm.dtype")
def product_into_dtype(self: Tensor, mat2: Tensor, out_dtype: torch.dtype) -> Tensor:
    return self @ mat2


@stands_for("aten.addmm.dtype", "aten.baddbmm.dtype")
def sum_into_dtype(self: Tensor, beta: float, alpha: float, out_dtype: torch.dtype, **factors: Tensor) -> Tensor:
    left, right = factors.values()
    return left @ right * alpha + (self * beta if beta else 0)
