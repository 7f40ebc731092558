"""Priors on the values that the user left out, around the starting values that the table gave them.

A lengthscale starts at its column's deviation times the root of the number of columns, so its prior scales
with that number. The entries of one parameter are pooled around a common centre. Where rows are few, all
these values have a posterior; elsewhere they are point estimates, and only the pooling still applies.
"""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from bayeskern.engines.hierarchy import Hierarchy
from bayeskern.parameters import Parameter

# Deviations of logarithms, or of a signed value in its typical changes.
LONE_SPREAD, POOLING_SPREAD = 2.5, 1.5
NARROW = -4.0  # the logarithm of the mean's posterior deviation, when a warm start turns sparse


def left_out(model: Any) -> list[Any]:
    """The learned parameters for which the user gave neither a value nor a prior."""
    has_own_hierarchy = model.weight_posterior and model.weight_posterior.hierarchy
    wholes = [*([] if has_own_hierarchy else [model.kernel]), model.likelihood, model.mean]
    parts = dict.fromkeys(part for whole in wholes for part in whole.modules())
    return list(filter(is_left_out, parts))


def pooled(model: nn.Module) -> list[Any]:
    """The left-out parameters that have several positive entries, in any layer."""
    parameters: Any = filter(is_left_out, model.modules())
    return [p for p in parameters if p.start.numel() > 1 and p.constraint != "real"]


def log_pooling_prior(parameters: list[Any]) -> Tensor:
    """The pooling of point estimates. Its spread is fixed, since the most probable one would be zero."""
    deviations = torch.cat([(parameter.raw - parameter.raw.mean()).flatten() for parameter in parameters])
    return -deviations.square().sum() / (2 * POOLING_SPREAD**2)


class WeakPriors(Hierarchy):
    """The hierarchy over the left-out values of the kernel, the likelihood and the mean."""

    site = "left_out_values"
    spread_prior = 0.5, 1.5  # wide enough for columns that are all alike, and for one that matters in 1,000
    members = staticmethod(left_out)
    evens_out_draws = True
    is_alone: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.register_buffer("is_alone", (self.groups.bincount() == 1)[self.groups])

    def prior(self) -> Any:
        """A scalar gets a fixed prior, since one value cannot tell its group's centre and spread."""
        pooled = super().prior()
        centres = pooled.loc.masked_fill(self.is_alone, 0.0)
        return dist.Normal(centres, pooled.scale.masked_fill(self.is_alone, LONE_SPREAD))

    @torch.no_grad()
    def narrow_mean(self, model: Any) -> None:
        """Narrow the mean's posterior. An exact GP adapts to each draw, but a sparse one sees noise."""
        count = sum(parameter.start.numel() for parameter in filter(is_left_out, model.mean.modules()))
        self.log_scale[len(self.log_scale) - count :].clamp_(max=NARROW)


def is_left_out(part: nn.Module) -> bool:
    return isinstance(part, Parameter) and part.is_guessed and not part.is_fixed and part.prior is None
