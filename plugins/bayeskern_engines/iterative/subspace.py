"""Upper bounds on a GP's posterior variance, from conditioning on a few linear combinations of the targets.

With A = K + noise and c = cov(y, f), the error of any predictor vᵀy has variance k − 2vᵀc + vᵀAv, and the
exact posterior variance is the least of these. Here v is the best in a subspace: directions that all rows
share, for the smooth part of the kernel, and the row's own nearest training rows, for the rest.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from bayeskern.linalg import cholesky, product, solve_lower
from bayeskern_engines.iterative.neighbours import remoteness
from bayeskern_engines.iterative.preconditioner import randomly_pivoted_cholesky

NEIGHBOURS = 256
NOISE_RIDGE, TRACE_RIDGE = 1e-8, 1e-14  # shares of the least noise, and of the trace of K
CPU_BLOCK, ACCELERATOR_BLOCK = 2**22, 2**27  # entries of the largest temporary


class Predictors(NamedTuple):
    """For each new row, v = S `shared` + `own` at its `neighbours`, and the variance that v explains."""

    shared: Tensor
    own: Tensor
    neighbours: Tensor
    explained: Tensor


class Subspace:
    """The shared directions S, with SᵀAS = I, and their images AS.

    Its methods take the kernel again, since a copy may know new objects, and the `part` of that kernel whose
    function f is wanted.
    """

    def __init__(self, kernel: Any, x: Tensor, noise: Tensor, rank: int, seed: int) -> None:
        self.x, self.noise = x, noise.expand(len(x))
        factor = randomly_pivoted_cholesky(kernel, x, noise, rank, torch.Generator().manual_seed(seed))
        basis = torch.linalg.qr(factor.mT if len(factor) else torch.ones_like(x[:, :1])).Q.contiguous()
        del factor
        images = product(kernel, x, basis).addcmul_(self.noise[:, None], basis)
        root, _ = cholesky(basis.mT @ images)
        self.directions = solve_lower(root, basis.mT).mT.contiguous()
        del basis
        self.images = solve_lower(root, images.mT).mT.contiguous()
        # It keeps out neighbours that S already spans, for which only rounding is left.
        self._ridge = NOISE_RIDGE * noise.min() + TRACE_RIDGE * kernel.diag(x).sum()
        self._block = CPU_BLOCK if x.device.type == "cpu" else ACCELERATOR_BLOCK

    def variances(self, kernel: Any, part: Any, new: Tensor) -> Tensor:
        explained = [self._predictors(kernel, part, rows).explained for rows in self._blocks(new)]
        return (part.diag(new) - torch.cat(explained)).clamp_min(0)

    def covariance(self, kernel: Any, new: Tensor) -> Tensor:
        """The covariance of those predictors' errors: the exact one plus a positive semi-definite matrix."""
        blocks = [(rows, self._predictors(kernel, kernel, rows)) for rows in self._blocks(new)]
        halves = []  # of VᵀAV − VᵀC − CᵀV
        for rows, (shared, own, neighbours, _) in blocks:
            weights = (shared @ self.directions.mT).scatter_add_(1, neighbours, own).mT.contiguous()
            image = _Product.apply(kernel, self.x, weights) + self.noise[:, None] * weights
            gap = image / 2 - kernel.forward(rows, self.x).mT
            along = self.directions.mT @ gap
            halves.append(
                torch.cat([v.shared @ along + (v.own[:, None] @ gap[v.neighbours])[:, 0] for _, v in blocks])
            )
        half = torch.cat(halves, 1)
        return kernel.forward(new, new) + half + half.mT

    def _blocks(self, new: Tensor) -> tuple[Tensor, ...]:
        return new.split(max(1, min(self._block // len(self.x), NEIGHBOURS)))

    def _predictors(self, kernel: Any, part: Any, new: Tensor) -> Predictors:
        (rows, rank), Kfu = self.images.shape, part.forward(new, self.x)
        neighbours = (Kfu - remoteness(part, self.x)).topk(min(max(rows - rank, 1), NEIGHBOURS)).indices
        shared = Kfu @ self.directions
        size = max(1, self._block // (neighbours.shape[1] * rank))
        batches = zip(*(t.split(size) for t in (neighbours, Kfu.gather(1, neighbours), shared)), strict=True)
        parts = [self._with_neighbours(kernel, *batch) for batch in batches]
        return Predictors(*map(torch.cat, zip(*parts, strict=True)))

    def _with_neighbours(self, kernel: Any, neighbours: Tensor, Kfu: Tensor, shared: Tensor) -> Predictors:
        """Condition on the neighbours' targets, given Sᵀy."""
        near, images = self.x[neighbours], self.images[neighbours]
        covariance = kernel.forward(near, near).baddbmm(images, images.mT, alpha=-1)
        covariance.diagonal(dim1=1, dim2=2).add_(self.noise[neighbours] + self._ridge)
        Kfu = Kfu - (images @ shared[..., None])[..., 0]
        root, failed = torch.linalg.cholesky_ex(covariance)
        # Where the noise is lost in rounding, the bound holds without the neighbours.
        own = torch.cholesky_solve(Kfu[..., None], root)[..., 0].masked_fill(failed[:, None] != 0, 0)
        explained = vecdot(shared, shared) + vecdot(own, Kfu + self._ridge * own)
        return Predictors(shared - (own[:, None] @ images)[:, 0], own, neighbours, explained)


class _Product(torch.autograd.Function):
    """k(x, x) @ vectors, with a gradient in the vectors. The matrix is symmetric."""

    @staticmethod
    def forward(ctx: Any, kernel: Any, x: Tensor, vectors: Tensor) -> Tensor:
        ctx.kernel, ctx.x = kernel, x
        return product(kernel, x, vectors)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None, Tensor]:
        return None, None, product(ctx.kernel, ctx.x, upstream)
