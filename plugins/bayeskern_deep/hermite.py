"""E[g(u) g(v)] for any g, as Σ gⱼ(a) gⱼ(b) cʲ with gⱼ(a) = E[g(√a z) Heⱼ(z)]/√(j!) and c = t/√(ab).

What the first `TERMS` terms leave of E[g²] is given to the next even and the next odd power of c. So the sum
stays positive semi-definite, and loses nothing to truncation at equal or opposite points.
"""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayeskern.checks import may_read
from bayeskern.geometry import ROUNDING, cosine, root

TERMS = 62
BLOCK = 4096  # variances that are integrated at once
TOLERANCE = 0.01  # of √(k(x, x) k(z, z))
NODES, CHECKING_NODES = 12, 11  # in each panel of the quadrature, and of the one that checks it


def series(g: Callable[[Tensor], Tensor], a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    left = _coefficients(g, a)
    return _PowerSeries.apply(left, left if b is a else _coefficients(g, b), cosine(a, b, t))


class _PowerSeries(torch.autograd.Function):
    """Σ left[j] right[j] cʲ, in place: autograd would keep two matrices for each term."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, c: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, c)
        return _horner(left, right, c)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        left, right, c = ctx.saved_tensors
        power, product, to_left, to_right = upstream.clone(), torch.empty_like(c), [], []
        for p, q in zip(left, right, strict=True):
            to_left.append(torch.mul(power, q, out=product).sum_to_size(p.shape).clone())
            to_right.append(torch.mul(power, p, out=product).sum_to_size(q.shape).clone())
            power *= c
        derived = torch.stack([j * p for j, p in enumerate(left)])
        return torch.stack(to_left), torch.stack(to_right), upstream * _horner(derived[1:], right[1:], c)


def _horner(left: Tensor, right: Tensor, c: Tensor) -> Tensor:
    value = torch.zeros_like(c)
    for p, q in zip(left.flip(0), right.flip(0), strict=True):
        value.mul_(c).addcmul_(p, q)
    return value


def _coefficients(g: Callable[[Tensor], Tensor], a: Tensor) -> Tensor:
    """(TERMS + 2, *a.shape): the gⱼ(a), then the roots of the even and odd remainders."""
    blocks = [_integrate(g, deviations[:, None]) for deviations in root(a).flatten().split(BLOCK)]
    return torch.cat(blocks, 1).reshape(TERMS + 2, *a.shape)


def _integrate(g: Callable[[Tensor], Tensor], deviations: Tensor) -> Tensor:
    z, weights, polynomials = _rule(NODES, deviations.device)
    above, below = g(deviations * z), g(-deviations * z)
    even, odd = (above + below) / 2, (above - below) / 2
    parts, size = [], (above.square() + below.square()) @ weights / 2
    for values, basis in ((even, polynomials[:, 0::2]), (odd, polynomials[:, 1::2])):
        coefficients = (values * weights) @ basis
        remainder = values.square() @ weights - coefficients.square().sum(1) - ROUNDING * size
        parts.append(torch.cat([coefficients, root(remainder)[:, None]], 1))
    coefficients = torch.stack(parts, 2).flatten(1).mT
    if not deviations.is_meta and may_read(deviations):
        _warn_if_rough(g, deviations, coefficients, size)
    return coefficients


@torch.no_grad()
def _warn_if_rough(
    g: Callable[[Tensor], Tensor], deviations: Tensor, coefficients: Tensor, size: Tensor
) -> None:
    """The remainders measure the series' error, and a second set of nodes shows the quadrature's."""
    z, weights, _ = _rule(CHECKING_NODES, deviations.device)
    other_size = (g(deviations * z).square() + g(-deviations * z).square()) @ weights / 2
    error = coefficients[TERMS:].square().sum(0) + (other_size - size).abs()
    if (error > TOLERANCE * size).any():
        warnings.warn(
            f"The Hermite series of this activation may be off by more than {TOLERANCE:.0%} of the kernel's "
            "diagonal: at these variances it, or in an NTK its derivative, jumps or turns too sharply. Use "
            "'erf', 'tanh' or 'relu', a smoother activation, or a smaller, fixed weight_variance.",
            stacklevel=1,
        )


@functools.cache
def _rule(order: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Nodes z > 0, their weights under the half-normal density, and Heⱼ(z)/√(j!).

    Gauss-Hermite nodes would step over a kink at zero, and over all of a sigmoid's rise at a large variance.
    These are Gauss-Legendre panels, which end at zero and shrink towards it.
    """
    edges = np.r_[0, 0.5 * 3.0 ** np.arange(-4, 0), np.arange(0.5, 3, 0.5), np.arange(3, 13)]
    nodes, weights = np.polynomial.legendre.leggauss(order)
    halves = np.diff(edges)[:, None] / 2
    z = (edges[:-1, None] + halves * (1 + nodes)).ravel()
    weights = (halves * weights).ravel() * np.exp(-(z**2) / 2) * math.sqrt(2 / math.pi)
    norms = np.sqrt([float(math.factorial(j)) for j in range(TERMS)])
    polynomials = np.polynomial.hermite_e.hermevander(z, TERMS - 1) / norms
    tensor = functools.partial(torch.tensor, device=device)
    with torch.inference_mode(False):  # the cache outlives the caller's mode
        return tensor(z), tensor(weights), tensor(polynomials)
