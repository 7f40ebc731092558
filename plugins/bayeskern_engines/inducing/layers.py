"""The parts of a deep GP's layer on inducing points."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.geometry import spread, varies
from bayeskern.kernels import Kernel
from bayeskern.linalg import ridged_cholesky, solve_lower
from bayeskern_engines.inducing.shared_root import SharedRoot, SharedRootNormal

Moments = tuple[Tensor, Tensor]


class Anchor:
    """A layer's inducing points Z, k(Z, Z), and L with LLᵀ = k(Z, Z)."""

    def __init__(self, kernel: Kernel, points: Tensor) -> None:
        self.points, self.Kuu = points, kernel.forward(points, points)

    @cached_property
    def factor(self) -> Tensor:
        return ridged_cholesky(self.Kuu)


class HiddenLayer(nn.Module):
    """f(Z) = Lv, with v standard normal under the prior and `q()` under the posterior."""

    linear: Tensor
    saved_as = "InducingLayer"

    def __init__(self, kernel: Kernel, linear: Tensor, q: SharedRoot) -> None:
        super().__init__()
        self.kernel, self.q = kernel, q
        self.register_buffer("linear", linear)

    def project(self, anchor: Anchor, inputs: Tensor, dtype: torch.dtype = torch.float64) -> Moments:
        """A = k(x, Z) L⁻ᵀ and r = k(x, x) − |A|², so that f(x) given v is N(Av, r)."""
        Kfu = self.kernel.forward(inputs, anchor.points).to(dtype)
        projection = solve_lower(anchor.factor.to(dtype), Kfu.mT).mT
        residual = self.kernel.diag(inputs).to(dtype) - torch.linalg.vecdot(projection, projection)
        return projection, residual.clamp_min(0)[:, None]

    def moments(self, anchor: Anchor, inputs: Tensor, v: Any, dtype: torch.dtype) -> Moments:
        """Of f, given whitened values or their distribution."""
        projection, variance = self.project(anchor, inputs, dtype)
        if isinstance(v, SharedRootNormal):
            v, variance = v.loc, variance + v.variance_along(projection)
        return (projection @ v.mT.to(dtype)).double(), variance.double()


class Offsets(nn.Module):
    """Moves inducing points, in steps that suit the spread of the rows around them."""

    unit: Tensor
    saved_as = "InducingOffsets"

    def __init__(self, count: int, inputs: Tensor) -> None:
        super().__init__()
        self.raw = nn.Parameter(inputs.new_zeros(count, inputs.shape[1]))
        self.register_buffer("unit", 0.3 * varies(inputs) * spread(inputs))

    def forward(self, points: Tensor) -> Tensor:
        return points.addcmul(self.unit, self.raw)
