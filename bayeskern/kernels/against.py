"""A fitted kernel against fixed rows z, with all that depends on z alone worked out once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bayeskern.kernels.inputs import Transformed
from bayeskern.kernels.stationary import Stationary
from bayeskern.kernels.wrappers import Named
from bayeskern.linalg.geometry import NEGLIGIBLE, shrinkage

CrossAndDiagonal = Callable[[Tensor], tuple[Tensor, Tensor]]


def against(kernel: Any, z: Tensor) -> CrossAndDiagonal:
    """x → k(x, z) and k(x, x), without gradients. The kernel's parameters must not change afterwards."""
    if isinstance(kernel, Named):
        return against(kernel.kernel, z)
    if type(kernel).forward is Transformed.forward:
        inner = against(kernel.kernel, kernel._transform(z))
        return lambda x: inner(kernel._transform(x))
    if type(kernel).forward is Stationary.forward and type(kernel).diag is Stationary.diag:
        return _stationary_against(kernel, z)
    return lambda x: (kernel.forward(x, z), kernel.diag(x))


def _stationary_against(kernel: Stationary, z: Tensor) -> CrossAndDiagonal:
    """r² = [u, |u|²]·[−2v, 1] + |v|², in few operations, whose overhead is the whole cost for one row."""
    origin, variance, closed_form = z.median(0).values, kernel.diag(z[:1]), kernel._closed_form()
    v = kernel._coordinates(z - origin)
    right = torch.cat([-2 * v, torch.full_like(v[:, :1], shrinkage(v))], 1).mT
    norms = shrinkage(v) * (v * v).sum(1)

    def cross_and_diagonal(x: Tensor) -> tuple[Tensor, Tensor]:
        u = kernel._coordinates(x - origin)
        if v.shape[1] == 1:  # a plain difference, which loses no digits on a long series
            r2 = (u - v.mT).square_()
        else:
            r2 = torch.addmm(norms, torch.cat([u, (u * u).sum(1, keepdim=True)], 1), right)
        r2.clamp_min_(NEGLIGIBLE)
        cross = closed_form(r2, False).values if closed_form else kernel.profile(r2)
        return cross, variance.expand(x.shape[0])

    return cross_and_diagonal
