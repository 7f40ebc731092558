"""Correlated normal posteriors over a layer's outputs, at the cost of one."""

import math
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor, nn
from torch.distributions import register_kl

from bayeskern.engines import StandardNormal
from bayeskern.linalg import solve_lower


class SharedRootNormal(TorchDistribution):
    """Row c is N(loc[c], R diag(scale[c])² Rᵀ), with one unit lower triangular R for all rows."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.real, 2)
    has_rsample = True

    def __init__(self, loc: Tensor, log_scale: Tensor, root: Tensor) -> None:
        self.loc, self.log_scale, self.scale, self.root = loc, log_scale, log_scale.exp(), root
        super().__init__(event_shape=loc.shape)

    def at(self, noise: Tensor) -> Tensor:
        return self.loc + (self.scale * noise) @ self.root.mT

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.at(self.loc.new_empty(self._extended_shape(sample_shape)).normal_())

    def log_prob(self, value: Tensor) -> Tensor:
        noise = solve_lower(self.root, (value - self.loc).mT).mT / self.scale
        return -(noise.square() / 2 + self.log_scale + math.log(2 * math.pi) / 2).sum((-2, -1))

    def variance_along(self, projection: Tensor) -> Tensor:
        """Of a·v, for each row a of `projection` and each row v of a draw."""
        return (projection @ self.root.to(projection)).square() @ self.scale.square().mT.to(projection)


class SharedRoot(nn.Module):
    """The parameters of a `SharedRootNormal`."""

    saved_as = "SharedRoot"

    def __init__(self, loc: Tensor, scale: float) -> None:
        super().__init__()
        self.loc = nn.Parameter(loc)
        self.log_scale = nn.Parameter(torch.full_like(loc, math.log(scale)))
        self.coupling = nn.Parameter(loc.new_zeros(loc.shape[1], loc.shape[1]))

    def forward(self) -> SharedRootNormal:
        below = self.coupling.tril(-1) / math.sqrt(len(self.coupling))
        return SharedRootNormal(self.loc, self.log_scale, below + torch.diag(torch.ones_like(below[0])))


@register_kl(SharedRootNormal, StandardNormal)
def _divergence_from_standard(q: Any, p: Any) -> Tensor:
    return ((q.scale.square() * q.root.square().sum(0) + q.loc.square() - 1) / 2 - q.log_scale).sum()
