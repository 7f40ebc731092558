"""The function of a stationary term: a profile of the distances between rows from `lifted`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayeskern.linalg.geometry import NEGLIGIBLE, lifted_distance


class Sloped(NamedTuple):
    """A profile's values, and its derivative `factor × shape` if that was asked for."""

    values: Tensor
    shape: Tensor | None
    factor: float


ClosedForm = Callable[[Tensor, bool], Sloped]
"""A profile with no parameters. It takes r², which it may overwrite, and whether to give the derivative."""


@dataclass
class Radial:
    profile: Callable[[Tensor], Tensor]
    closed_form: ClosedForm | None

    def __call__(self, u: Tensor, v: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """Distances are always float64, as they come from a difference. A closed form goes on in `dtype`."""
        if self.closed_form is None or u.shape[1] == 1:
            return self.profile(lifted_distance(u, v)).to(dtype)
        return _ClosedForm.apply(u, v, self.closed_form, torch.is_grad_enabled(), dtype)


class _ClosedForm(torch.autograd.Function):
    """A `ClosedForm` of r² = uvᵀ and its gradient, in a third of autograd's passes over the matrix."""

    @staticmethod
    def forward(
        ctx: Any, u: Tensor, v: Tensor, closed_form: ClosedForm, with_slope: bool, dtype: torch.dtype
    ) -> Tensor:
        r2 = (u @ v.mT).to(dtype).clamp_min_(max(NEGLIGIBLE, torch.finfo(dtype).tiny))
        values, shape, ctx.factor = closed_form(r2, with_slope)
        ctx.save_for_backward(u, v, shape)
        return values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        u, v, shape = ctx.saved_tensors
        slope = (upstream * shape).to(u.dtype)  # the lifted rows cancel, so their products need every digit
        return ((ctx.factor * v.mT) @ slope.mT).mT, ((ctx.factor * u.mT) @ slope).mT, None, None, None
