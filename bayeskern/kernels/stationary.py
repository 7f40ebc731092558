"""Kernels of the scaled distance between two inputs."""

import math
from typing import Any

import torch
from scipy import special
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayeskern.kernels.base import Kernel
from bayeskern.kernels.composition import scalar
from bayeskern.kernels.features import FeatureMap, Fourier
from bayeskern.kernels.reading import per_column
from bayeskern.kernels.sampler import Sampler
from bayeskern.linalg.geometry import NEGLIGIBLE, ROUNDING, radius, spread, squared_distance, varies
from bayeskern.parameters import Parameter


class Stationary(Kernel):
    """k = profile(r²), r² = Σ (x − z)²/ℓ². A subclass needs only `profile`.

    Args:
        lengthscale: one value, or one for each column. Left out, a fit learns one for each column.
    """

    def __init__(self, lengthscale: Any = None) -> None:
        super().__init__()
        self.lengthscale: Any = Parameter.of(lengthscale, "lengthscale")

    def profile(self, r2: Tensor) -> Tensor:
        """The kernel's value, entry by entry. `r2` is always above zero, so its root has a gradient."""
        raise NotImplementedError(f"{type(self).__name__} must define profile(r2).")

    def frequency_scales(self, quantiles: Tensor) -> Tensor | None:
        """Quantiles of s, where s times a standard normal vector is a frequency at ℓ = 1.

        Defining it gives Fourier features in place of Nyström's.
        """
        return None

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        origin = z.detach().median(-2, keepdim=True).values
        v = self._coordinates(z - origin)
        return self.profile(squared_distance(v if x is z else self._coordinates(x - origin), v))

    def diag(self, x: Tensor) -> Tensor:
        return self.profile(x.new_full(x.shape[:-1], NEGLIGIBLE))

    def outer(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        r2 = ((1 - ROUNDING) * (a + b) - 2 * t).clamp_min(0) / scalar(self, "lengthscale") ** 2
        return self.profile(r2.clamp_min(NEGLIGIBLE))

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        scales = self.frequency_scales(sampler.quantiles((n_features + 1) // 2))
        if scales is None:
            return super().feature_map(x, n_features, sampler)
        return _StationaryFeatures(self, x, scales.detach(), sampler)

    def initialize(self, x: Tensor) -> None:
        lengthscale = self.parameter("lengthscale")
        lengthscale.upper_guess |= not lengthscale.is_set
        lengthscale.start_at(radius(x))

    def initialize_outer(self, a: Tensor, t: Tensor) -> None:
        variance = float(a.mean() - t.mean())
        self.parameter("lengthscale").start_at(math.sqrt(variance) if variance > 0 else 1.0)

    def forget_columns(self) -> None:
        self.lengthscale = Parameter.of(None, "lengthscale")

    def _coordinates(self, offsets: Tensor) -> Tensor:
        return offsets / per_column(self.lengthscale, "lengthscale", offsets)


class RBF(Stationary):
    """exp(−r²/2): infinitely smooth functions."""

    def profile(self, r2: Tensor) -> Tensor:
        return (-0.5 * r2).exp_()

    def frequency_scales(self, quantiles: Tensor) -> Tensor:
        return torch.ones_like(quantiles)


class Matern(Stationary):
    """A polynomial in s = √(2ν) r, times exp(−s): functions with ν − ½ derivatives.

    Args:
        nu: 0.5, 1.5, 2.5 or a higher half-integer.
    """

    def __init__(self, nu: float = 2.5, lengthscale: Any = None) -> None:
        super().__init__(lengthscale)
        if nu not in [order + 0.5 for order in range(20)]:
            raise ValueError(f"nu must be one of 0.5, 1.5, 2.5, ... 19.5; got {nu!r}. For infinity use RBF.")
        self.nu = float(nu)

    def profile(self, r2: Tensor) -> Tensor:
        return _MaternProfile.apply(r2, self.nu)

    def frequency_scales(self, quantiles: Tensor) -> Tensor:
        return (self.nu / _gamma_quantiles(self.nu, quantiles)).sqrt()


class RationalQuadratic(Stationary):
    """(1 + r²/2α)^−α: a mixture of RBF kernels of many lengthscales."""

    def __init__(self, lengthscale: Any = None, alpha: Any = None) -> None:
        super().__init__(lengthscale)
        self.alpha: Any = Parameter.of(alpha, "alpha")
        self.parameter("alpha").require_scalar("alpha")

    def profile(self, r2: Tensor) -> Tensor:
        alpha = self.alpha
        return (-alpha * torch.log1p(r2 / (2 * alpha))).exp_()

    def frequency_scales(self, quantiles: Tensor) -> Tensor:
        alpha = self.alpha.item()
        return (_gamma_quantiles(alpha, quantiles) / alpha).sqrt()


class Periodic(RBF):
    """exp(−2 Σ sin²(π(x − z)/period)/ℓ²): an RBF kernel on a circle for each column.

    Args:
        period: in the column's units. Give it: the likelihood has many optima, and a fit finds a near one.
        lengthscale: has no units; smaller values allow more detail within a period.
    """

    def __init__(self, period: Any = None, lengthscale: Any = None) -> None:
        super().__init__(lengthscale)
        self.period: Any = Parameter.of(period, "period")

    outer = Kernel.outer

    def initialize(self, x: Tensor) -> None:
        self.parameter("lengthscale").start_at(radius(x) / spread(x))
        self.parameter("period").start_at(2 * spread(x))
        # A unit step then shifts the phase by about a radian across the data, however many cycles they span.
        radians = 2 * math.pi * spread(x) * varies(x) / per_column(self.period, "period", x)
        self.parameter("period").start_at(
            1.0, unit=1 / (radians if self.period.ndim else radians.max()).clamp_min(1)
        )

    def _coordinates(self, offsets: Tensor) -> Tensor:
        phase = 2 * math.pi * offsets / per_column(self.period, "period", offsets)
        return torch.cat([super()._coordinates(phase.cos()), super()._coordinates(phase.sin())], -1)

    def forget_columns(self) -> None:
        super().forget_columns()
        self.period = Parameter.of(None, "period")


class _MaternProfile(torch.autograd.Function):
    """kᵥ = Pᵥ(s) exp(−s), in place and with dk/dr² = −ν Pᵥ₋₁(s) exp(−s)/(2ν − 2): half autograd's passes."""

    @staticmethod
    def forward(ctx: Any, r2: Tensor, nu: float) -> Tensor:
        r = r2.sqrt()
        decay = (r * -math.sqrt(2 * nu)).exp_()
        ctx.nu = nu
        ctx.save_for_backward(r, decay)
        return _matern_polynomial(r, nu, int(nu)).mul_(decay) if nu > 1 else decay

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (r, decay), nu = ctx.saved_tensors, ctx.nu
        if nu < 1:
            return (decay * upstream).div_(r).mul_(-0.5), None
        return _matern_polynomial(r, nu, int(nu) - 1, -nu / (2 * nu - 2)).mul_(decay).mul_(upstream), None


def _matern_polynomial(r: Tensor, nu: float, p: int, factor: float = 1.0) -> Tensor:
    """factor × P_{p+½}(√(2ν) r), by Horner's rule."""
    *lower, top = (factor * (8 * nu) ** (i / 2) * math.comb(p, i) / math.perm(2 * p, i) for i in range(p + 1))
    if not lower:
        return torch.full_like(r, top)
    value = torch.add(r.new_full((), lower.pop()), r, alpha=top)
    for coefficient in reversed(lower):
        torch.addcmul(r.new_full((), coefficient), value, r, out=value)
    return value


class _StationaryFeatures(Fourier):
    origin: Tensor
    scales: Tensor
    frequencies: Tensor

    def __init__(self, kernel: Stationary, x: Tensor, scales: Tensor, sampler: Sampler) -> None:
        super().__init__()
        self.kernel = kernel
        self.register_buffer("origin", x.median(0).values)  # or a change of ℓ would spin every phase
        self.register_buffer("scales", scales.to(x.device))
        dimension = kernel._coordinates(x[:1]).shape[-1]
        self.register_buffer("frequencies", sampler.normal(dimension, len(scales)).to(x.device))
        self.is_fourier = kernel.diag(x[:1]).item() == 1  # phases carry no amplitude into a product

    def phase(self, x: Tensor) -> Tensor:
        frequencies = self.frequencies * self.scales.to(self.frequencies.dtype)
        return self.kernel._coordinates(x - self.origin).to(frequencies.dtype) @ frequencies

    def forward(self, x: Tensor) -> Tensor:
        features = super().forward(x)
        return features if self.is_fourier else features * self.kernel.diag(x[:1])[0].sqrt()


def _gamma_quantiles(shape: float, quantiles: Tensor) -> Tensor:
    return torch.from_numpy(special.gammaincinv(shape, quantiles.numpy()))
