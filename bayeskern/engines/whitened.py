"""A sparse GP's marginals and divergence, with their gradients in closed form.

With K = cov(u, u) = LLᵀ and u = Lv, the data give v the precision I + P, the covariance S and the mean m.
For rows with projections A = cov(f, u) L⁻ᵀ, f has mean Am and variance var f − diag(A(I − S)Aᵀ). Let
T = (I − S)L⁻¹ and β = L⁻ᵀm. If a loss has slopes a in the means, b in the variances and κ in the KL,

    ∂/∂cov(f, u) = aβᵀ − 2 diag(b) AT
    ∂/∂K = Tᵀ(AᵀbA + κI/2)T − Tᵀ(Aᵀa + κm)βᵀ + κββᵀ/2, up to symmetry.

Aᵀa and AᵀbA are the natural gradient too. Autograd would need three times the products, and solves.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayeskern.linalg.cholesky import RIDGE, invert_lower, ridged_cholesky


class Whitened(NamedTuple):
    """q(v) for each output. P, T and `whitening` are in the working precision."""

    inverse_factor: Tensor
    whitening: Tensor  # L⁻¹ again
    shift: Tensor
    precision: Tensor  # P
    loc: Tensor
    gain: Tensor  # T
    divergence: Tensor
    least_variance: float

    @classmethod
    def of(cls, factor: Tensor, shift: Tensor, precision: Tensor, least_variance: float) -> "Whitened":
        total = precision.clone()
        total.diagonal(dim1=-2, dim2=-1).add_(1)
        inverse_factor, root = invert_lower(factor), invert_lower(ridged_cholesky(total, ridge=0))
        loc = ((shift.to(root.dtype)[:, None] @ root.mT) @ root)[:, 0].double()
        covariance, whitening = root.mT @ root, inverse_factor.to(root.dtype)
        variances, scales = (m.diagonal(dim1=-2, dim2=-1).double() for m in (covariance, root))
        divergence = ((variances + loc.square() - 1) / 2 - scales.log()).sum()
        gain = torch.baddbmm(whitening, covariance, whitening.expand_as(covariance), alpha=-1)
        return cls(inverse_factor, whitening, shift, precision, loc, gain, divergence, least_variance)

    def marginals(self, cross: Tensor, diagonal: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A, AT, and f's means and variances."""
        cross = cross.to(self.gain.dtype)
        projection = cross @ self.whitening.mT
        explained = projection @ self.gain
        mean = (self.loc.to(cross.dtype) @ projection.mT).double()
        variance = (diagonal - torch.linalg.vecdot(explained, cross)).clamp_min_(self.least_variance)
        return projection, explained, mean.mT, variance.mT


class Statistics:
    """The slope −Aᵀa and the curvature 2AᵀbA of the expected log likelihood, as a function of v."""

    def __init__(self, curves_down: bool) -> None:
        """Unless it surely does, rows where the log likelihood curves up add no curvature."""
        self.curves_down = curves_down
        self.slope: Any = None
        self.curvature: Any = None

    @property
    def sums(self) -> list[Tensor]:
        return [self.slope, self.curvature]

    def add(self, projection: Tensor, of_mean: Tensor, of_variance: Tensor) -> None:
        slope = -(of_mean.mT.to(projection.dtype) @ projection).double()
        curvature = _weighted_gram(projection, 2 * of_variance.clamp_min(0))
        if self.slope is not None:
            slope, curvature = slope.add_(self.slope), curvature.add_(self.curvature)
        self.slope, self.curvature = slope, curvature


class Marginals(torch.autograd.Function):
    """The variances' floor is there against rounding, so it stops no gradient.

    Its last input is any learned tensor: the statistics are needed even if the kernel is fixed.
    """

    @staticmethod
    def forward(
        ctx: Any, own: Tensor, cross: Tensor, diagonal: Tensor, q: Whitened, statistics: Statistics, _: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        projection, explained, mean, variance = q.marginals(cross, diagonal)
        ctx.q, ctx.statistics = q, statistics
        ctx.save_for_backward(projection, explained)
        return mean, variance, q.divergence.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, a: Tensor, b: Tensor, kappa: Tensor) -> tuple[Tensor | None, ...]:
        (projection, explained), q, statistics = ctx.saved_tensors, ctx.q, ctx.statistics
        dtype, gain = projection.dtype, q.gain
        statistics.add(projection, a, b)
        beta = q.loc @ q.inverse_factor
        of_cross = explained.mul_(-2 * b.mT[:, :, None].to(dtype))
        of_cross = (of_cross.sum(0) if len(gain) > 1 else of_cross[0]).addmm_(a.to(dtype), beta.to(dtype))

        middle = statistics.curvature / 2 if statistics.curves_down else _weighted_gram(projection, b)
        middle.diagonal(dim1=-2, dim2=-1).add_(kappa / 2)
        pull = ((statistics.slope - kappa * q.loc).to(dtype)[:, None] @ gain)[:, 0] + kappa / 2 * beta
        of_own = (gain.flatten(0, 1).mT @ (middle @ gain).flatten(0, 1)).double().addmm_(pull.mT, beta)
        of_own.diagonal().add_(RIDGE * of_own.diagonal().mean())
        return of_own, of_cross, b.sum(1), None, None, None


def _weighted_gram(projection: Tensor, weights: Tensor) -> Tensor:
    return projection.mT @ (weights.mT[:, :, None].to(projection.dtype) * projection)
