"""Ong, Smola & Williamson (2005)."""

from numbers import Real
from typing import Any

from torch import Tensor

import bayeskern as bk
from bayeskern.geometry import per_column, radius


class Harmonic(bk.Hyperkernel):
    """(1 − λ) Σᵣ (λ k(x, x2) k(z, z2))ʳ, for k = exp(−Σ γδ²). Its slices mix Gaussians of many widths.

    Args:
        lam: λ, between 0 and 1. The larger it is, the more the narrow Gaussians count.
        gamma: one value, or one for each column. Left out, a fit sets one for each column.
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
    """The product of one harmonic series for each column, so that each column can have its own width."""

    def forward(self, x: Tensor, x2: Tensor, z: Tensor, z2: Tensor) -> Tensor:
        left, right = self._exponents(x, x2).exp(), self._exponents(z, z2).exp()
        # Each factor is in [1 − λ, 1], so the product underflows only where its true value does.
        return self._series(left[:, None], right).prod(2)
