"""Which rows are close in a kernel's feature space, by the distance k(x, x) − 2k(x, z) + k(z, z)."""

from typing import Any

import torch
from torch import Tensor

TIE_BREAK = 1e-8  # a share of the mean variance


def remoteness(kernel: Any, x: Tensor) -> Tensor:
    """What to subtract from k(z, x), so that the closest rows of x have the largest values."""
    diagonal = kernel.diag(x)
    # Ties go by position and not by rounding, which depends on the other rows of z.
    positions = torch.linspace(0, 1, len(x), dtype=x.dtype, device=x.device)
    return diagonal / 2 + TIE_BREAK * diagonal.mean() * positions


def clusters(kernel: Any, x: Tensor, size: int, count: int, generator: torch.Generator) -> list[Tensor]:
    """Up to `count` groups of rows. Each is the `size` closest to a random one, of those still free."""
    free, offsets = torch.randperm(len(x), generator=generator).to(x.device), remoteness(kernel, x)
    groups: list[Tensor] = []
    while len(free) and len(groups) < count:
        closeness = kernel.forward(x[free], x[free[:1]])[:, 0] - offsets[free]
        taken = closeness.topk(min(size, len(free))).indices
        groups.append(free[taken])
        free = free[torch.ones_like(free, dtype=torch.bool).index_fill_(0, taken, False)]
    return groups
