"""Products with a kernel's matrix that never store it."""

from typing import Any

import torch
from torch import Tensor

from bayeskern.linalg.tiles import lower_tiles


@torch.no_grad()
def product(kernel: Any, x: Tensor, vectors: Tensor) -> Tensor:
    """k(x, x) @ vectors, without gradients."""
    total = torch.zeros_like(vectors)
    for rows, columns in lower_tiles(len(x), x.device):
        tile = kernel.forward(x[rows], x[columns])
        total[rows] += tile @ vectors[columns]
        if rows != columns:
            total[columns] += tile.mT @ vectors[rows]
    return total


def bilinear(kernel: Any, x: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Σⱼ leftⱼᵀ k(x, x) rightⱼ over the columns j. Its gradient reaches the kernel's parameters alone."""
    return (left.detach() * kernel.matvec(x, x, right.detach())).sum()
