"""The incomplete beta and gamma functions, with the gradients in their shapes that torch lacks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.autograd.function import once_differentiable

STEP = 1e-6  # of a logarithm or a logit, for central differences
NEAR_ONE = 8.0  # a logit beyond which x loses digits, which the slower function of 1 − x keeps


def beta_cdf(logit_x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """P(X ≤ x) for X ~ Beta(a, b). The logit keeps the digits of an x near 1."""
    return Probability.apply(_beta_below, _beta_above, *torch.broadcast_tensors(logit_x, a.log(), b.log()))


def gamma_cdf(log_x: Tensor, shape: Tensor) -> Tensor:
    """P(X ≤ x) for X ~ Gamma(shape, 1)."""
    return Probability.apply(_gamma_below, _gamma_above, *torch.broadcast_tensors(log_x, shape.log()))


class Probability(torch.autograd.Function):
    """A NumPy function. Its slopes are differences of it or of its complement, whichever has more digits."""

    @staticmethod
    def forward(ctx: Any, function: Callable, complement: Callable, *arguments: Tensor) -> Tensor:
        ctx.arrays = [argument.numpy(force=True) for argument in arguments]
        with np.errstate(over="ignore"):
            value = np.asarray(function(*ctx.arrays))
        ctx.sides = (function, value < 0.5, 1), (complement, value >= 0.5, -1)
        return torch.from_numpy(value).to(arguments[0])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        slopes = np.zeros((len(ctx.arrays), *upstream.shape))
        for function, is_used, sign in ctx.sides:
            point = np.stack([array[is_used] for array in ctx.arrays])
            for slope, step in zip(slopes[:, None], STEP * np.eye(len(point))[..., None], strict=True):
                with np.errstate(over="ignore"):
                    rise = function(*(point + step)) - function(*(point - step))
                slope[is_used[None]] = sign * rise / (2 * STEP)
        return None, None, *(upstream * torch.from_numpy(slopes).to(upstream))


def _beta_below(logit_x: np.ndarray, log_a: np.ndarray, log_b: np.ndarray) -> np.ndarray:
    a, b, value = np.exp(log_a), np.exp(log_b), np.empty(logit_x.shape)
    near_one = logit_x > NEAR_ONE
    value[~near_one] = special.betainc(a[~near_one], b[~near_one], special.expit(logit_x[~near_one]))
    value[near_one] = special.betaincc(b[near_one], a[near_one], special.expit(-logit_x[near_one]))
    return value


def _beta_above(logit_x: np.ndarray, log_a: np.ndarray, log_b: np.ndarray) -> np.ndarray:
    return _beta_below(-logit_x, log_b, log_a)


def _gamma_below(log_x: np.ndarray, log_shape: np.ndarray) -> np.ndarray:
    return special.gammainc(np.exp(log_shape), np.exp(log_x))


def _gamma_above(log_x: np.ndarray, log_shape: np.ndarray) -> np.ndarray:
    return special.gammaincc(np.exp(log_shape), np.exp(log_x))
