"""Independent normal posteriors over matrices whose prior is standard normal."""

import math
from collections.abc import Sequence
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import register_kl
from torch.nn.functional import linear

from bayeskern.engines.sites import StandardNormal

FIRST_SCALE = math.exp(-4)


class MeanField(nn.Module):
    """Several matrices kept as one vector, so that they make one sample site.

    If `noise` is given, every draw reuses it. Deviations stay below `max_scale`; the best one for a
    log-concave likelihood never exceeds the prior's, which is 1.
    """

    noise: Tensor | None

    def __init__(
        self,
        means: Sequence[Tensor],
        noise: Sequence[Tensor] | None = None,
        max_scale: float = 1.0,
        first_scale: float = FIRST_SCALE,
    ) -> None:
        super().__init__()
        self.shapes, self.max_scale = [mean.shape for mean in means], max_scale
        self.loc = nn.Parameter(_flat(means))
        self.scale_logit = nn.Parameter(torch.full_like(self.loc, math.log(first_scale / max_scale)))
        self.register_buffer("noise", None if noise is None else _flat(noise))

    @property
    def scale(self) -> Tensor:
        return self.max_scale * self.scale_logit.sigmoid()

    def model(self, name: str) -> Tensor:
        return pyro.sample(name, StandardNormal(self.loc))

    def guide(self, name: str) -> Tensor:
        value = pyro.sample(name, q := _Approximation(self.loc, self.scale, self.noise))
        value.drawn_from = q
        return value

    def at(self, noise: Tensor) -> Tensor:
        return self.loc.double() + self.scale.double() * (noise if self.noise is None else self.noise)

    def split(self, vector: Tensor) -> list[Tensor]:
        """The matrices in a vector, or in the last dimension of a batch of them."""
        blocks = vector.split([shape.numel() for shape in self.shapes], -1)
        return [
            block.view(vector.shape[:-1] + shape) for block, shape in zip(blocks, self.shapes, strict=True)
        ]


class ProductMoments(torch.autograd.Function):
    """The mean φ·loc and variance φ²·variance of φW, with fewer passes over φ than autograd would make."""

    @staticmethod
    def forward(ctx: Any, phi: Tensor, loc: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        squared = phi * phi
        ctx.save_for_backward(phi, squared, loc, variance)
        # With a few outputs, BLAS is up to three times as fast when their columns are contiguous.
        return linear(phi, loc.mT.contiguous()), linear(squared, variance.mT.contiguous())

    @staticmethod
    def backward(ctx: Any, of_mean: Tensor, of_variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        phi, squared, loc, variance = ctx.saved_tensors
        of_phi = (of_variance @ variance.mT).mul_(phi).addmm_(of_mean, loc.mT, beta=2)
        return of_phi, (of_mean.mT @ phi).mT, (of_variance.mT @ squared).mT


class _Approximation(dist.Independent):
    def __init__(self, loc: Tensor, scale: Tensor, noise: Tensor | None) -> None:
        super().__init__(dist.Normal(loc, scale), 1)
        self.loc, self.scale, self.noise = loc, scale, noise

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        if self.noise is not None:
            return self.loc + self.scale * self.noise
        return self.loc + self.scale * self.loc.new_empty(*sample_shape, len(self.loc)).normal_()


class Divergence(torch.autograd.Function):
    """KL(N(loc, scale²) ‖ N(0, 1)), summed, in a third of the operations that autograd would make."""

    @staticmethod
    def forward(ctx: Any, loc: Tensor, scale: Tensor) -> Tensor:
        ctx.save_for_backward(loc, scale)
        return (-0.5 - scale.log()).addcmul_(loc, loc, value=0.5).addcmul_(scale, scale, value=0.5).sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        loc, scale = ctx.saved_tensors
        return upstream * loc, upstream * (scale - scale.reciprocal())


@register_kl(_Approximation, StandardNormal)
def _divergence_from_standard(q: Any, p: Any) -> Tensor:
    return Divergence.apply(q.loc, q.scale)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1).cpu() for tensor in tensors])
