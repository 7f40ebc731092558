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

from bayeskern.linalg.factors import inverse_
from bayeskern.linalg.geometry import NEGLIGIBLE
from bayeskern.linalg.radial import Radial
from bayeskern.linalg.terms import Term

RIDGE = 1e-12  # of each variance, against rounding


def inner_products(u: Tensor, v: Tensor) -> Tensor:
    return u @ v.mT


def log_normal(terms: list[Term], noise: Tensor, residual: Tensor) -> Tensor:
    """The `terms` are of some rows with themselves. A failed factorisation gives NaN, and never waits."""
    fused = [term if _has_closed_form(term) else None for term in terms]
    inputs = (t.u if is_fused else t.function(t.u, t.v) for t, is_fused in zip(terms, fused, strict=True))
    return _LogNormal.apply(fused, torch.stack([term.weight for term in terms]), noise, residual, *inputs)


def _has_closed_form(term: Term) -> bool:
    is_profile = isinstance(term.function, Radial) and term.function.closed_form and term.u.shape[1] > 1
    return bool(is_profile) or term.function is inner_products


class _LogNormal(torch.autograd.Function):
    """Each input is the u of a fused term, or else the term's whole matrix."""

    @staticmethod
    def forward(
        ctx: Any, fused: Any, weights: Tensor, noise: Tensor, residual: Tensor, *inputs: Tensor
    ) -> Any:
        K, ctx.terms = residual.new_zeros(len(residual), len(residual)), []
        for term, weight, given in zip(fused, weights, inputs, strict=True):
            values, shape, factor = given, None, 1.0
            if term is not None and term.function is inner_products:
                K.addmm_(weight * given, term.v.mT)
            else:
                if term is not None:
                    r2 = (given @ term.v.mT).clamp_min_(NEGLIGIBLE)
                    values, shape, factor = term.function.closed_form(r2, True)
                K.addcmul_(values, weight)
            ctx.terms.append((term and term.v.detach(), values.detach(), shape, factor))
        K.diagonal().mul_(1 + RIDGE).add_(noise)
        L, failed = torch.linalg.cholesky_ex(K.mT, out=(K.mT, K.new_empty((), dtype=torch.int32)))
        whitened = torch.linalg.solve_triangular(L, residual[:, None], upper=False)
        ctx.L, ctx.weights = L, weights.detach()
        ctx.alpha = torch.linalg.solve_triangular(L.mT, whitened, upper=True)[:, 0]
        total = whitened.square().sum() + 2 * L.diagonal().log().sum() + len(K) * math.log(math.tau)
        return total.masked_fill(failed != 0, math.nan) / -2

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        twice = inverse_(ctx.L).mT.addr_(ctx.alpha, ctx.alpha, beta=-1)  # 2S
        del ctx.L  # it is spent, so a second pass must fail
        of_weights, of_inputs = [], []
        for (v, values, shape, factor), weight in zip(ctx.terms, upstream * ctx.weights, strict=True):
            if v is not None and shape is None:
                slope = twice @ v
                of_weights.append((slope * values).sum())
            else:
                of_weights.append(twice.view(-1).dot(values.reshape(-1)))
                slope = twice / 2 if v is None else shape.mul_(twice) @ v
            of_inputs.append(slope.mul_(factor * weight))
        half = upstream / 2
        return (
            None,
            half * torch.stack(of_weights),
            half * twice.diagonal(),
            -upstream * ctx.alpha,
            *of_inputs,
        )
