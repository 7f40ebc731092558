"""Kondor & Jebara (2006)."""

from typing import Any

import torch
from torch import Tensor

import bayeskern as bk
from bayeskern.geometry import per_column, radius


class Gaussian(bk.Hyperkernel):
    """exp(−(|x − x2|² + |z − z2|²)/4σ² − |x̄ − z̄|²/2(σ² + σₕ²)), where bars are the pairs' midpoints.

    A slice is a Gaussian kernel that fades away from z̄, so the learned kernel's size varies over the inputs.

    Parameters
    ----------
    sigma : float or array, default=None
        The width σ of that kernel. It is one value, or one for each column. If it is left out, a fit sets
        one for each column.
    sigma_h : float or array, default=None
        The larger σₕ is, the more slowly a slice fades. It is one value, or one for each column. If it is
        left out, a fit sets one for each column.

    Examples
    --------
    >>> import torch
    >>> import bayeskern as bk
    >>> hyperkernel = bk.hyperkernels.Gaussian(sigma=1.0, sigma_h=2.0)
    >>> x = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
    >>> matrix = hyperkernel.forward(x, x, x, x.flip(0))  # between two pairs and two other pairs
    >>> round(matrix[0, 0].item(), 2)
    0.58
    >>> model = bk.MKLRegressor(strategy=bk.strategies.HyperkernelLearning(hyperkernel))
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
