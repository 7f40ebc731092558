"""Counts, whose mean is exp f times any exposure."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

import bayeskern as bk
from bayeskern_likelihoods.common import (
    NOISE_SHARE,
    LogLink,
    log_exposure,
    refuse,
    slack_at,
    start_each_column,
    tempered_exp,
)
from bayeskern_likelihoods.distributions import PoissonLogNormal
from bayeskern_likelihoods.given_f import NegativeBinomialCounts, PoissonCounts

LARGEST_RATE = 1e18  # that NumPy can draw from; beyond it, the count is the rate to nine digits
LEAST_DISPERSION = 1e-8  # below which the negative binomial's density would lose its digits
HEADROOM = 3  # from the logarithm of the largest count to a Poisson's `ceiling`


class Counts(LogLink):
    label: ClassVar[str]

    def check(self, y: Tensor, **known: Tensor) -> None:
        cure = "For rates, give the counts and their exposure. For other numbers use 'gamma' or 'gaussian'."
        refuse((y < 0) | (y != y.round()), y, self.label, "counts, which are non-negative integers", cure)

    def initialize(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        centres = ((y.sum(0) + 0.5) / known.get("exposure", torch.ones_like(y)).sum(0)).log()
        units = self.prior_variance(y, centres, **known).sqrt()
        return centres, units if len(units) > 1 else units.clamp_max(1)

    def prior_variance(self, y: Tensor, prior_mean: Tensor, **known: Tensor) -> Tensor:
        """Small counts cannot show their spread around a log rate, so they start near 1."""
        expected = (prior_mean + log_exposure(**known)).exp()
        return ((y + 0.5) / (expected + 0.5)).log().square().mean(0) + 1 / (1 + y.mean(0))

    def pseudo_observations(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        """log(y + ½) is about normal around the log of a Poisson's mean, with variance 1/(y + ½)."""
        return (y + 0.5).log() - log_exposure(**known), y + 0.5


class Poisson(Counts):
    """Counts, whose rate is exp f. Their mean and variance are that rate times any exposure.

    Attributes
    ----------
    ceiling : tensor
        A logarithm far above that of every training count.

    Examples
    --------
    >>> model = bk.GPRegressor(likelihood="poisson", max_steps=5).fit([[0], [1], [2]], [0, 3, 9])
    """

    label = "poisson"
    cures: ClassVar = {
        "overdispersed": "A Poisson's variance is its mean. Use likelihood='negative_binomial'."
    }
    ceiling: Tensor

    def distribution(self, f: Tensor, exposure: Tensor | None = None) -> Distribution:
        return PoissonCounts((f + log_exposure(exposure)).exp(), validate_args=False)

    def initialize(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        self.register_buffer("ceiling", y.amax(0).log1p() + HEADROOM)
        self.slack = slack_at(y)  # a count is about the precision of its own logarithm
        return super().initialize(y, **known)

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        mean = mean + log_exposure(**known)
        return y * mean - tempered_exp(mean + variance / 2, self.ceiling) - (y + 1).lgamma()

    def marginal(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        return PoissonLogNormal(mean + log_exposure(**known), variance)

    def sample(self, f: Tensor, generator: np.random.Generator, **known: Tensor) -> Tensor:
        rate = (f.detach() + log_exposure(**known)).exp()
        drawable = rate < LARGEST_RATE
        counts = generator.poisson(rate.where(drawable, 0.0).numpy(force=True))
        return torch.from_numpy(counts).to(rate).where(drawable, rate)


class NegativeBinomial(Counts):
    """Counts with the mean μ = exposure × exp f, and the variance μ + αμ².

    Parameters
    ----------
    dispersion : float, array or Parameter, optional
        α, for all the target columns or for each. Near zero, the counts are Poisson.

    Attributes
    ----------
    dispersion : tensor

    Examples
    --------
    >>> model = bk.GPRegressor(likelihood="negative_binomial", max_steps=5)
    >>> model.fit([[0], [1], [2]], [0, 31, 9], exposure=[1.0, 2.5, 0.5]).dispersion_ > 0
    True
    """

    label = "negative_binomial"
    cures: ClassVar = {"overdispersed": "Look for wild counts, or for a region that has only zeros."}

    def __init__(self, dispersion: Any = None) -> None:
        super().__init__()
        self.dispersion: Any = bk.Parameter.of(dispersion, "dispersion")

    def distribution(self, f: Tensor, exposure: Tensor | None = None) -> Distribution:
        alpha = self.dispersion.clamp_min(LEAST_DISPERSION)
        logits = f + log_exposure(exposure) + alpha.log()
        return NegativeBinomialCounts(1 / alpha, logits=logits, validate_args=False)

    def initialize(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        centres, units = super().initialize(y, **known)
        start_each_column(self, "dispersion", NOISE_SHARE * self.prior_variance(y, centres, **known))
        return centres, units

    def pseudo_observations(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        values, precision = super().pseudo_observations(y, **known)
        return values, 1 / (1 / precision + self.dispersion)

    def attributes(self) -> dict[str, Tensor]:
        return {"dispersion": self.dispersion}
