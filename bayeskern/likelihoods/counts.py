"""Counts: y ~ Poisson(exp f)."""

import math
from typing import Any, Self

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import Distribution

from bayeskern.likelihoods.base import Moments
from bayeskern.likelihoods.distributions import PoissonLogNormal
from bayeskern.likelihoods.regression import Regression, columns_of, deviation

LARGEST_RATE = 1e18  # that NumPy can draw from; beyond it, the count is the rate to nine digits


class Poisson(Regression):
    curves_down, is_linear = True, False
    support = constraints.nonnegative_integer
    ceiling: Tensor
    """A log rate far above every training count."""

    def __init__(self, y: Tensor) -> None:
        self.check(y)
        y = columns_of(y)
        centres = ((y.sum(0) + 0.5) / len(y)).log()
        super().__init__(centres, _log_variances(y, centres).sqrt())
        self.unit = min(self.unit, 1.0)
        self.register_buffer("ceiling", y.amax(0).log1p() + 3)
        # Large counts are so precise that the loss creeps on long after the rates have settled.
        self.slack = max(math.log10(1 + float(y.mean())), 1.0) ** 3

    def follow(self, fresh: Self) -> None:
        self.ceiling, self.slack = fresh.ceiling, fresh.slack

    @staticmethod
    def check(y: Tensor) -> None:
        if (wrong := (y < 0) | (y != y.round())).any():
            raise ValueError(
                f"likelihood='poisson' needs counts, which are non-negative integers; y has "
                f"{float(y[wrong][0])!r} at row {int(wrong.nonzero()[0, 0])}. Use 'gaussian' or 'student_t'."
            )

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, noise: Any = None) -> Tensor:
        mean, variance = self._like_targets(mean, variance)
        log_rate = mean + variance / 2
        # Above the ceiling exp goes on as a parabola, so that one Newton step undoes any overshoot.
        above = (log_rate - self.ceiling).relu()
        rate = (log_rate - above).exp() * (1 + above + above.square() / 2)
        return y * mean - rate - (y + 1).lgamma()

    def stand_in(self, y: Tensor, mean: Tensor, variance: Tensor, noise: Any = None) -> Tensor:
        """log(y + ½) is about normal around f, with variance 1/(y + ½)."""
        mean, variance = self._like_targets(mean, variance)
        return -(y + 0.5) * (((y + 0.5).log() - mean).square() + variance) / 2

    def prior_variance(self, y: Tensor, prior_mean: Tensor) -> float:
        scales = 1.0 if self.scales is None else self.scales
        return float((_log_variances(columns_of(y), scales * prior_mean) / scales**2).mean())

    def response(self, mean: Tensor, variance: Tensor) -> Moments:
        mean, variance = self.rescaled(mean, variance)
        rate = (mean + variance / 2).exp()
        return rate, rate.square() * variance.expm1()

    def joint_response(self, mean: Tensor, covariance: Tensor) -> Moments:
        mean, covariance = self.rescaled(mean, covariance)
        rate = (mean + covariance.diagonal().mT / 2).exp()
        return rate, rate[:, None] * rate * covariance.expm1()

    def residual_variance(self, response: Tensor, noise: Tensor) -> Tensor:
        return response

    def _given_normal(self, mean: Tensor, variance: Tensor, noise: Tensor | None) -> Distribution:
        if noise is None:
            return dist.LogNormal(mean, deviation(variance), validate_args=False)
        return PoissonLogNormal(mean, variance)

    def _given_value(self, f: Tensor, noise: Tensor | None, generator: np.random.Generator) -> Tensor:
        rate = f.exp()
        if noise is None:
            return rate
        drawable = rate < LARGEST_RATE
        counts = generator.poisson(rate.where(drawable, 0.0).numpy(force=True))
        return torch.from_numpy(counts).to(rate).where(drawable, rate)


def _log_variances(y: Tensor, log_rate: Tensor) -> Tensor:
    """Each column's spread around a log rate. Small counts cannot show it, so they start near 1."""
    return ((y + 0.5) / (log_rate.exp() + 0.5)).log().square().mean(0) + 1 / (1 + y.mean(0))
