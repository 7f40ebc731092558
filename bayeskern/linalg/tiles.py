"""A large matrix, a piece at a time."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

CPU_TILE = 384  # a tile and its intermediates stay in cache
ACCELERATOR_TILE = 4096
CPU_BLOCK, ACCELERATOR_BLOCK = 2**20, 2**25  # values in a block of whole rows


def blocks(size: int, limit: int) -> list[slice]:
    """Near-equal ranges of at most `limit`."""
    width = math.ceil(size / math.ceil(size / limit))
    return [slice(start, min(start + width, size)) for start in range(0, size, width)]


def lower_tiles(size: int, device: torch.device) -> list[tuple[slice, slice]]:
    """The square tiles of a symmetric matrix's lower triangle."""
    ranges = blocks(size, CPU_TILE if device.type == "cpu" else ACCELERATOR_TILE)
    return [(rows, columns) for i, rows in enumerate(ranges) for columns in ranges[: i + 1]]


def row_count(width: int, device: torch.device) -> int:
    """How many whole rows of this width to evaluate at once."""
    return max(1, (CPU_BLOCK if device.type == "cpu" else ACCELERATOR_BLOCK) // width)


def in_groups(function: Callable[[Tensor], Tensor], batch: Tensor, width: int) -> Tensor:
    """`function(batch)` for a few members at a time, if it needs `width` temporary values for each."""
    if len(batch) <= (count := row_count(max(width, 1), batch.device)):
        return function(batch)
    return torch.cat([function(group) for group in batch.split(count)])
