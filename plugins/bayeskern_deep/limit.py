"""What an arc-cosine kernel becomes when it is iterated without end (Cho & Saul 2009)."""

from typing import Any

import torch
from scipy.optimize import brentq
from torch import Tensor

from bayeskern import checks
from bayeskern.geometry import ROUNDING, arc_cosine, cosine, root
from bayeskern.kernels import DotProduct
from bayeskern_deep import arguments

MAX_DEGREE = 50  # its correlation is below 1e-15


class ArcCosineLimit(DotProduct):
    """The limit of `ArcCosine(degree).iterate(depth)`. It is degenerate: study it, but predict with others.

    Degree 1 forgets all angles and gives |x||z|, of rank one. Any other degree, once normalised, gives a
    constant plus white noise: 1 for inputs of the same direction, and otherwise `correlation`.

    Parameters
    ----------
    degree : int, default=1
        That of every layer, at most 50.
    weight_variance, bias_variance : float, array-like or Parameter, optional
        Those of the first layer, as in `ArcCosine`. Later layers have no bias.
    centre : float or array-like, optional
        The origin, which is never learned. Left out, a fit takes the training mean.

    Attributes
    ----------
    correlation : float
        The cosine that all pairs of different directions reach.
    weight_variance, bias_variance, centre : Tensor
        The present values.

    Examples
    --------
    >>> bk.kernels.ArcCosineLimit(1).gram([[3.0, 0.0]], [[0.0, 2.0]]).round(3)
    array([[6.]])
    """

    def __init__(
        self, degree: int = 1, weight_variance: Any = None, bias_variance: Any = None, centre: Any = None
    ) -> None:
        super().__init__(weight_variance, centre)
        self.degree = checks.count("degree", degree, minimum=0)
        if self.degree > MAX_DEGREE:
            raise ValueError(f"degree must be at most {MAX_DEGREE}; got {degree}. Beyond, it is white noise.")
        self.bias_variance: Any = arguments.bias(bias_variance)
        self.correlation = _fixed_point(self.degree)

    def of_products(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        bias = self.bias_variance
        a, b, t = a + bias, b + bias, t + bias
        if self.degree == 1:
            return root(a) * root(b)
        # A step is ½ at zero, which gives a zero vector a direction of its own. Higher powers keep it zero.
        same = (cosine(a, b, t) > 1 - ROUNDING) | (root(a) + root(b) == 0)
        value = torch.full_like(t, self.correlation).masked_fill(same, 1.0)
        return value.masked_fill(root(a) * root(b) == 0, 0.0) if self.degree else value

    def initialize(self, x: Tensor) -> None:
        super().initialize(x)
        self._start_bias()

    def initialize_outer(self, a: Tensor, t: Tensor) -> None:
        super().initialize_outer(a, t)
        self._start_bias()

    def _start_bias(self) -> None:
        weight, bias = self.parameter("weight_variance"), self.parameter("bias_variance")
        bias.start_at(1.0)
        arguments.without_amplitude(weight, bias)


def _fixed_point(degree: int) -> float:
    """The cosine that attracts all others under c → Jₙ(c)/Jₙ(1)."""
    one = torch.ones((), dtype=torch.float64)

    def change(c: float) -> float:
        return float(arc_cosine(one, one, c * one, degree) / arc_cosine(one, one, one, degree)) - c

    return 1.0 if degree == 1 else brentq(change, 0, 0.9, xtol=1e-300)
