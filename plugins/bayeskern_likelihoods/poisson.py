"""Counts: y ~ Poisson(exp f)."""

import math
from typing import ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

import bayeskern as bk
from bayeskern_likelihoods.distributions import PoissonLogNormal

LARGEST_RATE = 1e18  # that NumPy can draw from; beyond it, the count is the rate to nine digits


class Poisson(bk.Likelihood):
    """Counts, whose rate is exp f.

    Attributes
    ----------
    ceiling : tensor
        A log rate far above every training count.

    Examples
    --------
    >>> model = bk.GPRegressor(likelihood="poisson", max_steps=5).fit([[0], [1], [2]], [0, 3, 9])
    """

    is_log_concave = True
    cures: ClassVar = {
        "overdispersed": "A Poisson's variance is its mean. Fit numpy.sqrt(y) with likelihood='gaussian', "
        "and square the ends of its intervals, with a negative end as zero."
    }
    ceiling: Tensor

    def distribution(self, f: Tensor) -> Distribution:
        return dist.Poisson(f.exp(), validate_args=False)

    def check(self, y: Tensor, **known: Tensor) -> None:
        if (wrong := (y < 0) | (y != y.round())).any():
            raise ValueError(
                f"likelihood='poisson' needs counts, which are non-negative integers; y has "
                f"{float(y[wrong][0])!r} at row {int(wrong.nonzero()[0, 0])}. Use 'gaussian' or 'student_t'."
            )

    def initialize(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        self.register_buffer("ceiling", y.amax(0).log1p() + 3)
        # Large counts are so precise that the loss creeps on long after the rates have settled.
        self.slack = max(math.log10(1 + float(y.mean())), 1.0) ** 3
        centres = ((y.sum(0) + 0.5) / len(y)).log()
        units = self.prior_variance(y, centres).sqrt()
        return centres, units if len(units) > 1 else units.clamp_max(1)

    def prior_variance(self, y: Tensor, prior_mean: Tensor, **known: Tensor) -> Tensor:
        """Small counts cannot show their spread around a log rate, so they start near 1."""
        return ((y + 0.5) / (prior_mean.exp() + 0.5)).log().square().mean(0) + 1 / (1 + y.mean(0))

    def pseudo_observations(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        """log(y + ½) is about normal around f, with variance 1/(y + ½)."""
        return (y + 0.5).log(), y + 0.5

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        log_rate = mean + variance / 2
        # Above the ceiling exp goes on as a parabola, so that one Newton step undoes any overshoot.
        above = (log_rate - self.ceiling).relu()
        rate = (log_rate - above).exp() * (1 + above + above.square() / 2)
        return y * mean - rate - (y + 1).lgamma()

    def marginal(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        return PoissonLogNormal(mean, variance)

    def response(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        return dist.LogNormal(mean, variance.clamp_min(1e-300).sqrt(), validate_args=False)

    def joint_response(self, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
        rates = (mean.mT + covariance.diagonal(dim1=-2, dim2=-1) / 2).exp()
        return rates.mT, rates[..., None] * rates[..., None, :] * covariance.expm1()

    def sample(self, f: Tensor, generator: np.random.Generator, **known: Tensor) -> Tensor:
        rate = f.detach().exp()
        drawable = rate < LARGEST_RATE
        counts = generator.poisson(rate.where(drawable, 0.0).numpy(force=True))
        return torch.from_numpy(counts).to(rate).where(drawable, rate)
