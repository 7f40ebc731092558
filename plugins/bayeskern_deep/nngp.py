"""An infinitely wide network at its random start (Lee et al. 2018) and in training (Jacot et al. 2018)."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from bayeskern import Kernel, Parameter, checks
from bayeskern.geometry import per_column, spread
from bayeskern.kernels import DotProduct
from bayeskern_deep import activations, arguments

STARTING_BIAS = 0.1

Covariance = tuple[Tensor, Tensor, Tensor]


class NNGP(DotProduct):
    """The covariance of the output: S₁ = σw² x·z/d + σb² for d columns, and Sₗ₊₁ = σw² E_g(Sₗ) + σb².

    Parameters
    ----------
    depth : int, default=3
        The number of hidden layers, each with an activation. The kernel is S at layer depth + 1.
    activation : {"erf", "tanh", "relu"} or callable, default="relu"
        g. A function of tensors gets the Hermite series.
    weight_variance : float or Parameter, optional
        σw², one number for all layers. It reads as 1 when left out, until a fit starts it where a layer keeps
        a unit variance: at 2 for ReLUs.
    bias_variance : float or Parameter, optional
        σb², likewise. It reads as 0 when left out, until a fit starts it at 0.1.
    lengthscale, centre : float, array-like or Parameter, optional
        The network sees (x − centre)/lengthscale. Left out, a fit starts them so as to standardise each
        column, and learns the lengthscales.

    Attributes
    ----------
    weight_variance, bias_variance, lengthscale, centre : Tensor
        The present values.

    Examples
    --------
    >>> bk.kernels.NNGP(depth=3, weight_variance=2.0).gram([[1.0]]).round(3)
    array([[2.]])
    """

    def __init__(
        self,
        depth: int = 3,
        activation: Any = "relu",
        weight_variance: Any = None,
        bias_variance: Any = None,
        lengthscale: Any = None,
        centre: Any = None,
    ) -> None:
        super().__init__(weight_variance, centre)
        self.parameter("weight_variance").require_scalar("weight_variance, which all layers share,")
        self.depth = checks.count("depth", depth)
        self.activation = activations.checked(activation)
        self.bias_variance: Any = arguments.bias(bias_variance)
        self.lengthscale: Any = Parameter.of(lengthscale, "lengthscale")

    outer = Kernel.outer  # another kernel's features have no d to divide by

    def coordinates(self, x: Tensor) -> Tensor:
        lengthscale = per_column(self.lengthscale, "lengthscale", x)
        return super().coordinates(x) / (lengthscale * math.sqrt(x.shape[-1]))

    def of_products(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        for layer in self._layers(a, b, t):
            *_, t = layer
        return t

    def initialize(self, x: Tensor) -> None:
        weight, bias, lengthscale = map(self.parameter, ("weight_variance", "bias_variance", "lengthscale"))
        one = x.new_ones(())
        weight.start_at(1 / (float(activations.lookup(self.activation).expectation(one, one, one)) or 1.0))
        bias.start_at(STARTING_BIAS)
        lengthscale.start_at(spread(x))
        self.parameter("centre").start_at(x.mean(0))
        if self.activation == "relu":
            arguments.without_amplitude(lengthscale, bias)
            if not bias.value.any():  # then σw² only scales the kernel
                weight.fix_overall_scale()

    def forget_columns(self) -> None:
        super().forget_columns()
        self.lengthscale = Parameter.of(None, "lengthscale")

    def _layers(self, a: Tensor, b: Tensor, t: Tensor) -> Iterator[Covariance]:
        """Sₗ(x, x), Sₗ(z, z) and Sₗ(x, z), for l from 1 to depth + 1."""
        weight, bias = self.weight_variance, self.bias_variance
        expectation = activations.lookup(self.activation).expectation

        def above(a: Tensor, b: Tensor, t: Tensor) -> Tensor:
            return torch.addcmul(bias, weight, expectation(a, b, t))

        is_diagonal = a is b is t
        a, b, t = (t + bias,) * 3 if is_diagonal else (a + bias, b + bias, t + bias)
        for _ in range(self.depth):
            t = t if is_diagonal else activations.pinned(a, b, t)
            yield a, b, t
            a, b, t = (
                (above(t, t, t),) * 3 if is_diagonal else (above(a, a, a), above(b, b, b), above(a, b, t))
            )
        yield a, b, t


class NTK(NNGP):
    """The neural tangent kernel of `NNGP`'s network: T₁ = S₁, and Tₗ₊₁ = Sₗ₊₁ + σw² E_g'(Sₗ) Tₗ.

    Parameters
    ----------
    depth : int, default=3
        The number of hidden layers, each with an activation. The kernel is T at layer depth + 1.
    activation : {"erf", "tanh", "relu"} or callable, default="relu"
        g. A function of tensors gets the Hermite series.
    weight_variance : float or Parameter, optional
        σw², one number for all layers. It reads as 1 when left out, until a fit starts it where a layer keeps
        a unit variance: at 2 for ReLUs.
    bias_variance : float or Parameter, optional
        σb², likewise. It reads as 0 when left out, until a fit starts it at 0.1.
    lengthscale, centre : float, array-like or Parameter, optional
        The network sees (x − centre)/lengthscale. Left out, a fit starts them so as to standardise each
        column, and learns the lengthscales.

    Attributes
    ----------
    weight_variance, bias_variance, lengthscale, centre : Tensor
        The present values.

    Examples
    --------
    >>> bk.kernels.NTK(depth=3, weight_variance=2.0).gram([[1.0]]).round(3)
    array([[8.]])
    """

    def of_products(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        slope_expectation = activations.lookup(self.activation).slope_expectation
        layers = self._layers(a, b, t)
        below = next(layers)
        tangent = below[2]
        for layer in layers:
            tangent = layer[2] + self.weight_variance * slope_expectation(*below) * tangent
            below = layer
        return tangent
