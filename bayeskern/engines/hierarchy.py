"""A hierarchical prior on a model's parameters, and the mean-field posterior over them.

Each `Parameter` is a group. The entries of its `raw` are Normal(centre, spread), with a centre and a spread
that are learned for the group. So the data decide how far columns may differ, or whether to mix them at all.
"""

import math
from collections.abc import Callable
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from bayeskern.binding import bind
from bayeskern.kernels.sampler import Sampler
from bayeskern.parameters import Parameter

Bindings = list[tuple[Parameter, Parameter]]
FIRST_DEVIATION = 0.1  # of the posterior of each raw value
CENTRE_DEVIATION = 2.0  # of the prior of a group's centre


class Hierarchy(nn.Module):
    """The prior and guide of all that a kernel learns. The posterior's means are the parameters' `raw`.

    Its methods take a model, or the task of one. `Bindings` say what takes the place of each parameter.
    """

    site = "kernel_parameters"
    spread_prior = 0.25, 0.5  # of a log-normal whose mode is 1
    evens_out_draws = False  # whether each value's few draws are rescaled to have exactly its deviation
    groups: Tensor
    is_shifted: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        members = self.members(model)
        sizes = torch.tensor([parameter.start.numel() for parameter in members])
        self.register_buffer("groups", torch.repeat_interleave(sizes))
        # Only a positive parameter's centre is learned; a signed one has no reason to lean one way.
        self.register_buffer("is_shifted", torch.tensor([p.constraint != "real" for p in members]))
        self.centres = Parameter.of(
            Parameter([0.0] * len(members), prior=dist.Normal(0.0, CENTRE_DEVIATION)),
            "centres",
            constraint="real",
        )
        self.spreads = Parameter([1.0] * len(members), prior=dist.LogNormal(*self.spread_prior))
        self.log_scale = nn.Parameter(torch.full(self.groups.shape, math.log(FIRST_DEVIATION)).double())

    @staticmethod
    def members(model: Any) -> list[Any]:
        """The learned parameters, but for those with a prior of their own, which stay point estimates."""
        learned = (
            part for part in model.kernel.modules() if isinstance(part, Parameter) and not part.is_fixed
        )
        return [part for part in learned if part.prior is None or part.prior.is_assumed]

    def prior(self) -> Any:
        centres, spreads = self.centres.value * self.is_shifted, self.spreads.value
        return dist.Normal(centres[self.groups], spreads[self.groups])

    def model(self, model: Any, sample: Callable[[str, Any], Tensor]) -> Bindings:
        return self._bindings(model, sample(self.site, self.prior().to_event(1)))

    def guide(self, model: Any) -> dict[str, Tensor]:
        q = dist.Normal(self._means(model), self.log_scale.exp())
        return {self.site: pyro.sample(self.site, q.to_event(1))}

    def centre_on(self, samples: dict[str, Tensor], model: Any) -> None:
        torch.nn.utils.vector_to_parameters(samples[self.site].mean(0), [p.raw for p in self.members(model)])

    def draws(self, model: Any, count: int) -> list[Bindings]:
        """An even `count` of draws, in opposite pairs and from a fixed seed."""
        half = self._noise(count // 2).to(self.log_scale)
        values = self._means(model) + self.log_scale.exp() * torch.cat([half, -half])
        return [self._bindings(model, raw) for raw in values]

    def _noise(self, count: int) -> Tensor:
        noise = Sampler("iid", 0).normal(len(self.groups), count).mT
        return noise / noise.square().mean(0).sqrt() if self.evens_out_draws else noise

    def _means(self, model: Any) -> Tensor:
        return torch.cat([p.raw.flatten() for p in self.members(model)])

    def _bindings(self, model: Any, raw: Tensor) -> Bindings:
        members = self.members(model)
        parts = raw.split([parameter.start.numel() for parameter in members])
        return [
            (p, Parameter._bound_to(bind(p, [(p.raw, part.view_as(p.start))]).value))
            for p, part in zip(members, parts, strict=True)
        ]
