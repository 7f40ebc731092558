"""Outliers: y = f + scale × Student-t."""

import math
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

import bayeskern as bk
from bayeskern_likelihoods.common import TINY
from bayeskern_likelihoods.distributions import NormalPlusT

LEAST, START, MOST = 2.1, 4.0, 100.0  # degrees of freedom
LEAST_NOISE = 1e-12  # a share of f's variance, since a new row may be given no noise at all


class StudentT(bk.likelihoods.Additive):
    """Noise with heavy tails. Its degrees of freedom are learned, and stay above 2 so that a variance exists.

    Parameters
    ----------
    noise_variance : float, array, Parameter or None
        The start of the squared scale; by default a tenth of y's variance without its outliers.

    Attributes
    ----------
    degrees_of_freedom : tensor
        One for each target column.

    Examples
    --------
    >>> model = bk.GPRegressor(likelihood="student_t", max_steps=5).fit([[0], [1], [2]], [0.0, 0.1, 9.0])
    >>> model.degrees_of_freedom_ > 2
    True
    """

    aliases: ClassVar = ("t", "student")
    is_log_concave = True  # true of the bound in `expected_log_prob`, though not of the density
    reach = 3.0

    def initialize(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        self.raw_freedom = nn.Parameter(y.new_zeros(y.shape[1]).squeeze(0))
        return super().initialize(y, **known)

    @property
    def degrees_of_freedom(self) -> Tensor:
        start = math.log((START - LEAST) / (MOST - START))
        return LEAST + (MOST - LEAST) * torch.sigmoid(start + self.raw_freedom)

    def distribution(self, f: Tensor, noise_variance: Any = None) -> Distribution:
        scale = self.noise(noise_variance).sqrt()
        return dist.StudentT(self.degrees_of_freedom, f, scale, validate_args=False)

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        """A lower bound, by Jensen's inequality. Unlike the expectation it curves down, even at an outlier.

        So a natural-gradient step is one of reweighted least squares, and cannot overshoot.
        """
        noise, nu = self.noise(**known), self.degrees_of_freedom
        penalty = (((y - mean).square() + variance) / (nu * noise)).log1p()
        constant = ((nu + 1) / 2).lgamma() - (nu / 2).lgamma() - (math.pi * nu * noise).log() / 2
        return constant - (nu + 1) / 2 * penalty

    def marginal(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        noise = self.noise(**known).maximum(LEAST_NOISE * variance)
        return NormalPlusT(mean, variance, noise.clamp_min(TINY).sqrt(), self.degrees_of_freedom)

    def sample(self, f: Tensor, generator: np.random.Generator, **known: Tensor) -> Tensor:
        standard = generator.standard_t(self.degrees_of_freedom.numpy(force=True), f.shape)
        return f + self.noise(**known).sqrt() * torch.from_numpy(standard).to(f.device)

    def attributes(self) -> dict[str, Tensor]:
        own = {"noise_scale": self.noise().sqrt(), "degrees_of_freedom": self.degrees_of_freedom}
        return super().attributes() | own
