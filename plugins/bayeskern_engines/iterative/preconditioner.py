"""A low-rank stand-in for K + noise, whose solves, samples and determinant are cheap."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from bayeskern.linalg import cholesky, require_finite, solve_lower
from bayeskern_engines.iterative.neighbours import clusters

CPU_ENTRIES = 2**27  # 1 GB
DEVICE_SHARE = 0.25  # of an accelerator's memory
CPU_CLUSTER, ACCELERATOR_CLUSTER = 512, 2048  # rows
PIVOTS = 128  # in a block
RANK_FACTOR = 16  # at this rank over √n, building it costs as much as about ten products with K
ROUNDING = 1e-12  # in a difference of kernel values, relative to the largest


def affordable_rank(x: Tensor) -> int:
    """How many vectors with an entry for each row may be kept."""
    entries = CPU_ENTRIES
    if x.is_cuda:
        entries = int(DEVICE_SHARE * torch.cuda.get_device_properties(x.device).total_memory / x.itemsize)
    return max(1, entries // len(x))


def randomly_pivoted_cholesky(
    kernel: Any, x: Tensor, noise: Tensor, rank: int, generator: torch.Generator
) -> Tensor:
    """F, of at most `rank` rows, with FᵀF ⪯ k(x, x). It stops once all that is left is less than the noise.

    Blocks of pivots are drawn in proportion to the diagonal that is left (Chen et al. 2022).
    """
    remaining = kernel.diag(x).clone()
    rounding = ROUNDING * remaining.max()
    factor, found = x.new_empty(min(rank, len(x)), len(x)), 0
    for start in range(0, len(factor), PIVOTS):
        # The first to finish an exponential race are a weighted sample without replacement.
        times = torch.empty(len(x), dtype=x.dtype).exponential_(generator=generator).to(x.device)
        pivots = (remaining / times).topk(min(PIVOTS, len(factor) - start)).indices
        rows = kernel.forward(x[pivots], x).addmm(factor[:found, pivots].mT, factor[:found], alpha=-1)
        require_finite(rows)
        values, vectors = torch.linalg.eigh(rows[:, pivots])
        independent = values > rounding
        # Without the shift, small values would magnify rounding until FᵀF exceeded the kernel.
        block = (vectors[:, independent] / (values[independent] + rounding).sqrt()).mT @ rows
        factor[found : found + len(block)] = block
        found += len(block)
        remaining = (remaining - block.square().sum(0)).clamp_min(0)
        if not len(block) or remaining.sum() < noise.min():
            break
    return factor[:found]


class Preconditioner:
    """P = FᵀF + D, where the block-diagonal D makes P equal K + noise within each cluster of rows.

    F takes the smooth part of the kernel, and D the near-copies that would stall a solve with little noise.
    """

    def __init__(self, kernel: Any, x: Tensor, noise: Tensor, generator: torch.Generator) -> None:
        size = min(len(x), CPU_CLUSTER if x.device.type == "cpu" else ACCELERATOR_CLUSTER)
        groups = clusters(kernel, x, size, len(x), generator)
        self.order = torch.cat(groups)
        self.places = self.order.argsort()
        rank = min(math.ceil(RANK_FACTOR * math.sqrt(len(x))), affordable_rank(x))
        self.factor = randomly_pivoted_cholesky(kernel, x[self.order], noise, rank, generator)
        rounding = ROUNDING * kernel.diag(x).max()
        # With W D Wᵀ = I and F overwritten by FWᵀ, W P Wᵀ = I + FᵀF. The last block is padded.
        self.whitening = torch.eye(size, dtype=x.dtype, device=x.device).repeat(len(groups), 1, 1)
        for rows, factor, whitening in zip(groups, self.factor.split(size, 1), self.whitening, strict=True):
            block = kernel.forward(x[rows], x[rows]).addmm(factor.mT, factor, alpha=-1)
            block.diagonal().add_(noise.expand(len(x))[rows] + rounding)
            inverse = solve_lower(cholesky(block)[0], torch.diag(torch.ones_like(block[0])))
            whitening[: len(rows), : len(rows)] = inverse
            factor.copy_(factor @ inverse.mT)
        capacitance = self.factor @ self.factor.mT
        capacitance.diagonal().add_(1)
        self.root, _ = cholesky(capacitance)

    def solve(self, vectors: Tensor) -> Tensor:
        """P⁻¹ times the vectors, by Woodbury's identity."""
        white = self._blockwise(self.whitening.matmul, vectors[self.order])
        white = white - self.factor.mT @ torch.cholesky_solve(self.factor @ white, self.root)
        return self._blockwise(self.whitening.mT.matmul, white)[self.places]

    def log_determinant(self) -> Tensor:
        return 2 * (self.root.diagonal().log().sum() - self.whitening.diagonal(dim1=1, dim2=2).log().sum())

    def probes(self, count: int, generator: torch.Generator) -> Tensor:
        """Columns with mean zero and covariance P."""
        rank, rows = self.factor.shape
        signs = 2 * torch.randint(2, (rows + rank, count), generator=generator).to(self.factor) - 1
        white = signs[self.order] + self.factor.mT @ signs[rows:]
        return self._blockwise(partial(solve_lower, self.whitening), white)[self.places]

    def _blockwise(self, operation: Callable[[Tensor], Tensor], vectors: Tensor) -> Tensor:
        count, size, _ = self.whitening.shape
        blocks = pad(vectors, (0, 0, 0, count * size - len(vectors))).unflatten(0, (count, size))
        return operation(blocks).flatten(0, 1)[: len(vectors)]
