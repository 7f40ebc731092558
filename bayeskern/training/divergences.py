"""Each latent site's part of the KL divergence. The usual families take a third of autograd's operations."""

import math
from typing import Any

import torch
from pyro.distributions import Delta
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.distributions import Independent, LogNormal, MultivariateNormal, Normal, kl_divergence

HALF_LOG_TAU = math.log(math.tau) / 2


def divergence(q: Any, p: Any, value: Tensor) -> Tensor:
    """KL(q ‖ p) in closed form, or else at q's draw `value`. Without a prior `p`, the site is auxiliary."""
    if p is None:
        return _log_density_of_draw(q, value)
    own, prior = _entrywise(q), _entrywise(p)
    if isinstance(q, Delta) and _is(prior, Normal, LogNormal) and not q.batch_shape:
        if isinstance(prior, Normal):
            return q.log_density + _CrossEntropy.apply(q.v, None, prior.loc, prior.scale)
        logs = q.v.log()
        return q.log_density + logs.sum() + _CrossEntropy.apply(logs, None, prior.loc, prior.scale)
    if _is(own, Normal) and _is(prior, Normal) and not q.batch_shape:
        return _CrossEntropy.apply(own.loc, own.scale, prior.loc, prior.scale)
    try:
        return kl_divergence(q, p)
    except NotImplementedError:
        return q.log_prob(value) - p.log_prob(value)


def _log_density_of_draw(q: Any, value: Tensor) -> Tensor:
    """A draw moves with its normal distribution, so only the determinant has a gradient."""
    if not _is(q, MultivariateNormal) or q.batch_shape:
        return q.log_prob(value)
    with torch.no_grad():
        noise = torch.linalg.solve_triangular(q.scale_tril, (value - q.loc)[:, None], upper=False)
        rest = noise.square_().sum().mul_(-0.5).sub_(len(noise) * HALF_LOG_TAU)
    return rest - q.scale_tril.diagonal().log().sum()


class _CrossEntropy(torch.autograd.Function):
    """−log N(value | loc, scale²), summed. With a `deviation`, KL(N(value, deviation²) ‖ N(loc, scale²))."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, deviation: Tensor | None, loc: Tensor, scale: Tensor) -> Tensor:
        z = (value - loc).div_(scale)
        ratio = None if deviation is None else deviation / scale
        squares = z * z if ratio is None else (z * z).addcmul_(ratio, ratio)
        ctx.save_for_backward(z, ratio, squares, scale)
        logs, constant = (scale.log(), HALF_LOG_TAU) if ratio is None else (ratio.log().neg_(), -0.5)
        return torch.add(logs, squares, alpha=0.5).sum().add_(z.numel() * constant)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        z, ratio, squares, scale = ctx.saved_tensors
        of_value = (factor := upstream / scale) * z
        return (
            of_value,
            None if ratio is None else factor * (ratio - ratio.reciprocal()),
            -of_value if ctx.needs_input_grad[2] else None,
            factor * (1 - squares) if ctx.needs_input_grad[3] else None,
        )


def _entrywise(distribution: Any) -> Any:
    """A subclass of `Independent` may have a divergence of its own."""
    return distribution.base_dist if _is(distribution, Independent) else distribution


def _is(distribution: Any, *families: type) -> bool:
    """Torch's class or Pyro's of the same name, and no subclass with other behaviour."""
    own = type(distribution)
    return any(own.__name__ == family.__name__ and issubclass(own, family) for family in families)
