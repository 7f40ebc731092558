"""The distributions of y given f: torch's own, each with a differentiable cdf for quantiles and censoring."""

from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from bayeskern_likelihoods.special import beta_cdf, gamma_cdf

CERTAIN = 7.0  # a log cumulative hazard at which survival is zero in float64


class PoissonCounts(dist.Poisson):
    def cdf(self, value: Tensor) -> Tensor:
        return (value >= 0) * (1 - gamma_cdf(self.rate.log(), value.floor().clamp_min(0) + 1))


class NegativeBinomialCounts(dist.NegativeBinomial):
    def cdf(self, value: Tensor) -> Tensor:
        return (value >= 0) * beta_cdf(-self.logits, self.total_count, value.floor().clamp_min(0) + 1)


class Successes(dist.Binomial):
    def __init__(self, trials: Tensor, logits: Tensor) -> None:
        self.trials = trials
        super().__init__(trials, logits=logits, validate_args=False)

    @property
    def support(self) -> Any:
        """Its bound has the shape of the rows, whatever the number of draws of f."""
        return constraints.integer_interval(0, self.trials)

    def cdf(self, value: Tensor) -> Tensor:
        k = value.floor().clamp_min(0).minimum(self.trials - 1)
        return (value >= 0) * beta_cdf(-self.logits, self.trials - k, k + 1).where(value < self.trials, 1.0)


class Shares(dist.Beta):
    def cdf(self, value: Tensor) -> Tensor:
        return beta_cdf(value.clamp(0, 1).logit(), self.concentration1, self.concentration0)


class Amounts(dist.Gamma):
    def cdf(self, value: Tensor) -> Tensor:
        return gamma_cdf(value.clamp_min(0).log() + self.rate.log(), self.concentration)


class Lifetimes(torch.distributions.Weibull):
    """In logarithms, since (y/scale)^shape overflows easily."""

    def log_cumulative_hazard(self, value: Tensor) -> Tensor:
        return self.concentration * (value.clamp_min(0).log() - self.scale.log())

    def log_prob(self, value: Tensor) -> Tensor:
        z = self.log_cumulative_hazard(value)
        return (self.concentration / value).log() + z - z.exp()

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.log_cumulative_hazard(value).clamp_max(CERTAIN).exp()).expm1()
