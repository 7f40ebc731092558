"""A symmetric matrix, a square tile of its lower triangle at a time."""

import math

import torch

CPU_TILE = 384  # a tile and its intermediates stay in cache
ACCELERATOR_TILE = 4096


def lower_tiles(size: int, device: torch.device) -> list[tuple[slice, slice]]:
    count = math.ceil(size / (CPU_TILE if device.type == "cpu" else ACCELERATOR_TILE))
    width = math.ceil(size / count)
    blocks = [slice(start, min(start + width, size)) for start in range(0, size, width)]
    return [(rows, columns) for i, rows in enumerate(blocks) for columns in blocks[: i + 1]]
