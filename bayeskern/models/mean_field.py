"""Independent normal posteriors over matrices whose prior is standard normal."""

import math
from collections.abc import Sequence
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import register_kl
from torch.nn.functional import logsigmoid

START_LOG_SCALE = -4.0


class MeanField(nn.Module):
    """Several matrices kept as one vector, so that they make one sample site.

    If `noise` is given, every draw reuses it. Deviations stay below `max_scale`; the best one for a
    log-concave likelihood never exceeds the prior's, which is 1.
    """

    noise: Tensor | None

    def __init__(
        self, means: Sequence[Tensor], noise: Sequence[Tensor] | None = None, max_scale: float = 1.0
    ) -> None:
        super().__init__()
        self.shapes, self.max_scale = [mean.shape for mean in means], max_scale
        self.loc = nn.Parameter(_flat(means))
        self.scale_logit = nn.Parameter(torch.full_like(self.loc, START_LOG_SCALE - math.log(max_scale)))
        self.register_buffer("noise", None if noise is None else _flat(noise))

    @property
    def log_scale(self) -> Tensor:
        return logsigmoid(self.scale_logit) + math.log(self.max_scale)

    def model(self, name: str) -> Tensor:
        return pyro.sample(name, _Standard(torch.zeros_like(self.loc), torch.ones_like(self.loc)).to_event(1))

    def guide(self, name: str) -> None:
        q = _Approximation(self.loc, self.log_scale, self.noise)
        pyro.sample(name, q.to_event(1)).drawn_from = q

    def at(self, noise: Tensor) -> Tensor:
        return self.loc.double() + self.log_scale.double().exp() * (
            noise if self.noise is None else self.noise
        )

    def split(self, vector: Tensor) -> list[Tensor]:
        blocks = vector.split([shape.numel() for shape in self.shapes])
        return [block.view(shape) for block, shape in zip(blocks, self.shapes, strict=True)]


class ProductMoments(torch.autograd.Function):
    """The mean φ·loc and variance φ²·variance of φW, with fewer passes over φ than autograd would make."""

    @staticmethod
    def forward(ctx: Any, phi: Tensor, loc: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        squared = phi * phi
        ctx.save_for_backward(phi, squared, loc, variance)
        return phi @ loc, squared @ variance

    @staticmethod
    def backward(ctx: Any, of_mean: Tensor, of_variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        phi, squared, loc, variance = ctx.saved_tensors
        of_phi = (of_variance @ variance.mT).mul_(phi).addmm_(of_mean, loc.mT, beta=2)
        return of_phi, (of_mean.mT @ phi).mT, (of_variance.mT @ squared).mT


class _Standard(dist.Normal):
    pass


class _Approximation(dist.Normal):
    def __init__(self, loc: Tensor, log_scale: Tensor, noise: Tensor | None) -> None:
        super().__init__(loc, log_scale.exp())
        self.log_scale, self.noise = log_scale, noise

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return (
            super().rsample(sample_shape) if self.noise is None else self.loc.addcmul(self.scale, self.noise)
        )


@register_kl(_Approximation, _Standard)
def _divergence_from_standard(q: Any, p: Any) -> Tensor:
    """A third of the stock formula's operations."""
    return (-0.5 - q.log_scale).addcmul(q.loc, q.loc, value=0.5).addcmul(q.scale, q.scale, value=0.5)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1).cpu() for tensor in tensors])
