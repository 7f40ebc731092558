"""A kernel's values as log lengths and a cosine, which stay finite at any depth of composition."""

from typing import NamedTuple

import torch
from torch import Tensor

from bayeskern.linalg.geometry import NEGLIGIBLE, cosine

LOG_ZERO = -1e300  # finite, so that gradients through it are zero and not NaN
LOG_LIMIT = 1e280  # real logarithms are clamped to ± this, which keeps them apart from LOG_ZERO


class Polar(NamedTuple):
    """log a, log b and c = t/√(ab), for a = k(x, x), b = k(z, z) and t = k(x, z)."""

    log_a: Tensor
    log_b: Tensor
    c: Tensor

    @classmethod
    def of(cls, a: Tensor, b: Tensor, t: Tensor) -> "Polar":
        return cls(log(a), log(b), cosine(a, b, t))

    def products(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.log_a.exp(), self.log_b.exp(), self.c * ((self.log_a + self.log_b) / 2).exp()


def log(square: Tensor) -> Tensor:
    return torch.where(square > NEGLIGIBLE, square.clamp_min(NEGLIGIBLE).log(), LOG_ZERO)


def is_zero(log_square: Tensor) -> Tensor:
    return log_square < LOG_ZERO / 2
