"""Kondor & Jebara (2006)."""

from typing import Any

import torch
from torch import Tensor

import bayeskern as bk
from bayeskern.geometry import per_column, radius


class Gaussian(bk.Hyperkernel):
    """exp(−(|x − x2|² + |z − z2|²)/4σ² − |x̄ − z̄|²/2(σ² + σₕ²)), where bars are the pairs' midpoints.

    A slice is a Gaussian kernel that fades away from z̄, so the learned kernel's size varies over the inputs.

    Args:
        sigma: σ, the width of that kernel.
        sigma_h: σₕ. The larger it is, the more slowly a slice fades.

    Each is one value, or one for each column. Left out, a fit sets one for each column.
    """

    def __init__(self, sigma: Any = None, sigma_h: Any = None) -> None:
        super().__init__()
        self.sigma: Any = bk.Parameter.of(sigma, "sigma")
        self.sigma_h: Any = bk.Parameter.of(sigma_h, "sigma_h", constraint="nonnegative")

    def forward(self, x: Tensor, x2: Tensor, z: Tensor, z2: Tensor) -> Tensor:
        sigma, sigma_h = per_column(self.sigma, "sigma", x), per_column(self.sigma_h, "sigma_h", x)
        left, right = (((u - u2) / (2 * sigma)).square().sum(1) for u, u2 in ((x, x2), (z, z2)))
        shifts = ((x + x2)[:, None] - (z + z2)) / (2 * torch.hypot(sigma, sigma_h))
        return (-left[:, None] - right - shifts.square().sum(2) / 2).exp()

    def initialize(self, x: Tensor) -> None:
        self.parameter("sigma").start_at(radius(x) / 2)
        self.parameter("sigma_h").start_at(radius(x))
