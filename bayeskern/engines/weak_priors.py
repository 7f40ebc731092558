"""Priors on the values that the user left out, around the starting values that the table gave them.

A lengthscale starts at its column's deviation times the root of the number of columns, so its prior scales
with that number. The entries of one parameter are pooled around a common centre. Where rows are few, all
these values have a posterior; elsewhere they are point estimates, and only two of the priors have a say.
"""

from typing import Any, NamedTuple

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from bayeskern.engines.hierarchy import Hierarchy
from bayeskern.likelihoods import Additive
from bayeskern.parameters import Parameter

# Deviations of logarithms, or of a signed value in its typical changes.
LONE_SPREAD, POOLING_SPREAD = 2.5, 1.5


def left_out(model: Any) -> list[Any]:
    """The learned parameters for which the user gave neither a value nor a prior."""
    has_own_hierarchy = model.weight_posterior and model.weight_posterior.hierarchy
    wholes = [*([] if has_own_hierarchy else [model.kernel]), model.likelihood, model.mean]
    parts = dict.fromkeys(part for whole in wholes for part in whole.modules())
    return list(filter(_is_left_out, parts))


class PointPriors(NamedTuple):
    """For point estimates: the parameters that are `pooled`, in any layer, and the likelihood's `noises`.

    The pooling's spread is fixed, since the most probable one would be zero. The noise keeps its prior
    because on a grid of any size, the likelihood may be flat all the way down to none.
    """

    pooled: list[Any]
    noises: list[Any]

    @classmethod
    def of(cls, model: Any) -> "PointPriors":
        positive = [part for part in model.modules() if _is_left_out(part) and part.constraint != "real"]
        noises = model.likelihood._noises if isinstance(model.likelihood, Additive) else []
        return cls([p for p in positive if p.start.numel() > 1], [p for p in positive if p in noises])

    def log_density(self) -> Tensor:
        """Up to a constant."""
        scores = [(p.raw - p.raw.mean()).flatten() / POOLING_SPREAD for p in self.pooled]
        scores += [p.raw.flatten() / LONE_SPREAD for p in self.noises]
        return -torch.cat(scores).square().sum() / 2


class WeakPriors(Hierarchy):
    """The hierarchy over the left-out values of the kernel, the likelihood and the mean."""

    site = "left_out_values"
    spread_prior = 0.5, 1.5  # wide enough for columns that are all alike, and for one that matters in 1,000
    members = staticmethod(left_out)
    is_alone: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.register_buffer("is_alone", (self.groups.bincount() == 1)[self.groups])

    def prior(self) -> Any:
        """One value alone could not tell its group's centre and spread."""
        pooled = super().prior()
        centres = pooled.loc.masked_fill(self.is_alone, 0.0)
        return dist.Normal(centres, pooled.scale.masked_fill(self.is_alone, LONE_SPREAD))

    def _noise(self, count: int) -> Tensor:
        """So few draws would otherwise give each value a deviation that is off by a quarter."""
        noise = super()._noise(count)
        return noise / noise.square().mean(0).sqrt()


def _is_left_out(part: nn.Module) -> bool:
    return isinstance(part, Parameter) and part.is_guessed and not part.is_fixed and part.prior is None
