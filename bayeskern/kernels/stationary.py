"""Kernels of the scaled distance between two inputs."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from scipy import special
from torch import Tensor, nn

from bayeskern.data.table import Column
from bayeskern.glossary import documented
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.composition import scalar
from bayeskern.kernels.features import FeatureMap, Fourier, Projection
from bayeskern.kernels.profiles import LOG2_E, MaternProfile, gaussian, matern
from bayeskern.kernels.reading import per_column
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.times import mark_length
from bayeskern.linalg.geometry import NEGLIGIBLE, ROUNDING, lifted, lifted_distance, radius, spread, varies
from bayeskern.linalg.radial import ClosedForm, Radial
from bayeskern.linalg.terms import Term
from bayeskern.parameters import Parameter

ORIGIN_ROWS = 64  # whose median is subtracted from all rows, so that distances keep their digits
MATERN_ORDERS = [order + 0.5 for order in range(20)]
LONGEST_PERIOD = 1e3  # deviations of the column; a longer duration shows that the column is not in seconds


class Stationary(Kernel):
    """k = profile(r²), r² = Σ (x − z)²/ℓ². A subclass needs only `profile`.

    Parameters
    ----------
    lengthscale : float, duration, array-like or Parameter, optional
        ℓ, one value or one for each column. Left out, a fit learns one for each column.

    Attributes
    ----------
    lengthscale : Tensor

    Examples
    --------
    >>> class Cauchy(bk.kernels.Stationary):
    ...     def profile(self, r2):
    ...         return 1 / (1 + r2)
    >>> Cauchy(2.0).gram([[0.0]], [[2.0]]).round(3)
    array([[0.5]])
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
        return self.profile(lifted_distance(*self._lifted(x, z)))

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

    def search_coordinates(self, x: Tensor) -> list[Tensor]:
        return [self._coordinates(x)]

    # The parameter that is in the columns' units, and its least plausible size, in steps between dates.
    _length = "lengthscale", 0.02

    def _resolved(self, columns: Sequence[Column]) -> Kernel:
        if isinstance(length := self._modules.get(self._length[0]), Parameter):
            self._require_unit(length, columns)
            mark_length(length, columns)
        return super()._resolved(columns)

    def _require_unit(self, length: Parameter, columns: Sequence[Column]) -> None:
        """On dates, a plain number is in seconds. One far below their spacing was meant in another unit."""
        name, steps = self._length
        if self._arguments.get(name) is None or length.is_duration:
            return
        usual = length.prior.over(length.start).mean if length.prior and not length.is_set else length.start
        for column in columns:
            if column.spacing and not usual.ndim and not usual >= steps * column.spacing:
                raise ValueError(
                    f"Column {column.name!r} holds {column.time} at least {column.spacing:g} s apart, so "
                    f"{name}={length!r} would be in seconds. Give its unit: pandas.Timedelta(days=...)."
                )

    def initialize(self, x: Tensor) -> None:
        lengthscale = self.parameter("lengthscale")
        lengthscale.upper_guess = True
        lengthscale.start_at(radius(x))

    def initialize_outer(self, a: Tensor, t: Tensor) -> None:
        variance = float(a.mean() - t.mean())
        self.parameter("lengthscale").start_at(math.sqrt(variance) if variance > 0 else 1.0)

    def forget_columns(self) -> None:
        self.lengthscale = Parameter.of(None, "lengthscale")

    def _terms(self, x: Tensor, z: Tensor) -> Iterator[Term]:
        yield Term(x.new_ones(()), Radial(self.profile, self._closed_form()), *self._lifted(x, z))

    def _closed_form(self) -> ClosedForm | None:
        """A tuned version of `profile` that also gives its derivative, if there is one."""
        return None

    def _lifted(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Rows from which `lifted_distance` gives r²."""
        origin = z.detach()[..., :: 1 + z.shape[-2] // ORIGIN_ROWS, :].median(-2, keepdim=True).values
        v = self._coordinates(z - origin)
        return lifted(v if x is z else self._coordinates(x - origin), v)

    def _coordinates(self, offsets: Tensor) -> Tensor:
        return offsets / per_column(self.lengthscale, "lengthscale", offsets)


@documented
class RBF(Stationary):
    """exp(−r²/2): infinitely smooth functions.

    Attributes
    ----------
    lengthscale : Tensor

    Examples
    --------
    >>> bk.kernels.RBF(2.0).gram([[0.0]], [[2.0]]).round(3)
    array([[0.607]])
    """

    def profile(self, r2: Tensor) -> Tensor:
        return (r2 * (-LOG2_E / 2)).exp2_()  # exp(−r²/2), by the faster exp2

    def frequency_scales(self, quantiles: Tensor) -> Tensor:
        return torch.ones_like(quantiles)

    def _closed_form(self) -> ClosedForm | None:
        return gaussian if type(self).profile is RBF.profile else None


@documented
class Matern(Stationary):
    """A polynomial in s = √(2ν) r, times exp(−s): functions with ν − ½ derivatives.

    Parameters
    ----------
    nu : float, default=2.5
        ν: 0.5, 1.5, 2.5 or a higher half-integer.

    Attributes
    ----------
    lengthscale : Tensor

    Examples
    --------
    >>> bk.kernels.Matern(0.5).gram([[0.0]], [[1.0]]).round(3)
    array([[0.368]])
    """

    def __init__(self, nu: float = 2.5, lengthscale: Any = None) -> None:
        super().__init__(lengthscale)
        if nu not in MATERN_ORDERS:
            raise ValueError(f"nu must be one of 0.5, 1.5, 2.5, ... 19.5; got {nu!r}. For infinity use RBF.")
        self.nu = float(nu)

    def profile(self, r2: Tensor) -> Tensor:
        return MaternProfile.apply(r2, self.nu)

    def frequency_scales(self, quantiles: Tensor) -> Tensor:
        return (self.nu / _gamma_quantiles(self.nu, quantiles)).sqrt()

    def _closed_form(self) -> ClosedForm | None:
        # At ν = ½ the derivative is infinite between equal rows, where only the distance's floor cancels it.
        return partial(matern, self.nu) if type(self).profile is Matern.profile and self.nu > 1 else None


@documented
class RationalQuadratic(Stationary):
    """(1 + r²/2α)^−α: a mixture of RBF kernels of many lengthscales.

    Parameters
    ----------
    alpha : float or Parameter, optional
        α. Smaller values mix a wider range of lengthscales.

    Attributes
    ----------
    lengthscale, alpha : Tensor

    Examples
    --------
    >>> bk.kernels.RationalQuadratic(alpha=2.0).gram([[0.0]], [[2.0]]).round(3)
    array([[0.25]])
    """

    def __init__(self, lengthscale: Any = None, alpha: Any = None) -> None:
        super().__init__(lengthscale)
        self.alpha: Any = Parameter.of(alpha, "alpha")
        self.parameter("alpha").require_scalar("alpha")

    def profile(self, r2: Tensor) -> Tensor:
        alpha = self.alpha
        return (-LOG2_E * alpha * torch.log1p(r2 / (2 * alpha))).exp2_()  # (1 + r²/2α)^−α

    def frequency_scales(self, quantiles: Tensor) -> Tensor:
        alpha = self.alpha.item()
        return (_gamma_quantiles(alpha, quantiles) / alpha).sqrt()


class Periodic(RBF):
    """exp(−2 Σ sin²(π(x − z)/period)/ℓ²): an RBF kernel on a circle for each column.

    Parameters
    ----------
    period : float, duration, array-like or Parameter, optional
        In the column's units. Left out, a fit starts from the clearest cycle in the targets. A given value
        may be rough: a GP moves it to a clear cycle between 0.56 and 1.8 times as long, unless it is fixed.
    lengthscale : float, array-like or Parameter, optional
        ℓ, which has no units. Smaller values allow more detail within a period.

    Attributes
    ----------
    period, lengthscale : Tensor

    Examples
    --------
    >>> bk.kernels.Periodic(7.0).gram([[0.0]], [[3.5], [7.0]]).round(3)
    array([[0.135, 1.   ]])
    """

    def __init__(self, period: Any = None, lengthscale: Any = None) -> None:
        super().__init__(lengthscale)
        self.period: Any = Parameter.of(period, "period")

    outer = Kernel.outer

    _length = "period", 2.0

    def initialize(self, x: Tensor) -> None:
        period = self.parameter("period")
        if period.is_duration and (varies(x) & (self.period.min() > LONGEST_PERIOD * spread(x))).all():
            raise ValueError(
                "period is a duration, but the column spans far fewer seconds. If it holds years or days, "
                "convert it with pandas.to_datetime, or give period as a number in its units."
            )
        self.parameter("lengthscale").start_at(radius(x) / spread(x))
        period.start_at(2 * spread(x))
        # A unit step then shifts the phase by about a radian across the data, however many cycles they span.
        radians = 2 * math.pi * spread(x) * varies(x) / per_column(self.period, "period", x)
        period.start_at(1.0, unit=1 / (radians if self.period.ndim else radians.max()).clamp_min(1))

    def _coordinates(self, offsets: Tensor) -> Tensor:
        phase = 2 * math.pi * offsets / per_column(self.period, "period", offsets)
        return torch.cat([super()._coordinates(phase.cos()), super()._coordinates(phase.sin())], -1)

    def forget_columns(self) -> None:
        super().forget_columns()
        self.period = Parameter.of(None, "period")


class _StationaryFeatures(Fourier):
    def __init__(self, kernel: Stationary, x: Tensor, scales: Tensor, sampler: Sampler) -> None:
        super().__init__()
        self.kernel = kernel
        self.origin = nn.Buffer(x.median(0).values)  # or a change of ℓ would spin every phase
        self.scales = nn.Buffer(scales.to(x.device))
        dimension = kernel._coordinates(x[:1]).shape[-1]
        self.frequencies = nn.Buffer(sampler.normal(dimension, len(scales)).to(x.device))
        self.is_fourier = kernel.diag(x[:1]).item() == 1  # products add phases, which needs k(x, x) = 1

    def phase(self, x: Tensor) -> Tensor:
        kernel, offsets = self.kernel, x - self.origin
        frequencies = self.frequencies * self.scales.to(self.frequencies.dtype)
        if type(kernel)._coordinates is Stationary._coordinates:
            scales = per_column(kernel.lengthscale, "lengthscale", x).reciprocal()
            return Projection.apply(offsets, scales, frequencies)
        return kernel._coordinates(offsets).to(frequencies.dtype) @ frequencies

    def forward(self, x: Tensor) -> Tensor:
        features = super().forward(x)
        return features if self.is_fourier else features * self.kernel.diag(x[:1])[0].sqrt()


def _gamma_quantiles(shape: float, quantiles: Tensor) -> Tensor:
    return torch.from_numpy(special.gammaincinv(shape, quantiles.numpy()))
