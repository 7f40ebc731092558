"""log N(r | 0, K + noise) for a matrix so small that each term's may be kept for the gradient.

With S = ∂/∂K = ½(ααᵀ − K⁻¹), a term w k(u, v) has the slope Σ S ∘ k in w. For a profile of r² = uvᵀ, its
slope in u is w (S ∘ k′) v, and for inner products w S v. Both S and the term are symmetric, so whatever made
u and v gets as much through v as through u, and twice the one will do.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayeskern.linalg.factors import cholesky, inverse_, solve_lower
from bayeskern.linalg.geometry import NEGLIGIBLE
from bayeskern.linalg.radial import Radial
from bayeskern.linalg.terms import Term

RIDGE = 1e-12  # of each variance, against rounding


def inner_products(u: Tensor, v: Tensor) -> Tensor:
    return u @ v.mT


def log_normal(terms: list[Term], noise: Tensor, residual: Tensor, may_wait: bool = False) -> Tensor:
    """The `terms` are of some rows with themselves, and `residual` has one column or several.

    A failed factorisation gives NaN; or, if it `may_wait` for the device, is repeated with jitter.
    """
    fused, others = ([term for term in terms if _has_closed_form(term) == has] for has in (True, False))
    rest = None
    if others:
        matrices = torch.stack([function(u, v) for _, function, u, v in others]).flatten(1)
        rest = (torch.stack([term.weight for term in others]) @ matrices).view(len(residual), -1)
    inputs = (part for term in fused for part in (term.weight, term.u))
    return _LogNormal.apply(fused, may_wait, noise, residual.reshape(len(residual), -1), rest, *inputs)


def log_density_and_alpha(factor: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    """log N(r | 0, K) and α = K⁻¹r, from L with LLᵀ = K."""
    whitened = solve_lower(factor, residual)
    alpha = torch.linalg.solve_triangular(factor.mT, whitened, upper=True)
    fit = whitened.square_().sum().mul_(-0.5).sub_(residual.numel() * math.log(math.tau) / 2)
    return fit.sub_(factor.diagonal().log().sum(), alpha=residual.shape[1]), alpha


def _has_closed_form(term: Term) -> bool:
    is_profile = isinstance(term.function, Radial) and term.function.closed_form and term.u.shape[1] > 1
    return bool(is_profile) or term.function is inner_products


class _LogNormal(torch.autograd.Function):
    """`rest` is the sum of the terms that are not `fused`. The weight and the u of each fused one follow."""

    @staticmethod
    def forward(
        ctx: Any, fused: Any, may_wait: bool, noise: Tensor, residual: Tensor, rest: Tensor | None, *_: Tensor
    ) -> Tensor:
        K = residual.new_zeros(len(residual), len(residual)) if rest is None else rest.clone()
        ctx.terms, ctx.has_rest = [], rest is not None
        for weight, function, u, v in fused:
            if function is inner_products:
                values, shape, factor = u.detach(), None, 1.0
                K.addmm_(weight * u, v.mT)
            else:
                values, shape, factor = function.closed_form((u @ v.mT).clamp_min_(NEGLIGIBLE), True)
                K.addcmul_(values, weight)
            ctx.terms.append((weight.detach(), v.detach(), values, shape, factor))
        (K.diagonal() if may_wait else K.diagonal().mul_(1 + RIDGE)).add_(noise)
        ctx.L, failed = (cholesky(K)[0], None) if may_wait else torch.linalg.cholesky_ex(K.mT)
        log_density, ctx.alpha = log_density_and_alpha(ctx.L, residual)
        return log_density if failed is None else log_density.masked_fill_(failed.bool(), math.nan)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        alpha, of_fused = ctx.alpha, []
        inverse = inverse_(ctx.L.clone()).mT
        S = inverse.addmm_(alpha, alpha.mT, beta=-alpha.shape[1] / 2, alpha=0.5).mul_(upstream)
        for weight, v, values, shape, factor in ctx.terms:
            slope = S @ v if shape is None else (shape * S) @ v
            of_weight = (slope if shape is None else S).reshape(-1).dot(values.reshape(-1))
            of_fused += [of_weight, slope.mul_(2 * factor * weight)]
        return None, None, S.diagonal(), -upstream * alpha, S if ctx.has_rest else None, *of_fused
