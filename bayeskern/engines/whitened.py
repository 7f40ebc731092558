"""A sparse GP's marginals and KL divergence, with their gradients in closed form.

With Kuu = LLᵀ and u = Lv, the sites give v the shift h and the precision I + P, so the covariance S and the
mean m = Sh. For rows with projections A = Kfu L⁻ᵀ, f has mean Am and variance var f − diag(A(I − S)Aᵀ). Let
T = (I − S)L⁻¹ and β = L⁻ᵀm. If a loss has slopes a in the means, b in the variances and κ in the KL,

    ∂/∂Kfu = aβᵀ − 2 diag(b) AT
    ∂/∂Kuu = Tᵀ(AᵀbA + κI/2)T − Tᵀ(Aᵀa + κm)βᵀ + κββᵀ/2, up to symmetry
    ∂/∂h = S(Aᵀa + κm)
    ∂/∂P = −(∂/∂h)mᵀ − S(AᵀbA − κP/2)S, up to symmetry.

Aᵀa and AᵀbA are the natural gradient too. Autograd would need three times the products, and solves.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayeskern.linalg.factors import RIDGE, add_to_diagonal
from bayeskern.linalg.tiles import in_groups
from bayeskern.linalg.triangles import factor_and_inverse


class Whitened(NamedTuple):
    """q(v) for each output. P, S, T and `whitening` are in the working precision."""

    inverse_factor: Tensor
    whitening: Tensor  # L⁻¹ again
    shift: Tensor  # h
    precision: Tensor  # P
    loc: Tensor  # m
    covariance: Tensor  # S
    gain: Tensor  # T
    divergence: Tensor
    least_variance: float

    @classmethod
    @torch.no_grad()
    def of(cls, inverse: Tensor, shift: Tensor, precision: Tensor, least_variance: float) -> "Whitened":
        _, root = factor_and_inverse(add_to_diagonal(precision, 1))
        loc = ((shift.to(root.dtype)[:, None] @ root.mT) @ root)[:, 0].double()
        covariance, whitening = root.mT @ root, inverse.to(root.dtype)
        variances, scales = (m.diagonal(dim1=-2, dim2=-1).double() for m in (covariance, root))
        divergence = ((variances + loc.square() - 1) / 2 - scales.log()).sum()
        gain = torch.baddbmm(whitening, covariance, whitening.expand_as(covariance), alpha=-1)
        return cls(inverse, whitening, shift, precision, loc, covariance, gain, divergence, least_variance)

    def marginals(self, Kfu: Tensor, prior_variance: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A, AT, and f's means and variances."""
        Kfu = Kfu.to(self.gain.dtype)
        projection = Kfu @ self.whitening.mT
        explained = projection @ self.gain
        mean = (self.loc.to(Kfu.dtype) @ projection.mT).double()
        reduction = in_groups(lambda AT: torch.linalg.vecdot(AT, Kfu), explained, Kfu.numel())
        variance = (prior_variance - reduction).clamp_min_(self.least_variance)
        return projection, explained, mean.mT, variance.mT


def natural_gradient(projection: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    """The slope −Aᵀa and the curvature 2AᵀbA of the expected log likelihood, as a function of v.

    Rows where it curves up add no curvature.
    """
    return [
        -(a.mT.to(projection.dtype) @ projection).double(),
        _weighted_gram(projection, 2 * b.clamp_min(0)),
    ]


class Marginals(torch.autograd.Function):
    """f's means and variances, and the KL. The variances' floor is against rounding, and stops no gradient.

    The backward pass leaves the natural gradient on `q`. Only a `q` that is not collapsed learns h and P from
    their own gradients.
    """

    @staticmethod
    def forward(ctx: Any, q: Any, Kuu: Tensor, Kfu: Tensor, prior_variance: Tensor, *_: Tensor) -> Any:
        projection, explained, mean, variance = q.whitened.marginals(Kfu, prior_variance)
        ctx.gradient, ctx.whitened = q.gradient, q.whitened
        ctx.is_log_concave, ctx.is_collapsed = q.is_log_concave, q.is_collapsed
        ctx.save_for_backward(projection, explained)
        return mean, variance, q.whitened.divergence.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, a: Tensor, b: Tensor, kappa: Tensor) -> tuple[Tensor | None, ...]:
        (projection, explained), q = ctx.saved_tensors, ctx.whitened
        dtype, gain = projection.dtype, q.gain
        slope, curvature = ctx.gradient[:] = natural_gradient(projection, a, b)
        beta = q.loc @ q.inverse_factor
        of_Kfu = a.to(dtype) @ beta.to(dtype)
        for AT, weights in zip(explained, b.mT[:, :, None].to(dtype), strict=True):
            of_Kfu.addcmul_(AT, weights, value=-2)

        of_mean = (kappa * q.loc - slope).to(dtype)[:, None]
        middle = curvature / 2 if ctx.is_log_concave else _weighted_gram(projection, b)
        of_shift = of_precision = None
        if not ctx.is_collapsed:
            of_shift = (of_mean @ q.covariance)[:, 0]
            of_precision = q.covariance @ (kappa / 2 * q.precision - middle) @ q.covariance
            of_precision -= of_shift[:, :, None] * q.loc[:, None]
        middle.diagonal(dim1=-2, dim2=-1).add_(kappa / 2)
        pull = kappa / 2 * beta - (of_mean @ gain)[:, 0]
        of_Kuu = (gain.flatten(0, 1).mT @ (middle @ gain).flatten(0, 1)).double().addmm_(pull.mT, beta)
        of_Kuu.diagonal().add_(RIDGE * of_Kuu.diagonal().mean())
        return None, of_Kuu, of_Kfu, b.sum(1), of_shift, of_precision


def _weighted_gram(projection: Tensor, weights: Tensor) -> Tensor:
    by_output = weights.mT[:, :, None].to(projection.dtype)
    return in_groups(lambda w: projection.mT @ (w * projection), by_output, projection.numel())
