"""The RBF and Matérn profiles with their derivatives, in few passes over the matrix.

They use exp2 and rsqrt, which torch runs three times as fast as exp and sqrt on AMD processors.
"""

import math
from typing import Any

import torch
from torch import Tensor

from bayeskern.linalg.radial import Sloped

LOG2_E = math.log2(math.e)
NEAREST = 1e-6  # lengthscales; rounding hides a smaller distance


def gaussian(r2: Tensor, with_slope: bool) -> Sloped:
    """exp(−r²/2), and dk/dr² = −k/2."""
    values = r2.mul_(-LOG2_E / 2).exp2_()
    return Sloped(values, values, -0.5)


def exponential(r2: Tensor, with_slope: bool) -> Sloped:
    """exp(−r), and dk/dr² = −exp(−r)/2r. Between equal rows, where that is infinite, it is taken as zero."""
    minus_inverse = r2.rsqrt().neg_()  # −1/r
    decay = r2.mul_(minus_inverse).mul_(LOG2_E).exp2_()
    shape = torch.threshold_(minus_inverse, -1 / NEAREST, 0.0).mul_(decay) if with_slope else None
    return Sloped(decay, shape, 0.5)


def matern(nu: float, r2: Tensor, with_slope: bool) -> Sloped:
    """kᵥ = Pᵥ(s) exp(−s), and dk/dr² = −ν Pᵥ₋₁(s) exp(−s)/(2ν − 2). It leaves r² as it is."""
    r = r2.rsqrt().mul_(r2)
    decay = (r * (-LOG2_E * math.sqrt(2 * nu))).exp2_()
    if nu < 1:
        return Sloped(decay, decay / r if with_slope else None, -0.5)
    shape = _matern_polynomial(r, nu, int(nu) - 1).mul_(decay) if with_slope else None
    return Sloped(_matern_polynomial(r, nu, int(nu)).mul_(decay), shape, -nu / (2 * nu - 2))


class MaternProfile(torch.autograd.Function):
    """The Matérn profile of r², with the derivative from `matern` in place of autograd's."""

    @staticmethod
    def forward(ctx: Any, r2: Tensor, nu: float) -> Tensor:
        values, shape, ctx.factor = matern(nu, r2, ctx.needs_input_grad[0])
        ctx.nu = nu
        ctx.save_for_backward(r2, shape)
        return values

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (r2, shape), nu = ctx.saved_tensors, ctx.nu
        if torch.is_grad_enabled():  # for a second derivative, which would take the saved shape as constant
            if nu < 1:
                shape = MaternProfile.apply(r2, nu) * r2.rsqrt()
            else:
                shape = MaternProfile.apply(r2 * (nu / (nu - 1)), nu - 1)
        return (upstream * shape).mul_(ctx.factor), None


def _matern_polynomial(r: Tensor, nu: float, p: int) -> Tensor:
    """P_{p+½}(√(2ν) r), by Horner's rule."""
    *lower, top = ((8 * nu) ** (i / 2) * math.comb(p, i) / math.perm(2 * p, i) for i in range(p + 1))
    if not lower:
        return torch.full_like(r, top)
    value = torch.add(r.new_full((), lower.pop()), r, alpha=top)
    for coefficient in reversed(lower):
        torch.addcmul(r.new_full((), coefficient), value, r, out=value)
    return value
