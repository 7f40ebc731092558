"""A periodic function that averages zero over each period."""

import math

import torch
from torch import Tensor

import bayeskern as bk

SMALL = 1e-2  # below it, a series keeps the digits that the logarithm of a Bessel function would lose


class Seasonal(bk.kernels.Periodic):
    """`Periodic` without its constant part: (k − c)/(1 − c), where c = Π exp(−1/ℓ²) I₀(1/ℓ²) is k's mean.

    A product such as `Seasonal() * RBF()` is then only a season, and leaves the trend to another term. As ℓ
    grows, the kernel becomes a cosine (Lloyd et al. 2014).

    Parameters
    ----------
    period, lengthscale : float, array-like or Parameter, optional
        As in `Periodic`. A period that is left out is found, and one on dates may be a duration.

    Attributes
    ----------
    period, lengthscale : Tensor

    Examples
    --------
    >>> bk.kernels.Seasonal(4.0, 100.0).gram([[0.0]], [[2.0], [4.0]]).round(3)
    array([[-1.,  1.]])
    """

    gives_way = True

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        period = bk.geometry.per_column(self.period, "period", x)
        a = bk.geometry.per_column(self.lengthscale, "lengthscale", x).expand(x.shape[-1]) ** -2
        sines = (math.pi * (x[..., :, None, :] - z[..., None, :, :]) / period).sin()
        log_mean = torch.where(a < SMALL, -a + a**2 / 4 - a**4 / 64, torch.special.i0e(a).log()).sum()
        return 1 - (sines.square() @ (-2 * a)).expm1() / log_mean.expm1()

    def frequency_scales(self, quantiles: Tensor) -> None:  # type: ignore[override]
        return None

    def search_coordinates(self, x: Tensor) -> list[Tensor]:
        return super().search_coordinates(x)  # a new `forward` would otherwise forget them
