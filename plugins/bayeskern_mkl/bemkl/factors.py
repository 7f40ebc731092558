"""The two kinds of factor in the mean-field posterior."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor


class Gaussian(NamedTuple):
    mean: Tensor
    covariance: Tensor
    entropy: Tensor  # of one vector, or of each in a batch; less the log 2π that the ELBO's priors cancel

    @classmethod
    def natural(cls, precision: Tensor, shift: Tensor) -> Self:
        """From S⁻¹ and S⁻¹m, which has a row for each vector that shares S."""
        factor = torch.linalg.cholesky(precision)
        covariance = torch.cholesky_inverse(factor)
        entropy = (0.5 - factor.diagonal(0, -2, -1).log()).sum(-1)
        return cls(shift @ covariance, covariance, entropy)

    @property
    def squares(self) -> Tensor:
        """⟨each entry²⟩."""
        return self.mean.square() + self.covariance.diagonal(0, -2, -1).unsqueeze(-2)


class Gamma(NamedTuple):
    """The prior on the precision τ of some terms r ~ N(0, 1/τ)."""

    shape: float = 1.0
    rate: float = 1.0

    def fit(self, squares: Tensor, count: float = 1.0) -> tuple[Tensor, Tensor]:
        """Given Σ⟨r²⟩ over `count` terms: ⟨τ⟩, and the ELBO's part for τ and those terms at the best q(τ)."""
        shape, rate = self.shape + count / 2, self.rate + squares / 2
        constant = math.lgamma(shape) - math.lgamma(self.shape) + self.shape * math.log(self.rate)
        return shape / rate, (constant - shape * rate.log()).sum()


class Known(NamedTuple):
    """A precision that is not learned."""

    value: float

    def fit(self, squares: Tensor, count: float = 1.0) -> tuple[Tensor, Tensor]:
        part = (count * math.log(self.value) - self.value * squares).sum() / 2
        return torch.full_like(squares, self.value), part
