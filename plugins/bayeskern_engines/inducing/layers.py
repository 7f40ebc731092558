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
OFFSET_UNIT = 0.3  # a typical move of an inducing point, in its column's deviations


class Anchor:
    """A layer's inducing points Z, k(Z, Z), and L with LLᵀ = k(Z, Z)."""

    def __init__(self, kernel: Kernel, points: Tensor, inputs: Tensor | None = None) -> None:
        """With `inputs`, the same evaluation of the kernel gives their `Kfu`."""
        self.points = points
        if inputs is None:
            self.Kuu = kernel.forward(points, points)
        else:
            both = kernel.forward(torch.cat([points, inputs]), points)
            self.Kuu, self.Kfu = both.split([len(points), len(inputs)])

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

    def project(self, anchor: Anchor, inputs: Tensor, Kfu: Tensor) -> Moments:
        """A = k(x, Z) L⁻ᵀ and r = k(x, x) − |A|², so that f(x) given v is N(Av, r)."""
        projection = solve_lower(anchor.factor.to(Kfu.dtype), Kfu.mT).mT
        residual = self.kernel.diag(inputs).to(Kfu.dtype) - torch.linalg.vecdot(projection, projection)
        return projection, residual.relu()[:, None]

    def moments(self, anchor: Anchor, inputs: Tensor, v: Any, dtype: torch.dtype) -> Moments:
        """The moments of f at the `anchor`'s `inputs`, from whitened values `v` or their distribution."""
        projection, variance = self.project(anchor, inputs, anchor.Kfu.to(dtype))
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
        self.register_buffer("unit", OFFSET_UNIT * varies(inputs) * spread(inputs))

    def forward(self, points: Tensor) -> Tensor:
        return points.addcmul(self.unit, self.raw)
