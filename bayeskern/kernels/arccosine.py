"""The arc-cosine kernels of Cho & Saul (2009): infinitely wide layers of rectified powers."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import logsigmoid, normalize, pad

from bayeskern.glossary import documented
from bayeskern.kernels.base import whole_number
from bayeskern.kernels.dot_product import DotProduct
from bayeskern.kernels.features import FeatureMap, Projection
from bayeskern.kernels.polar import LOG_LIMIT, LOG_ZERO, Polar, is_zero, log
from bayeskern.kernels.reading import per_column
from bayeskern.kernels.sampler import Sampler
from bayeskern.linalg.geometry import ROUNDING, angle, cosine, inverse_root, root
from bayeskern.linalg.terms import Term
from bayeskern.parameters import Parameter


@documented
class ArcCosine(DotProduct):
    """kₙ = 2 E[Θ(w·x) Θ(w·z) (w·x)ⁿ (w·z)ⁿ] = (ab)^(n/2) Jₙ(θ)/π, with a bias added to each inner product.

    Parameters
    ----------
    degree : int, default=1
        n. 0 is a step, 1 a ReLU, and higher degrees are smoother.
    bias_variance : float or Parameter, optional
        It reads as 0 when left out, until a fit starts it at 1.

    Attributes
    ----------
    weight_variance, bias_variance, centre : Tensor

    Examples
    --------
    >>> bk.kernels.ArcCosine(0).gram([[1.0, 0.0]], [[0.0, 1.0]]).round(3)
    array([[0.5]])
    """

    def __init__(
        self, degree: int = 1, weight_variance: Any = None, bias_variance: Any = None, centre: Any = None
    ) -> None:
        super().__init__(weight_variance, centre)
        self.degree = whole_number(degree, "degree", minimum=0)
        bias = Parameter.of(bias_variance, "bias_variance", default=0.0, constraint="nonnegative")
        self.bias_variance: Any = bias.require_scalar("bias_variance")

    def of_products(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        bias = self.bias_variance
        a, b, t = (t + bias,) * 3 if a is b is t else (a + bias, b + bias, t + bias)
        return arc_cosine(a, b, t, self.degree)

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        if self.degree == 0:
            return 1 - angle(self._with_bias(x), self._with_bias(z)) / math.pi
        return super().forward(x, z)

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        return _RectifiedPowers(self, sampler.normal(x.shape[1] + 1, n_features).to(x.device))

    def initialize(self, x: Tensor) -> None:
        super().initialize(x)
        self.parameter("bias_variance").start_at(1.0)

    def initialize_outer(self, a: Tensor, t: Tensor) -> None:
        super().initialize_outer(a, t)
        self.parameter("bias_variance").start_at(1.0)

    def _terms(self, x: Tensor, z: Tensor) -> Iterator[Term]:
        is_plain = (type(self).forward, type(self).of_products) == (ArcCosine.forward, ArcCosine.of_products)
        if self.degree != 1 or not is_plain:
            return super()._terms(x, z)
        u = self._with_bias(x)
        return iter([Term(x.new_ones(()), FirstDegree.apply, u, u if x is z else self._with_bias(z))])

    def _with_bias(self, x: Tensor) -> Tensor:
        return torch.cat([self.coordinates(x), root(self.bias_variance).expand(*x.shape[:-1], 1)], -1)

    def _polar(self, x: Tensor, z: Tensor) -> Polar:
        if self.degree == 0:
            return super()._polar(x, z)
        u, v = self._with_bias(x), self._with_bias(z)
        a, b = u.square().sum(-1)[..., :, None], v.square().sum(-1)[..., None, :]
        return self._rectify(Polar.of(a, b, u @ v.mT))

    def _outer_polar(self, inner: Polar) -> Polar:
        log_weight, log_bias = log(self._outer_weight()), log(self.bias_variance)
        log_a, log_b = inner.log_a + log_weight, inner.log_b + log_weight
        # Each squared length splits between signal and bias, with these log odds.
        odds_a, odds_b = log_a - log_bias, log_b - log_bias
        signal, bias = (((logsigmoid(s * odds_a) + logsigmoid(s * odds_b)) / 2).exp() for s in (1, -1))
        return self._rectify(
            Polar(log_a.logaddexp(log_bias), log_b.logaddexp(log_bias), inner.c * signal + bias)
        )

    def _rectify(self, linear: Polar) -> Polar:
        n, zeros = self.degree, is_zero(linear.log_a) | is_zero(linear.log_b)
        # A cosine of 1 is at its maximum. Its gradient there is rounding, which each layer would multiply.
        shape = Angular.apply(linear.c.masked_fill(linear.c > 1 - ROUNDING, 1).masked_fill(zeros, 0), n)
        log_a, log_b = (
            (_log_peak(n) + n * log_square)
            .clamp(-LOG_LIMIT, LOG_LIMIT)
            .masked_fill(is_zero(log_square), LOG_ZERO if n else math.log(0.5))
            for log_square in (linear.log_a, linear.log_b)
        )
        return Polar(log_a, log_b, shape.masked_fill(zeros, 0) if n else shape * (-(log_a + log_b) / 2).exp())


def arc_cosine(a: Tensor, b: Tensor, t: Tensor, n: int) -> Tensor:
    """The arc-cosine kernel kₙ, entry by entry.

    Parameters
    ----------
    a, b, t : Tensor
        The products x·x, z·z and x·z, in shapes that broadcast together.
    n : int
        The degree.
    """
    if n == 1:
        return t.clone() if a is b is t else _FirstDegreeOfProducts.apply(a, b, t)
    shape = Angular.apply(cosine(a, b, t), n)
    return shape if n == 0 else (root(a) * math.exp(_log_peak(n) / n) * root(b)) ** n * shape


class _FirstDegreeOfProducts(torch.autograd.Function):
    """k₁ = t k₀ + s, where s = √(ab) sin θ/π. Its gradient in (a, b, t) is (s/2a, s/2b, k₀).

    At a zero vector k₁ has a kink, and this gives the mean of the one-sided gradients.
    """

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        over_a, over_b = inverse_root(a), inverse_root(b)
        c = _snapped((t * over_a * over_b).neg_())
        k0 = c.acos().div_(math.pi)
        s = (1 - c).mul_(c.add_(1)).sqrt_().mul_(a * over_a).mul_((b * over_b).div_(math.pi))
        ctx.save_for_backward(a, b, t, k0, s, over_a, over_b)
        return s.addcmul(t, k0).clamp_min_(0)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        a, b, t, k0, s, over_a, over_b = ctx.saved_tensors
        if torch.is_grad_enabled():  # for a second derivative, which would take the saved parts as constant
            k0, over_a, over_b = arc_cosine(a, b, t, 0), inverse_root(a), inverse_root(b)
            s = _FirstDegreeOfProducts.apply(a, b, t) - t * k0
        along = upstream * s
        of_a, of_b = (along.sum_to_size(over.shape) * (over * over / 2) for over in (over_a, over_b))
        return of_a, of_b, upstream * k0


class Angular(torch.autograd.Function):
    """Jₙ(c)/Jₙ(1) for c = cos θ. Autograd through an arc cosine is NaN at c = ±1; dJₙ/dc = n² Jₙ₋₁ is not."""

    @staticmethod
    def forward(ctx: Any, cosines: Tensor, n: int) -> Tensor:
        ctx.save_for_backward(cosines)
        ctx.n = n
        c = _snapped(cosines)
        value = (-c).acos_().div_(math.pi)
        if n > 0:
            s2 = (1 - c).mul_(1 + c)
            previous, value = value, s2.sqrt().div_(math.pi).addcmul_(c, value)
            for k in range(1, n):
                previous, value = value, (c * value).addcmul_(s2, previous, value=k * k / (4 * k * k - 1))
        return value.clamp_min_(0)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (cosines,), n = ctx.saved_tensors, ctx.n
        if n == 0:  # 1/(π sin θ), taken as zero where it is infinite
            c = _snapped(cosines)
            return upstream * inverse_root((1 - c) * (1 + c)) / math.pi, None
        return upstream * n * n / (2 * n - 1) * Angular.apply(cosines, n - 1), None


class FirstDegree(torch.autograd.Function):
    """k₁(u, v) for training, in a third of autograd's passes: ∂k₁/∂u = k₀ v + |v| sin θ û/π."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, v: Tensor) -> Tensor:
        (a, u_hat), (b, v_hat) = _length_and_direction(u), _length_and_direction(v)
        c = (u_hat @ v_hat.mT).clamp_(-1, 1)
        k0 = c.acos().div_(-math.pi).add_(1)
        sine = (1 - c).mul_(1 + c).sqrt_().div_(math.pi)
        ctx.save_for_backward(u, v, k0, sine)
        return c.mul_(k0).add_(sine).clamp_min_(0).mul_(a).mul_(b.mT)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        u, v, k0, sine = ctx.saved_tensors
        (a, u_hat), (b, v_hat) = _length_and_direction(u), _length_and_direction(v)
        across, along = upstream * k0, upstream * sine
        return across @ v + (along @ b) * u_hat, across.mT @ u + (along.mT @ a) * v_hat


