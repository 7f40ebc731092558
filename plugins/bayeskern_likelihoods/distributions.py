"""The distributions of y that a normal f leads to.

Each integral is a loop over nodes, so memory is that of the result. The nodes of an entry depend on it alone.
"""

import math
from collections.abc import Iterator
from functools import cache, reduce
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.distributions.utils import broadcast_all
from torch.special import gammaincc, ndtr

from bayeskern_likelihoods.common import TINY

TAIL = 16.0  # nats by which a density has fallen where its nodes end
STIRLING_SHAPE = 1e3  # from which Stirling's series replaces a direct form that would cancel


class ScaleMixture(TorchDistribution):
    """A normal around `loc`, whose variance is random."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real
    loc: Tensor

    @property
    def mean(self) -> Tensor:
        return self.loc


class NormalPlusT(ScaleMixture):
    """N(loc, normal_variance) + scale × Student-t(df). Given λ ~ Gamma(df/2, df/2), it is normal."""

    DENSITY_NODES, CDF_NODES = 96, 40

    def __init__(self, loc: Tensor, normal_variance: Tensor, scale: Tensor, df: Tensor) -> None:
        self.loc, self.normal_variance, self.scale = broadcast_all(loc, normal_variance, scale)
        self.df = df
        super().__init__(self.loc.shape)

    @property
    def variance(self) -> Tensor:
        return self._variance_given(1 - 2 / self.df)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        half = (self.df / 2).expand(self.batch_shape)
        precision = torch.distributions.Gamma(half, half).sample(sample_shape)
        return self.loc + self._variance_given(precision).sqrt() * torch.randn_like(precision)

    def log_prob(self, value: Tensor) -> Tensor:
        square = (value - self.loc).square()
        # An outlier is explained by a tiny λ, so the nodes must reach that far.
        reach = (square / (self.df * self.scale.square())).log1p()
        total = square.new_full((), -math.inf)
        for u, log_weight in _log_gamma_nodes(self.df / 2, self.DENSITY_NODES, reach):
            variance = self._variance_given(u.exp())
            total = total.logaddexp(log_weight - (square / variance + variance.log()) / 2)
        return total - math.log(2 * math.pi) / 2

    def cdf(self, value: Tensor) -> Tensor:
        residual, nodes = value - self.loc, _log_gamma_nodes(self.df / 2, self.CDF_NODES)
        return _total(w.exp() * ndtr(residual * self._variance_given(u.exp()).rsqrt()) for u, w in nodes)

    def _variance_given(self, precision: Tensor) -> Tensor:
        return self.normal_variance + self.scale.square() / precision


class NormalPlusVaryingNoise(ScaleMixture):
    """N(loc, normal_variance + exp g), with g ~ N(log_noise, log_noise_variance)."""

    DENSITY_NODES, CDF_NODES = 64, 24

    def __init__(
        self, loc: Tensor, normal_variance: Tensor, log_noise: Tensor, log_noise_variance: Tensor
    ) -> None:
        self.loc, self.normal_variance, self.log_noise, self.log_noise_deviation = broadcast_all(
            loc, normal_variance, log_noise, log_noise_variance.clamp_min(TINY).sqrt()
        )
        super().__init__(self.loc.shape)

    @property
    def variance(self) -> Tensor:
        return self._variance_given(self.log_noise_deviation / 2)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        of_noise, of_y = self.loc.new_empty(2, *self._extended_shape(sample_shape)).normal_()
        return self.loc + self._variance_given(of_noise).sqrt() * of_y

    def log_prob(self, value: Tensor) -> Tensor:
        square, total = (value - self.loc).square(), self.loc.new_full((), -math.inf)
        for node, weight in _hermite_nodes(self.DENSITY_NODES):
            variance = self._variance_given(node)
            total = total.logaddexp(math.log(weight) - (square / variance + variance.log()) / 2)
        return total - math.log(2 * math.pi) / 2

    def cdf(self, value: Tensor) -> Tensor:
        residual = value - self.loc
        return _total(
            w * ndtr(residual * self._variance_given(z).rsqrt()) for z, w in _hermite_nodes(self.CDF_NODES)
        )

    def _variance_given(self, z: Tensor | float) -> Tensor:
        return self.normal_variance + (self.log_noise + self.log_noise_deviation * z).exp()


class PoissonLogNormal(TorchDistribution):
    """Poisson(exp f), with f ~ N(loc, log_variance)."""

    DENSITY_NODES, NEWTON_STEPS = 48, 7
    F_NODES, GAMMA_NODES = 12, 56  # of the cdf
    NARROW = 0.25  # the variance of f over that of log G, below which the nodes go over f
    LEAST_VARIANCE = 1e-14

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.nonnegative_integer

    def __init__(self, loc: Tensor, log_variance: Tensor) -> None:
        self.loc, self.log_variance = broadcast_all(loc, log_variance.clamp_min(self.LEAST_VARIANCE))
        super().__init__(self.loc.shape)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.log_variance / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self.mean + self.mean.square() * self.log_variance.expm1()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        normal = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return torch.poisson((self.loc + self.log_variance.sqrt() * normal).exp())

    def log_prob(self, value: Tensor) -> Tensor:
        """Gauss-Hermite nodes around the integrand's own peak, which a large count makes very narrow."""
        if self._validate_args:
            self._validate_sample(value)
        y, m, v = value.to(self.loc), self.loc, self.log_variance
        # At the peak, t = f + log v solves eᵗ + t = z. Newton's steps descend to it without overshooting.
        z = m + v * y + v.log()
        t = z.where(z < 1, z.clamp_min(1).log())
        for _ in range(self.NEWTON_STEPS):
            t = t - (t.exp() + t - z) / (t.exp() + 1)
        peak, shrinkage = t - v.log(), (1 + t.exp()).rsqrt()
        width, total = v.sqrt() * shrinkage, m.new_full((), -math.inf)
        for node, weight in _hermite_nodes(self.DENSITY_NODES):
            f = peak + width * node
            term = math.log(weight) + node**2 / 2 + y * f - f.exp() - (f - m).square() / (2 * v)
            total = total.logaddexp(term)
        return total + shrinkage.log() - (y + 1).lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        """P(y ≤ k) = P(f < log G) for G ~ Gamma(k + 1). The nodes go over the narrower of the two."""
        shape, m, v = broadcast_all(value.to(self.loc).floor() + 1, self.loc, self.log_variance)
        total = torch.zeros_like(m)
        is_narrow = v * shape < self.NARROW
        over_f, over_gamma = (shape > 0) & is_narrow, (shape > 0) & ~is_narrow
        a, loc, scale = shape[over_f], m[over_f], v[over_f].sqrt()
        total[over_f] = _total(
            w * gammaincc(a, (loc + scale * z).exp()) for z, w in _hermite_nodes(self.F_NODES)
        )
        a, loc, scale = shape[over_gamma], m[over_gamma], v[over_gamma].sqrt()
        gap = a.log() - loc
        total[over_gamma] = _total(
            w.exp() * ndtr((u + gap) / scale) for u, w in _log_gamma_nodes(a, self.GAMMA_NODES)
        )
        return total


def _log_gamma_nodes(shape: Tensor, count: int, reach: Any = 0.0) -> Iterator[tuple[Tensor, Tensor]]:
    """The trapezoid rule's nodes and log weights for u = log λ, λ ~ Gamma(shape, shape).

    They go `reach` further down than the density needs.
    """
    width = (2 * TAIL / shape).sqrt()
    low, high = -(TAIL / shape + width) - reach, (TAIL / shape + width).log1p()
    step = (high - low) / (count - 1)
    direct = shape * (shape.log() - 1) - shape.lgamma()
    series = (shape / math.tau).log() / 2 - 1 / (12 * shape)
    constant = direct.where(shape < STIRLING_SHAPE, series) + step.log()
    for position in range(count):
        u = low + position * step
        yield u, constant + shape * (u - u.expm1())


@cache
def _hermite_nodes(count: int) -> list[tuple[float, float]]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return list(zip(nodes.tolist(), (weights / weights.sum()).tolist(), strict=True))


def _total(terms: Iterator[Tensor]) -> Tensor:
    return reduce(torch.add, terms)
