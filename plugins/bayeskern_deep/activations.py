"""Activations g, with E[g(u) g(v)] and E[g'(u) g'(v)] for centred normal u and v.

Their variances are a and b, and their covariance is t.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bayeskern.geometry import ROUNDING, arc_cosine
from bayeskern_deep import erfs
from bayeskern_deep.hermite import series

Moment = Callable[[Tensor, Tensor, Tensor], Tensor]


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    expectation: Moment
    slope_expectation: Moment


def lookup(activation: Any) -> Activation:
    if isinstance(activation, str):
        return NAMED[activation]
    slope = functools.partial(_slope, activation)
    return Activation(activation, functools.partial(series, activation), functools.partial(series, slope))


def checked(activation: Any) -> Any:
    """A known name, or a function that autograd can follow, entry by entry, over the whole line."""
    if isinstance(activation, str) and activation in NAMED:
        return activation
    if not callable(activation) or isinstance(activation, type):
        raise ValueError(
            f"activation must be one of {list(NAMED)}, or a function of tensors such as torch.sin or "
            f"torch.nn.GELU(); got {activation!r}."
        )
    u = torch.linspace(-4, 4, 18, dtype=torch.float64).reshape(3, 6).requires_grad_()
    try:
        with torch.enable_grad():
            values, part = activation(u.clone()), activation(u[1:, :3].clone())
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"The activation {activation!r} fails on a float64 tensor ({error}). Write it with torch "
            "operations; if it is a module with parameters, call its .double()."
        ) from error
    if not isinstance(values, Tensor) or (values.shape, values.dtype) != (u.shape, u.dtype):
        raise ValueError(
            f"The activation {activation!r} must return a tensor of its input's shape and dtype."
        )
    if not values.isfinite().all():
        raise ValueError(f"The activation {activation!r} must be finite for every input, negative ones too.")
    if not torch.allclose(values[1:, :3], part):
        raise ValueError(f"The activation {activation!r} must act on each entry alone, and not at random.")
    return activation


def pinned(a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    """t, free of rounding at equal points, where each layer of a chaotic network would multiply it."""
    middle = (a + b) / 2
    return torch.where(t > (1 - ROUNDING) * middle, middle, t)


def _slope(g: Callable[[Tensor], Tensor], u: Tensor) -> Tensor:
    differentiable = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        u = u if u.requires_grad else u.clone().requires_grad_()
        values = g(u.clone())  # g may work in place
        if not values.requires_grad:
            raise ValueError(f"An NTK needs the activation's derivative, and autograd finds none for {g!r}.")
        return torch.autograd.grad(values.sum(), u, create_graph=differentiable)[0]


def _of_erfs(function: Callable[[Tensor], Tensor], mixture: erfs.Mixture) -> Activation:
    values, slopes = (functools.partial(erfs.Moment.apply, mixture, of_slopes) for of_slopes in (False, True))
    return Activation(function, values, slopes)


NAMED = {
    "erf": _of_erfs(torch.erf, erfs.ERF),
    "tanh": _of_erfs(torch.tanh, erfs.TANH),
    "relu": Activation(
        torch.relu, lambda a, b, t: arc_cosine(a, b, t, 1) / 2, lambda a, b, t: arc_cosine(a, b, t, 0) / 2
    ),
}