def _length_and_direction(rows: Tensor) -> tuple[Tensor, Tensor]:
    squares = rows.square().sum(-1, keepdim=True)
    return root(squares), rows * inverse_root(squares)


class _RectifiedPowers(FeatureMap):
    """φ = √(2/M) Θ(Wx) (Wx)ⁿ."""

    _takes_batches = True

    def __init__(self, kernel: ArcCosine, frequencies: Tensor) -> None:
        super().__init__()
        self.kernel = kernel
        self.frequencies = nn.Buffer(frequencies)

    def forward(self, x: Tensor) -> Tensor:
        kernel, frequencies = self.kernel, self.frequencies
        n, scale = kernel.degree, math.sqrt(2 / frequencies.shape[-1])
        if n == 0:
            # A step has no gradient to learn by, so it borrows that of tanh (Bengio et al. 2013).
            soft = (2 * normalize(kernel._with_bias(x).to(frequencies.dtype), dim=-1) @ frequencies).tanh()
            return scale * (1 + soft.detach().sign() + (soft - soft.detach())) / 2
        rectified = self._projected(x, scale ** (1 / n)).relu_()
        return rectified if n == 1 else rectified**n

    def _projected(self, x: Tensor, factor: float) -> Tensor:
        kernel, frequencies = self.kernel, self.frequencies
        if type(kernel).coordinates is not DotProduct.coordinates:
            return (factor * kernel._with_bias(x)).to(frequencies.dtype) @ frequencies
        offsets = pad(x - per_column(kernel.centre, "centre", x), (0, 1), value=1.0)
        weights = per_column(kernel.weight_variance, "weight_variance", x).expand(x.shape[-1])
        scales = factor * root(torch.hstack([weights, kernel.bias_variance]))
        return Projection.apply(offsets, scales, frequencies)


def _snapped(c: Tensor) -> Tensor:
    """Cosines within rounding of ±1 become ±1: with depth, an error of 1e-16 there would grow to 0.07."""
    return torch.where(c.abs() > 1 - ROUNDING, c.sign(), c)


def _log_peak(n: int) -> float:
    """log (2n − 1)!!, the diagonal at a unit vector."""
    return sum(math.log(2 * k - 1) for k in range(1, n + 1))
