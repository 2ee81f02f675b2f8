"""The layouts in which kernels take 4-bit weights and the scales of blocks."""

from __future__ import annotations

import torch
from torch import Tensor

from .rule import NoReferenceError

_FOUR_BIT_FLOATS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def blocks_in(length: int, block: int) -> int:
    return -(-length // block)


def four_bit_floats(pairs: Tensor, dtype: torch.dtype) -> Tensor:
    """Each byte holds two neighbours of a row, the first in its low half."""
    codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2).long()
    values = torch.tensor(_FOUR_BIT_FLOATS, dtype=dtype, device=pairs.device)
    return torch.cat([values, -values])[codes]


def unswizzled(scales: Tensor, rows: int, columns: int) -> Tensor:
    """NVIDIA stores scales in padded tiles of 128 rows by 4 columns, with rows that lie 32 apart side by side."""
    tiles = scales.reshape(blocks_in(rows, 128), blocks_in(columns, 4), 32, 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).flatten(3).flatten(0, 2)[:rows, :columns]


def four_bit_integers(packed: Tensor, architecture: str) -> Tensor:
    """The [outputs, inputs] matrix in NVIDIA's tiles, where a warp holds 8 outputs and each thread 8 inputs a word."""
    _check_nvidia(architecture)
    shifts = torch.arange(0, 32, 4, dtype=packed.dtype, device=packed.device)
    values = (packed[..., None] >> shifts) & 15
    # Row tile, column tile, row, thread of that row, word, second of a pair, eighth of the word's 32 columns.
    values = values.unflatten(2, (8, 4)).unflatten(-1, (2, 4))
    return values.permute(0, 2, 1, 4, 6, 3, 5).flatten(2).flatten(0, 1)


def in_tiles(pairs: Tensor, inner_tiles: int, architecture: str) -> Tensor:
    """The reverse of `four_bit_integers`, from bytes that hold two neighbours of a row, the first in the high half."""
    _check_nvidia(architecture)
    if pairs.dtype != torch.uint8 or len(pairs) % 8:
        raise NoReferenceError("its weights do not fill whole tiles")
    values = torch.stack([pairs >> 4, pairs & 15], -1).long().reshape(len(pairs) // 8, 8, -1, inner_tiles // 2, 4, 4, 2)
    words = values.permute(0, 2, 1, 5, 3, 6, 4).flatten(-2).flatten(2, 3)
    return (words << torch.arange(0, 32, 4, device=pairs.device)).sum(-1).int()


def _check_nvidia(architecture: str) -> None:
    if not architecture.startswith("sm_"):
        raise NoReferenceError("its weights are packed in a layout that depends on the chip")
