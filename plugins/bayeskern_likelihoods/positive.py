"""Positive amounts and lifetimes, whose mean is exp f."""

import math
from typing import Any

import numpy as np
from torch import Tensor
from torch.distributions import Distribution

import bayeskern as bk
from bayeskern_likelihoods.common import (
    NOISE_SHARE,
    LogLink,
    gamma_shape,
    log_exposure,
    refuse,
    start_each_column,
    tempered_exp,
    variance_of,
)
from bayeskern_likelihoods.given_f import Amounts, Lifetimes


class Positive(LogLink):
    def __init__(self, shape: Any = None) -> None:
        super().__init__()
        self.shape: Any = bk.Parameter.of(shape, "shape")

    def initialize(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        logs = y.log() - log_exposure(**known)
        start_each_column(self, "shape", self.shape_at(NOISE_SHARE * variance_of(logs)))
        return logs.logsumexp(0) - math.log(len(y)), variance_of(logs).sqrt()

    def shape_at(self, variance: Tensor) -> Tensor:
        """The shape that gives log y this `variance`."""
        raise NotImplementedError

    def attributes(self) -> dict[str, Tensor]:
        return {"shape": self.shape}


class Gamma(Positive):
    """Positive amounts with the mean μ = exposure × exp f, and the variance μ²/k.

    Parameters
    ----------
    shape : float, array or Parameter, optional
        k, for all the target columns or for each. At 1, the amounts are exponential.

    Attributes
    ----------
    shape : tensor

    Examples
    --------
    >>> model = bk.GPRegressor(likelihood="gamma", max_steps=5).fit([[0], [1], [2]], [0.2, 35.0, 9.5])
    >>> bool((model.predict_interval([[1], [9]])[0] > 0).all())
    True
    """

    shape_at = staticmethod(gamma_shape)

    def distribution(self, f: Tensor, exposure: Tensor | None = None) -> Distribution:
        return Amounts(self.shape, self.shape * (-f - log_exposure(exposure)).exp(), validate_args=False)

    def check(self, y: Tensor, **known: Tensor) -> None:
        cure = (
            "If a zero stands for an amount below some limit, give that limit with censored=-1. If it is "
            "real, fit a classifier to y > 0 and this model to the rest. For signed numbers use 'gaussian'."
        )
        refuse(y <= 0, y, "gamma", "positive numbers", cure)

    def pseudo_observations(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        """log y, without its bias."""
        k = self.shape
        return y.log() - log_exposure(**known) + k.log() - k.digamma(), (1 / k.polygamma(1)).expand_as(y)

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        k, log_ratio = self.shape, y.log() - mean - log_exposure(**known)
        return k * (k.log() + log_ratio - tempered_exp(log_ratio + variance / 2)) - k.lgamma() - y.log()


class Weibull(Positive):
    """Times to an event, whose mean is exp f. The hazard at time t is proportional to t^(k − 1).

    Parameters
    ----------
    shape : float, array or Parameter, optional
        k, for all the target columns or for each. Above 1, the hazard rises with time.

    Attributes
    ----------
    shape : tensor

    Examples
    --------
    >>> model = bk.GPRegressor(likelihood="weibull", max_steps=5)
    >>> model = model.fit([[0], [1], [2]], [3.0, 8.0, 30.0], censored=[0, 0, 1])
    >>> survival = 1 - model.predict_dist([[1]]).cdf(10.0)
    """

    def distribution(self, f: Tensor) -> Distribution:
        return Lifetimes(self._log_scale(f).exp(), self.shape, validate_args=False)

    def check(self, y: Tensor, **known: Tensor) -> None:
        cure = (
            "For an event within the first unit of time, give y=1 with censored=-1. "
            "Drop a row that was never observed."
        )
        refuse(y <= 0, y, "weibull", "positive times", cure)

    def shape_at(self, variance: Tensor) -> Tensor:
        return math.pi / (6 * variance).sqrt()

    def pseudo_observations(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        """log y, without its bias."""
        k = self.shape
        return y.log() + np.euler_gamma / k + (1 + 1 / k).lgamma(), (6 * (k / math.pi).square()).expand_as(y)

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        k, z = self.shape, self._log_cumulative_hazard(y, mean)
        return (k / y).log() + z - tempered_exp(z + k.square() * variance / 2)

    def log_survival(self, y: Tensor, f: Tensor, **known: Tensor) -> Tensor:
        return -tempered_exp(self._log_cumulative_hazard(y, f))

    def _log_scale(self, f: Tensor) -> Tensor:
        return f - (1 + 1 / self.shape).lgamma()

    def _log_cumulative_hazard(self, y: Tensor, f: Tensor) -> Tensor:
        return self.shape * (y.log() - self._log_scale(f))
