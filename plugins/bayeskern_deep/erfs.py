"""E[g(u) g(v)] and E[g'(u) g'(v)] for g(u) = Σ w erf(su), in closed form (Williams 1997).

With p and q the values of 1/2s² for a pair of erfs, and Δ = (a + p)(b + q) − t², the pair gives
(2/π) atan(t/√Δ), and its slopes (2/π)/√Δ. The usual form, an arc sine, is NaN once it rounds past 1.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayeskern.geometry import ROUNDING

Mixture = tuple[tuple[float, float], ...]  # of (w, s)

ERF = ((1.0, 1.0),)
# The logistic law is a scale mixture of normals, so tanh is a mixture of erfs. These five are a least-squares
# fit, good to 1.5e-6 on the whole line. So unlike the Hermite series, they hold at every variance.
TANH = (
    (0.022699808, 0.411310999),
    (0.203552943, 0.578921127),
    (0.427386703, 0.810738251),
    (0.299941091, 1.130816295),
    (0.046419455, 1.580390851),
)


class Moment(torch.autograd.Function):
    """The sum over pairs, in place: autograd would keep several matrices for each."""

    @staticmethod
    def forward(ctx: Any, mixture: Mixture, of_slopes: bool, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        ctx.mixture, ctx.of_slopes = mixture, of_slopes
        ctx.save_for_backward(a, b, t)
        total = torch.zeros_like(t)
        for weight, _, _, inverse in _pairs(mixture, a, b, t):
            total.add_(inverse if of_slopes else inverse.mul_(t).atan_(), alpha=weight)
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None, Tensor, Tensor, Tensor]:
        """In (a, b, t), the gradient of atan(t/√Δ) is (−t/2(a + p), −t/2(b + q), 1)/√Δ, and that of 1/√Δ is
        (−(b + q)/2, −(a + p)/2, t)/√Δ³."""
        a, b, t = ctx.saved_tensors
        to_a, to_b, to_t = (torch.zeros_like(t) for _ in range(3))
        for weight, p, q, inverse in _pairs(ctx.mixture, a, b, t):
            factor = inverse.pow_(3) if ctx.of_slopes else inverse
            to_a.addcmul_(factor, b + q if ctx.of_slopes else 1 / (a + p), value=-weight / 2)
            to_b.addcmul_(factor, a + p if ctx.of_slopes else 1 / (b + q), value=-weight / 2)
            to_t.add_(factor, alpha=weight)
        sides, middle = (upstream, upstream * t) if ctx.of_slopes else (upstream * t, upstream)
        return (
            None,
            None,
            (to_a * sides).sum_to_size(a.shape),
            (to_b * sides).sum_to_size(b.shape),
            to_t * middle,
        )


def _pairs(mixture: Mixture, a: Tensor, b: Tensor, t: Tensor) -> Iterator[tuple[float, float, float, Tensor]]:
    """Each pair's weight, p, q and 1/√Δ. The last is one buffer, which the caller may overwrite."""
    area = ((1 - ROUNDING) * a * b - t * t).clamp_min_(0)  # zero at equal points, however large they are
    delta = torch.empty_like(area)
    for (v, r), (w, s) in itertools.product(mixture, repeat=2):
        p, q = 0.5 / r**2, 0.5 / s**2
        yield 2 / math.pi * v * w, p, q, torch.add(area, a + p, alpha=q, out=delta).add_(b, alpha=p).rsqrt_()
