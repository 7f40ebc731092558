"""Ong, Smola & Williamson (2005)."""

from numbers import Real
from typing import Any

from torch import Tensor

import bayeskern as bk
from bayeskern.geometry import per_column, radius


class Harmonic(bk.Hyperkernel):
    """(1 − λ) Σᵣ (λ k(x, x2) k(z, z2))ʳ, for k = exp(−Σ γδ²). Its slices mix Gaussians of many widths.

    Parameters
    ----------
    lam : float, default=0.6
        The ratio λ, between 0 and 1. The larger it is, the more the narrow Gaussians count.
    gamma : float or array, default=None
        The inverse squared width γ. It is one value, or one for each column. If it is left out, a fit sets
        one for each column.

    Examples
    --------
    >>> import torch
    >>> import bayeskern as bk
    >>> hyperkernel = bk.hyperkernels.Harmonic(gamma=1.0)
    >>> x = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
    >>> matrix = hyperkernel.forward(x, x, x, x.flip(0))  # between two pairs and two other pairs
    >>> round(matrix[0, 0].item(), 2)
    0.44
    >>> model = bk.MKLRegressor(strategy=bk.strategies.HyperkernelLearning(hyperkernel))
    """

    def __init__(self, lam: float = 0.6, gamma: Any = None) -> None:
        super().__init__()
        if not (isinstance(lam, Real) and 0 < float(lam) < 1):
            raise ValueError(f"lam must be one number between 0 and 1, both excluded; got {lam!r}.")
        self.lam: float = float(lam)
        self.gamma: Any = bk.Parameter.of(gamma, "gamma", constraint="nonnegative")

    def forward(self, x: Tensor, x2: Tensor, z: Tensor, z2: Tensor) -> Tensor:
        left, right = self._exponents(x, x2).sum(1).exp(), self._exponents(z, z2).sum(1).exp()
        return self._series(left[:, None], right)

    def initialize(self, x: Tensor) -> None:
        # Near δ = 0 the narrowest slice is exp(−Σ γδ² λ/(1 − λ)). That one gets the usual width.
        self.parameter("gamma").start_at((1 - self.lam) / self.lam / radius(x) ** 2)

    def _exponents(self, x: Tensor, x2: Tensor) -> Tensor:
        return -per_column(self.gamma, "gamma", x) * (x - x2).square()

    def _series(self, a: Tensor, b: Tensor) -> Tensor:
        return (1 - self.lam) / (1 - a * (self.lam * b))


class HarmonicARD(Harmonic):
    """The product of one harmonic series for each column, so that each column can have its own width.

    Parameters
    ----------
    lam : float, default=0.6
        The ratio λ, between 0 and 1. The larger it is, the more the narrow Gaussians count.
    gamma : float or array, default=None
        The inverse squared width γ. It is one value, or one for each column. If it is left out, a fit sets
        one for each column.

    Examples
    --------
    >>> import torch
    >>> import bayeskern as bk
    >>> hyperkernel = bk.hyperkernels.HarmonicARD(gamma=[1.0, 0.1])
    >>> x = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
    >>> matrix = hyperkernel.forward(x, x, x, x.flip(0))  # between two pairs and two other pairs
    >>> round(matrix[0, 0].item(), 2)
    0.45
    >>> model = bk.MKLRegressor(strategy=bk.strategies.HyperkernelLearning(hyperkernel))
    """

    def forward(self, x: Tensor, x2: Tensor, z: Tensor, z2: Tensor) -> Tensor:
        left, right = self._exponents(x, x2).exp(), self._exponents(z, z2).exp()
        # Each factor is in [1 − λ, 1], so the product underflows only where its true value does.
        return self._series(left[:, None], right).prod(2)
