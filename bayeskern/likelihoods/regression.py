"""What a regressor asks of its likelihood. y has shape (rows,), or (rows, outputs) for several columns.

In predictions, `noise=None` asks about the response E[y | f] in place of a new observation.
"""

from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from bayeskern.likelihoods.base import Likelihood, Moments
from bayeskern.likelihoods.distributions import mixture_quantile


class Regression(Likelihood):
    is_linear = True
    """Whether the response is f itself, so that its mean needs no variances."""

    def __init__(self, centres: Tensor, units: Tensor) -> None:
        """For each column, the constant that fits it and the size of a typical change."""
        super().__init__()
        self.n_outputs = len(units)
        if self.n_outputs == 1:
            self.baseline, self.unit = centres, float(units)
        else:
            self.baseline, self.scales = centres / units, units

    @staticmethod
    def check(y: Tensor) -> None:
        """Refuse targets outside the support."""

    def in_units(self, f: Tensor) -> Tensor:
        return f if self.scales is None else self.scales * f

    def response(self, mean: Tensor, variance: Tensor) -> Moments:
        """The mean and variance of E[y | f]."""
        return self.rescaled(mean, variance)

    def joint_response(self, mean: Tensor, covariance: Tensor) -> Moments:
        """The same for a mean (rows, outputs) and a covariance (rows, rows, outputs)."""
        return self.rescaled(mean, covariance)

    def residual_variance(self, response: Tensor, noise: Tensor) -> Tensor:
        """E var(y | f), given the response's mean."""
        raise NotImplementedError

    def _given_normal(self, mean: Tensor, variance: Tensor, noise: Tensor | None) -> Distribution:
        """The distribution of each y, for a normal f in the user's units."""
        raise NotImplementedError

    def _given_value(self, f: Tensor, noise: Tensor | None, generator: np.random.Generator) -> Tensor:
        """A draw of each y, for f in the user's units."""
        raise NotImplementedError

    def moments(self, mean: Tensor, variance: Tensor, noise: Tensor | None) -> Moments:
        """Of y under each draw."""
        mean, variance = self.response(mean, variance)
        return mean, variance if noise is None else variance + self.residual_variance(mean, noise)

    def quantile(self, probability: float, mean: Tensor, variance: Tensor, noise: Tensor | None) -> Tensor:
        """Of each row and column, over all draws."""
        return mixture_quantile(self._given_normal(*self.rescaled(mean, variance), noise), probability)

    def predictive(self, mean: Tensor, variance: Tensor, noise: Any = None) -> Distribution:
        """A row's columns are one event, as they share each draw."""
        draws, rows, _ = shape = mean.shape

        def arranged(values: Any) -> Any:
            return None if values is None else values.expand(shape).transpose(0, 1).squeeze((1, 2))

        each = self._given_normal(*map(arranged, (*self.rescaled(mean, variance), noise)))
        each = each if self.n_outputs == 1 else dist.Independent(each, 1)
        if draws == 1:
            return each
        equal = dist.Categorical(logits=mean.new_zeros(draws)).expand((rows,))
        return dist.MixtureSameFamily(equal, each, validate_args=False)

    def sample(self, f: Tensor, noise: Any, generator: np.random.Generator) -> Tensor:
        return self._given_value(self.in_units(f), noise, generator)

    def _like_targets(self, mean: Tensor, variance: Tensor) -> Moments:
        """Moments of f (rows, outputs), in the user's units and in y's shape."""
        mean, variance = self.rescaled(mean, variance)
        return mean.squeeze(-1), variance.squeeze(-1)


def columns_of(y: Tensor) -> Tensor:
    return y.reshape(len(y), -1)


def deviation(variance: Tensor) -> Tensor:
    return variance.clamp_min(torch.finfo(variance.dtype).tiny).sqrt()
