"""A hierarchical prior on all of a kernel's parameters, and the mean-field posterior over them.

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
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.sampler import Sampler
from bayeskern.parameters import Parameter

Bindings = list[tuple[Parameter, Parameter]]
SITE = "kernel_parameters"
FIRST_DEVIATION = 0.1


class Hierarchy(nn.Module):
    """The posterior's means are the parameters' own `raw`. `Bindings` say what takes their place."""

    groups: Tensor
    is_shifted: Tensor

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        learned = _learned(kernel)
        sizes = torch.tensor([parameter.start.numel() for parameter in learned])
        self.register_buffer("groups", torch.repeat_interleave(sizes))
        # A signed parameter has no reason to lean one way.
        self.register_buffer("is_shifted", torch.tensor([p.constraint != "real" for p in learned]))
        self.centres = Parameter.of(
            Parameter([0.0] * len(learned), prior=dist.Normal(0.0, 2.0)), "centres", constraint="real"
        )
        self.spreads = Parameter([1.0] * len(learned), prior=dist.LogNormal(0.25, 0.5))  # its mode is 1
        self.log_scale = nn.Parameter(torch.full(self.groups.shape, math.log(FIRST_DEVIATION)).double())

    def model(self, kernel: Kernel, sample: Callable[[str, Any], Tensor]) -> Bindings:
        centres, spreads = self.centres.value * self.is_shifted, self.spreads.value
        prior = dist.Normal(centres[self.groups], spreads[self.groups])
        return _bindings(kernel, sample(SITE, prior.to_event(1)))

    def guide(self, kernel: Kernel) -> dict[str, Tensor]:
        return {SITE: pyro.sample(SITE, dist.Normal(_means(kernel), self.log_scale.exp()).to_event(1))}

    def centre_on(self, samples: dict[str, Tensor], kernel: Kernel) -> None:
        torch.nn.utils.vector_to_parameters(samples[SITE].mean(0), [p.raw for p in _learned(kernel)])  # type: ignore[misc]

    def draws(self, kernel: Kernel, count: int) -> list[Bindings]:
        """An even number, in opposite pairs, and always the same."""
        half = Sampler("iid", 0).normal(len(self.groups), count // 2).mT.to(self.log_scale)
        values = _means(kernel) + self.log_scale.exp() * torch.cat([half, -half])
        return [_bindings(kernel, raw) for raw in values]


def _learned(kernel: Kernel) -> list[Parameter]:
    return [module for module in kernel.modules() if isinstance(module, Parameter) and not module.is_fixed]


def _means(kernel: Kernel) -> Tensor:
    return torch.cat([p.raw.flatten() for p in _learned(kernel)])  # type: ignore[union-attr]


def _bindings(kernel: Kernel, raw: Tensor) -> Bindings:
    learned = _learned(kernel)
    parts = raw.split([parameter.start.numel() for parameter in learned])
    return [
        (p, Parameter._bound_to(bind(p, [(p.raw, part.view_as(p.start))]).value))  # type: ignore[list-item]
        for p, part in zip(learned, parts, strict=True)
    ]
