"""Normal noise whose variance is a second function of the inputs."""

import math
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

import bayeskern as bk
from bayeskern_likelihoods.common import NOISE_SHARE, TINY, start_each_column, tempered_exp
from bayeskern_likelihoods.distributions import NormalPlusVaryingNoise

# Where y is exactly constant, as solar power is at night, the noise would fall without end. So a value that
# this share of the rows have counts as uncertain by a share of the column's variance.
TIED_ROWS, TIED_VARIANCE = 0.1, 0.01


class Heteroscedastic(bk.Likelihood):
    """y ~ N(f, noise_variance × exp(noise_variation × g)), where g is a second function with f's kernel.

    Parameters
    ----------
    noise_variance : float, array or Parameter, optional
        The variance where g is zero, for all the target columns or for each.
    noise_variation : float, array or Parameter, optional
        The factor on g, which is measured as f is in y's deviations. Near zero, the noise is constant.

    Attributes
    ----------
    noise_variance, noise_variation : tensor
    commonest, blur : tensor
        Each column's commonest value, and a variance that is added to it if many rows share it.

    Examples
    --------
    >>> model = bk.GPRegressor(likelihood="heteroscedastic", max_steps=5)
    >>> mean, deviation = model.fit([[0], [1], [2]], [0.0, 0.1, 9.0]).predict([[1]], return_std=True)
    """

    n_latent = 2
    commonest: Tensor
    blur: Tensor

    def __init__(self, noise_variance: Any = None, noise_variation: Any = None) -> None:
        super().__init__()
        self.noise_variance: Any = bk.Parameter.of(noise_variance, "noise_variance")
        self.noise_variation: Any = bk.Parameter.of(noise_variation, "noise_variation")
        for name in ("commonest", "blur"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    def distribution(self, f: Tensor) -> Distribution:
        return dist.Normal(f[..., 0], (self._log_noise(f[..., 1]) / 2).exp(), validate_args=False)

    def check(self, y: Tensor, **known: Tensor) -> None:
        """Any number will do."""

    def initialize(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        deviations = y.std(0, correction=0).where(bk.geometry.varies(y), y[0].abs().where(y[0] != 0, 1.0))
        self.commonest = y.mode(0).values
        is_tied = (y == self.commonest).sum(0) > max(TIED_ROWS * len(y), 1)
        self.blur = is_tied * TIED_VARIANCE * deviations.square()
        ones = torch.ones_like(deviations)
        start_each_column(self, "noise_variance", NOISE_SHARE * deviations.square())
        start_each_column(self, "noise_variation", ones)
        return torch.stack([y.mean(0), 0 * ones], 1), torch.stack([deviations, ones], 1)

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        log_noise, its_variance = self._log_noise_moments(mean, variance)
        blur = self.blur * (y == self.commonest)
        squared = ((y - mean[..., 0]).square() + variance[..., 0] + blur).clamp_min(TINY)
        return (
            -(math.log(math.tau) + log_noise + tempered_exp(squared.log() - log_noise + its_variance / 2)) / 2
        )

    def marginal(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        return NormalPlusVaryingNoise(
            mean[..., 0], variance[..., 0], *self._log_noise_moments(mean, variance)
        )

    def response(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        return dist.Normal(mean[..., 0], variance[..., 0].clamp_min(TINY).sqrt(), validate_args=False)

    def joint_response(self, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
        return mean[..., ::2], covariance[..., ::2, :, :]

    def _log_noise(self, g: Tensor) -> Tensor:
        return self.noise_variance.log() + self.noise_variation * g

    def _log_noise_moments(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return self._log_noise(mean[..., 1]), self.noise_variation.square() * variance[..., 1]
