"""The logarithm of a distribution's tail, which is what a censored row adds to the likelihood."""

import math
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Gamma, Normal, biject_to
from torch.special import log_ndtr

from bayeskern.likelihoods.quadrature import TINY, in_blocks

FAR = 1e-10  # a smaller tail is lost in the rounding of a cdf
STEP = 1e-6  # of y, over which the density's slope is measured
MOST_COUNTS = 10_000  # whose probabilities are added up, in place of a cdf
NODES, LAST_NODE = 49, 3.0  # of the exp-sinh rule, which integrates a density in place of a cdf
WIDEST = 4.0  # the largest scale of the nodes, in the logarithm or the logit of y


def log_tail(distribution: Any, y: Tensor, side: int) -> Tensor:
    """log P(Y ≥ y) if the `side` is 1, and log P(Y ≤ y) if it is −1."""
    if isinstance(distribution, Normal):
        return log_ndtr(side * (distribution.loc - y) / distribution.scale)
    if side < 0:
        tail = _cdf(distribution, y)
    elif distribution.support.is_discrete:
        has_less = y > getattr(distribution.support, "lower_bound", 0)
        tail = 1 - _cdf(distribution, y - has_less.double()) * has_less
    else:
        tail = 1 - _cdf(distribution, y)
    near, is_near = tail.clamp_min(FAR).log(), tail > FAR
    return near if is_near.all() else near.where(is_near, _far(distribution, y, side))


def _far(distribution: Any, y: Tensor, side: int) -> Tensor:
    """A tail below `FAR`, where the density falls off about geometrically at the rate that it has at y."""
    step = torch.ones_like(y) if distribution.support.is_discrete else STEP * y.abs().where(y != 0, 1.0)
    here = distribution.log_prob(y)
    with torch.no_grad():
        fall = (distribution.log_prob(y + side * step) - here).nan_to_num(-math.inf)
        reach = (step.log() - (-fall.clamp_max(-TINY).expm1()).log()).minimum(math.log(FAR) - here)
    return (here + reach).nan_to_num(math.log(FAR), math.log(FAR), -1e300)


def _cdf(distribution: Any, y: Tensor) -> Tensor:
    if type(distribution).cdf is not Gamma.cdf:  # which has no gradient in the shape
        with suppress(NotImplementedError):
            return distribution.cdf(y)
    return (_summed if distribution.support.is_discrete else _integrated)(distribution, y)


def _summed(distribution: Any, y: Tensor) -> Tensor:
    """The cdf of counts, as a sum of their probabilities."""
    least = int(torch.as_tensor(getattr(distribution.support, "lower_bound", 0)).min())
    if y.max() - least > MOST_COUNTS:
        raise ValueError(
            f"{type(distribution).__name__} has no cdf, so censored counts may be at most {MOST_COUNTS:,}. "
            "Define log_survival and log_cdf on the likelihood."
        )
    shape = torch.broadcast_shapes(y.shape, distribution.batch_shape)
    counts = torch.arange(least, int(y.max()) + 1).to(y).view(-1, *[1] * len(shape))

    def total(some: Tensor) -> Tensor:
        return (distribution.log_prob(some.minimum(y)).exp() * (some <= y)).sum(0)

    return torch.stack(in_blocks(total, counts, shape.numel())).sum(0)


def _integrated(distribution: Any, y: Tensor) -> Tensor:
    """The cdf, from an integral over the side of y without the mean, on a support mapped to the line."""
    t = torch.linspace(-LAST_NODE, LAST_NODE, NODES, dtype=y.dtype, device=y.device)
    stretch = biject_to(distribution.support)
    with torch.no_grad():
        u, is_above = stretch.inv(y), y > distribution.mean
        scale = distribution.stddev / stretch.log_abs_det_jacobian(u, y).exp()
        scale = (
            scale if distribution.support is torch.distributions.constraints.real else scale.clamp_max(WIDEST)
        )
        t = t.view(-1, *[1] * scale.ndim)
        distances = scale * (math.pi / 2 * t.sinh()).exp()
        values = stretch(nodes := u + distances.where(is_above, -distances))
        weights = stretch.log_abs_det_jacobian(nodes, values).exp() * distances * t.cosh()
        is_usable = (weights * distribution.log_prob(values)).isfinite()
    densities = distribution.log_prob(values.where(is_usable, y)).exp()
    tail = (densities * weights.where(is_usable, 0.0)).sum(0) * math.pi * LAST_NODE / (NODES - 1)
    return torch.where(is_above, 1 - tail, tail)
