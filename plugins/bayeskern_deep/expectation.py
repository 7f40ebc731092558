"""One infinitely wide layer with any activation, and the stochastic network of Hazan & Jaakkola (2015)."""

from typing import Any

import torch
from torch import Tensor

from bayeskern import Kernel, Parameter, checks
from bayeskern.geometry import root
from bayeskern.kernels import DotProduct, FeatureMap, Sampler
from bayeskern_deep import activations, arguments


class Expectation(DotProduct):
    """E[g(w·x + b) g(w·z + b)] over normal w and b. With `"relu"` it is half of `ArcCosine(degree=1)`.

    Parameters
    ----------
    activation : {"erf", "tanh", "relu"} or callable, default="erf"
        g. A function of tensors gets the Hermite series.
    weight_variance : float, array-like or Parameter, optional
        That of w, one value or one for each column. Left out, a fit learns one for each column.
    bias_variance : float or Parameter, optional
        That of b. It reads as 0 when left out, until a fit starts it at 1.
    centre : float or array-like, optional
        The origin, which is never learned. Left out, a fit takes the training mean.

    Attributes
    ----------
    weight_variance, bias_variance, centre : Tensor
        The present values.

    Examples
    --------
    >>> bk.kernels.Expectation("relu").gram([[2.0]]).round(3)
    array([[2.]])
    """

    def __init__(
        self,
        activation: Any = "erf",
        weight_variance: Any = None,
        bias_variance: Any = None,
        centre: Any = None,
    ) -> None:
        super().__init__(weight_variance, centre)
        self.activation = activations.checked(activation)
        self.bias_variance: Any = arguments.bias(bias_variance)

    def of_products(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        bias = self.bias_variance
        return self._layer(a + bias, b + bias, t + bias)

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        return _Units(self, sampler.normal(x.shape[1] + 1, n_features).to(x.device))

    def initialize(self, x: Tensor) -> None:
        super().initialize(x)
        self._start_bias()

    def initialize_outer(self, a: Tensor, t: Tensor) -> None:
        super().initialize_outer(a, t)
        self._start_bias()

    def _layer(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        return activations.lookup(self.activation).expectation(a, b, activations.pinned(a, b, t))

    def _start_bias(self) -> None:
        self.parameter("bias_variance").start_at(1.0)
        if self.activation == "relu":
            arguments.without_amplitude(self.parameter("weight_variance"), self.parameter("bias_variance"))


class StochasticNetwork(Expectation):
    """Infinitely wide layers, in which a unit's weights are a GP over the weights w of the layer below.

    That GP has the covariance (1 + 2α)^(d/2) exp(−α|w − w'|²/2), so a layer maps (a, b, t) to
    E_g(ra, rb, rρt), with r = (1 + α)/(1 + 2α) and ρ = α/(1 + α). The top layer is an ordinary one.

    Parameters
    ----------
    depth : int, default=2
        The number of hidden layers. The paper has 2, and 1 gives `Expectation`.
    activation : {"erf", "tanh", "relu"} or callable, default="erf"
        g. A function of tensors gets the Hermite series.
    alpha : float or Parameter, optional
        α. Smaller values give smoother functions; at infinity the layers simply compose.
    weight_variance, bias_variance : float, array-like or Parameter, optional
        Those of the first layer, as in `Expectation`.
    centre : float or array-like, optional
        The origin, which is never learned. Left out, a fit takes the training mean.

    Attributes
    ----------
    alpha, weight_variance, bias_variance, centre : Tensor
        The present values.

    Examples
    --------
    >>> bk.kernels.StochasticNetwork(depth=1, activation="relu").gram([[2.0]]).round(3)
    array([[2.]])
    """

    def __init__(
        self,
        depth: int = 2,
        activation: Any = "erf",
        alpha: Any = None,
        weight_variance: Any = None,
        bias_variance: Any = None,
        centre: Any = None,
    ) -> None:
        super().__init__(activation, weight_variance, bias_variance, centre)
        self.depth = checks.count("depth", depth)
        self.alpha: Any = Parameter.of(alpha, "alpha").require_scalar("alpha")

    feature_map = Kernel.feature_map

    def of_products(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        alpha, bias = self.alpha, self.bias_variance
        r, rho = (1 + alpha) / (1 + 2 * alpha), alpha / (1 + alpha)
        expectation = activations.lookup(self.activation).expectation
        a, b, t = a + bias, b + bias, t + bias
        for _ in range(self.depth - 1):
            a, b, t = (
                expectation(r * p, r * q, r * rho * s) for p, q, s in ((a, a, a), (b, b, b), (a, b, t))
            )
        return self._layer(a, b, t)

    def _start_bias(self) -> None:
        super()._start_bias()
        self.parameter("alpha").start_at(1.0)


class _Units(FeatureMap):
    """φ = g(Wx + b)/√M."""

    frequencies: Tensor
    saved_as = "ExpectationFeatures"

    def __init__(self, kernel: Expectation, frequencies: Tensor) -> None:
        super().__init__()
        self.kernel = kernel
        self.register_buffer("frequencies", frequencies)

    def forward(self, x: Tensor) -> Tensor:
        kernel, frequencies = self.kernel, self.frequencies
        inputs = torch.cat([kernel.coordinates(x), root(kernel.bias_variance).expand(len(x), 1)], 1)
        u = inputs.to(frequencies.dtype) @ frequencies
        # A user's function is known to work in float64 only.
        u = u if isinstance(kernel.activation, str) else u.double()
        return activations.lookup(kernel.activation).function(u) * frequencies.shape[1] ** -0.5
