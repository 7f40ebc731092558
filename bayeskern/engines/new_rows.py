"""The Gaussian sites of new rows, whose prior is a fitted model's posterior.

Row i multiplies the density of f by exp(hᵢfᵢ − ½λᵢfᵢ²). With Gaussian noise that is its likelihood. Otherwise
h and λ maximise the ELBO, which natural gradients find (Khan & Lin 2017). The values of f at the rows come in
independent groups, such as one for each output.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bayeskern.engines.sites import slopes
from bayeskern.likelihoods.base import Moments
from bayeskern.likelihoods.quadrature import TINY
from bayeskern.linalg.factors import differentiable_root, solve_lower

MOST_STEPS, LEAST_RATE = 500, 1e-12  # of natural gradients
GROWTH = 2.0  # of the rate, after each step that is taken
TOLERANCE = 1e-9  # nats for each value of f

# Σᵢ E log p(yᵢ | fᵢ), from the means and variances of f, which have the shape (groups, values).
Fit = Callable[[Tensor, Tensor], Tensor]


class RowSites(NamedTuple):
    """The natural parameters h and λ, of shape (groups, values). Unlike `StandIns`, they allow λ = 0."""

    shift: Tensor
    precision: Tensor

    @classmethod
    def matching(cls, fit: Fit, mean: Tensor, variance: Tensor) -> "RowSites":
        """The sites with the slope and curvature of `fit` at these moments; λ is 0 where it curves up."""
        slope, curvature = slopes(fit, mean, variance.clamp_min(TINY))
        precision = (-2 * curvature).clamp_min(0)
        return cls(slope + precision * mean, precision)

    def towards(self, other: "RowSites", rate: float) -> "RowSites":
        return RowSites(self.shift.lerp(other.shift, rate), self.precision.lerp(other.precision, rate))


class Bound(NamedTuple):
    """The ELBO at some sites, and the moments that they give f."""

    elbo: float
    moments: Moments


class Update:
    """A GP with this `mean` and `covariance` C at the new rows, times their sites.

    As in Rasmussen & Williams (2006), §3.4.3, LLᵀ = I + Λ^½ C Λ^½, which allows precisions of zero.
    """

    def __init__(self, sites: RowSites, mean: Tensor, covariance: Tensor) -> None:
        self.scale = sites.precision.sqrt()[..., None]
        identity = torch.eye(mean.shape[1]).to(mean)
        self.factor, failed = torch.linalg.cholesky_ex(
            B := identity + self.scale * covariance * self.scale.mT
        )
        if failed.any():  # precise rows magnify the rounding in C
            self.factor = differentiable_root(B)
        pull, has_precision = (sites.shift - sites.precision * mean)[..., None], self.scale > 0
        # Where λ > 0, α = Λ^½ (LLᵀ)⁻¹ Λ^-½ pull has no difference of large terms.
        free = pull.masked_fill(has_precision, 0)
        rest = (pull / self.scale).where(has_precision, 0) - self.scale * (covariance @ free)
        self.alpha = free + self.scale * torch.cholesky_solve(rest, self.factor)

    def shift(self, Kuf: Tensor) -> Tensor:
        """What the mean gains at points that have the covariance `Kuf` (groups, values, points)."""
        return (self.alpha * Kuf).sum(1)

    def explained(self, Kuf: Tensor) -> Tensor:
        """V, where their covariance loses VᵀV."""
        return solve_lower(self.factor, self.scale * Kuf)


def best_sites(fit: Fit, mean: Tensor, covariance: Tensor) -> tuple[RowSites, Moments]:
    """The best sites, and the moments that they give f. A step is halved while that raises the ELBO."""
    prior_variance = covariance.diagonal(dim1=1, dim2=2)

    def bound(sites: RowSites) -> Bound:
        update = Update(sites, mean, covariance)
        shift = update.shift(covariance)
        variance = (prior_variance - update.explained(covariance).square().sum(1)).clamp_min(TINY)
        divergence = (update.alpha[..., 0] * shift - sites.precision * variance).sum() / 2
        divergence += update.factor.diagonal(dim1=1, dim2=2).log().sum()
        moments = mean + shift, variance
        return Bound(float((fit(*moments) - divergence).nan_to_num(-math.inf)), moments)

    sites, rate = RowSites(torch.zeros_like(mean), torch.zeros_like(mean)), 1.0
    (best, moments), tolerance = bound(sites), TOLERANCE * mean.numel()
    for _ in range(MOST_STEPS):
        goal = RowSites.matching(fit, *moments)
        if not (goal.shift + goal.precision).isfinite().all():
            break
        found = bound(sites.towards(goal, rate))
        while True:
            half = bound(sites.towards(goal, rate / 2))
            if not (half.elbo > found.elbo + tolerance or found.elbo < best - tolerance):
                break
            if (rate := rate / 2) < LEAST_RATE:
                return sites, moments
            found = half
        gain, sites, (best, moments) = found.elbo - best, sites.towards(goal, rate), found
        if gain <= rate * tolerance:
            return sites, moments
        rate = min(GROWTH * rate, 1.0)
    raise ValueError(
        "The new targets are too far from what the model expects for it to take them in without training. "
        "Check them, or fit it to all the rows."
    )
