"""The ways in which a right result may be less precise than its dtype suggests. This imports no torch."""

from __future__ import annotations

from typing import NamedTuple


class Loss(NamedTuple):
    """`reason` is the code in the bundle, and `detail` says it in words. Losses sort with the most specific last."""

    specificity: int
    reason: str
    detail: str


TF32 = Loss(1, "tf32", "TF32")
BFLOAT16_FOR_FLOAT32 = Loss(1, "bfloat16_for_float32", "bfloat16 for float32")
FLUSHED_DENORMALS = Loss(2, "flushed_denormals", "MI200's flushed denormals")
THROUGH_BFLOAT16 = Loss(4, "through_bfloat16", "MI200's float16 through bfloat16")
UNDERFLOW = Loss(5, "underflow", "float16, with products that underflow")
ONE_PASS_VARIANCE = Loss(6, "one_pass_variance", "a variance taken as the mean square less the squared mean")
STATISTIC_OVERFLOWS = Loss(7, "statistic_overflows", "a statistic that overflows on the way to a result that fits")
SHORT_ACCUMULATOR = Loss(8, "short_accumulator", "8-bit products, added up in fewer bits than float32 has")


def narrow_type(dtype: str) -> Loss:
    return Loss(0, "sixteen_bits", dtype)


def with_running_totals(loss: Loss) -> Loss:
    if loss.reason != "sixteen_bits":
        return loss
    return Loss(3, "running_totals", f"{loss.detail}, also for running totals")


def most_specific(*losses: Loss | None) -> Loss | None:
    return max(filter(None, losses), default=None)
