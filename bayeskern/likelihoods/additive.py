"""y = f + noise. A row's noise variance is its column's learned one, plus any that is known for the row."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from bayeskern.data.targets import Targets
from bayeskern.likelihoods.base import Likelihood, Moments, normal, normal_like
from bayeskern.linalg.geometry import varies
from bayeskern.parameters import Parameter, fixed

FLOOR = 1e-6  # the least noise, as a share of y's variance; without it, noise-free data has no best fit
NEAR_FLOOR = 1.5  # a noise within this factor of its floor has reached it
FIRST_SHARE = 0.1  # the starting noise, as a share of y's variance
MAD_TO_DEVIATION = 1.4826


class Additive(Likelihood):
    """The base of likelihoods that add noise to f. Their methods read its variance from `noise`.

    Parameters
    ----------
    noise_variance : float, array, Parameter or None
        The learned part's start. It is a tenth of y's variance, or zero if each row's own is known.

    Attributes
    ----------
    reach : float
        Targets beyond so many robust deviations count as that far when starting values are chosen.

    Examples
    --------
    >>> class Laplace(bk.likelihoods.Additive):
    ...     def distribution(self, f, noise_variance=None):
    ...         return torch.distributions.Laplace(f, (self.noise(noise_variance) / 2).sqrt())
    """

    is_linear, reach = True, math.inf
    _typical: Tensor | None  # the mean of the training rows' known variances, which stands in for a new row's

    def __init__(self, noise_variance: Any = None) -> None:
        super().__init__()
        self.noise_variance: Any = Parameter.of(noise_variance, "noise_variance", constraint="nonnegative")
        self.register_buffer("_typical", None)

    def noise(self, noise_variance: Tensor | None = None) -> Tensor:
        """The learned variance plus a row's known `noise_variance`, or else the training rows' mean one.

        If the fit was given no known variances, a given one replaces the learned variance instead.
        """
        noises, typical = self._noises, self._buffers["_typical"]
        learned = noises[0].value if len(noises) == 1 else torch.stack([noise.value for noise in noises])
        if typical is None:
            return learned if noise_variance is None else noise_variance
        return learned + (typical if noise_variance is None else noise_variance)

    def check(self, y: Tensor, **known: Tensor) -> None:
        """Any number will do."""

    def initialize(self, y: Tensor, **known: Tensor) -> Moments:
        tame, given = self._tamed(y, **known), self.parameter("noise_variance")
        units = tame.std(0, correction=0).where(varies(tame), tame[0].abs().where(tame[0] != 0, 1.0))
        if known:
            self._typical = known["noise_variance"].mean(0)
        if known and not given.is_set and given.prior is None:
            given = Parameter.of(fixed(y.new_zeros(())), "noise_variance", constraint="nonnegative")
        noises = _one_for_each(given, len(units))
        for noise, unit in zip(noises, units.tolist(), strict=True):
            noise.start_at(FIRST_SHARE * unit**2)
            noise.floor = min(FLOOR * unit**2, float(noise.start) / 2)
        self.noise_variance = noises[0] if len(noises) == 1 else nn.ModuleList(noises)
        return tame.mean(0), units

    def prior_variance(self, y: Tensor, prior_mean: Tensor, **known: Tensor) -> Tensor:
        return (self._tamed(y, **known) - prior_mean).square().mean(0).maximum(FLOOR * self._units**2)

    def pseudo_observations(self, y: Tensor, **known: Tensor) -> None:
        return None

    def attributes(self) -> dict[str, Tensor]:
        return {"noise_variance": self.distribution(0 * self.noise()).variance}

    def _tamed(self, y: Tensor, noise_variance: Tensor | None = None) -> Tensor:
        """The columns that starting values come from: very noisy rows and outliers are pulled in."""
        if noise_variance is not None:
            centre, spread = _centre_and_spread(y)
            usual = noise_variance.median(0).values.maximum(spread.square())
            y = y.where(noise_variance <= usual, centre + (y - centre) * (usual / noise_variance).sqrt())
        if math.isfinite(self.reach):
            centre, spread = _centre_and_spread(y)
            y = y.clamp(centre - self.reach * spread, centre + self.reach * spread)
        return y

    @property
    def _noises(self) -> list[Any]:
        noise: Any = self._modules["noise_variance"]
        return [noise] if isinstance(noise, Parameter) else list(noise)

    def _require_noise(self) -> None:
        if (self.noise(**self._known) == 0).any():
            raise ValueError(
                "Only exact inference with Gaussian noise can take noise_variance=0, in any row. "
                "Give a small positive value."
            )

    def _latent_noise(self) -> float:
        return float((self.noise() * (self._unit / self._units).square()).mean())

    def _floor_reached(self) -> float:
        floors = [n.floor for n in self._noises if not n.is_fixed and n.value < NEAR_FLOOR * n.floor]
        return max(floors, default=0.0) if self._typical is None else 0.0


class Gaussian(Additive):
    """Normal noise, the only kind that exact inference can fit.

    Parameters
    ----------
    noise_variance : float, array, Parameter or None
        As the estimator's argument of this name.

    Examples
    --------
    >>> likelihood = bk.likelihoods.Gaussian(bk.fixed(0.01))
    >>> bk.GPRegressor(likelihood=likelihood).fit([[0], [1], [2]], [0.0, 0.8, 0.9]).noise_variance_
    0.01
    """

    aliases, is_log_concave = ("normal",), True

    def transformed(self, y: Tensor) -> Tensor:
        """g(`y`), which is f plus the noise. Only a subclass such as `BoxCox` changes y."""
        return y

    def untransformed(self, z: Tensor) -> Tensor:
        """g⁻¹(`z`)."""
        return z

    def log_slope(self, y: Tensor) -> Tensor:
        """log g′(`y`)."""
        return torch.zeros_like(y)

    def distribution(self, f: Tensor, noise_variance: Tensor | None = None) -> Distribution:
        return normal(f, self.noise(noise_variance))

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        precision, residual = self.noise(**known).reciprocal(), y - mean
        return 0.5 * ((precision * (0.5 / math.pi)).log() - precision * (residual * residual + variance))

    def is_conjugate(self, y: Targets) -> bool:
        return y.censored is None

    def marginal(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        return normal(mean, variance + self.noise(**known))

    def sample(self, f: Tensor, generator: np.random.Generator, **known: Tensor) -> Tensor:
        return f + self.noise(**known).sqrt() * normal_like(f, generator)

    def attributes(self) -> dict[str, Tensor]:
        return {"noise_variance": self.noise()}

    def _absorb(self, excess: float) -> float:
        before = self.noise().detach()
        for noise, scale in zip(self._noises, (self._units / self._unit).tolist(), strict=True):
            if noise.raw is not None:
                room = float(noise.value.detach()) - noise.floor or math.inf
                noise.raw.detach().add_(math.log1p(excess * scale**2 / room))
        return excess if self.noise().equal(before) else 0.0


def _centre_and_spread(y: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's median, and its deviation as the median distance of the values that differ from it."""
    centre = y.median(0).values
    distances = (y - centre).abs()
    median_distance = distances.where(distances > 0, math.nan).nanmedian(0).values
    return centre, MAD_TO_DEVIATION * median_distance.nan_to_num()


def _one_for_each(given: Parameter, columns: int) -> list[Parameter]:
    """Scalar parameters, so that each can have the floor that suits its column."""
    if columns == 1:
        return [given.require_scalar("noise_variance")]
    copies = [copy.deepcopy(given) for _ in range(columns)]
    for parameter, start in zip(copies, given.value.detach().expand(columns), strict=True):
        parameter.start = start.clone()
        parameter.raw = None if given.is_fixed else nn.Parameter(torch.zeros_like(start))
    return copies
