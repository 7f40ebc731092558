"""y = f + noise. A row's noise variance is a learned one for its column, plus any that is known for the row.

Known variances travel with the targets, so that every minibatch, fold and sample of rows keeps its own.
"""

import copy
import math
from typing import Any, Self

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor, nn
from torch.distributions import Distribution

from bayeskern.likelihoods.base import normal_like
from bayeskern.likelihoods.distributions import NormalPlusT
from bayeskern.likelihoods.regression import Regression, columns_of, deviation
from bayeskern.linalg.geometry import varies
from bayeskern.parameters import Parameter, fixed

FLOOR = 1e-6  # of a column's variance; without one, the likelihood of noise-free data has no maximum
MAD_TO_DEVIATION = 1.4826


def with_known_noise(y: Tensor, known: Tensor | None) -> Tensor:
    """Targets as a program takes them: with known variances, pairs of shape (rows, outputs, 2)."""
    return y if known is None else torch.stack([columns_of(y), columns_of(known).to(y.device)], -1)


class PerColumn(nn.ModuleList):
    """Scalar parameters, each with the floor that suits its column, read as one row."""

    @property
    def value(self) -> Tensor:
        return torch.stack([parameter.value for parameter in self])[None]  # type: ignore[misc]


class Additive(Regression):
    support = constraints.real
    known: Tensor | None
    """The training rows' variances, of shape (rows, outputs)."""
    typical: Tensor | None
    """Their mean, which stands in for a new row's."""

    def __init__(self, y: Tensor, noise_variance: Any = None, known: Tensor | None = None) -> None:
        """`noise_variance` starts the learned part. Left out beside `known`, there is none."""
        y, known = columns_of(y), None if known is None else columns_of(known)
        tame = self._tamed(y, known)
        units = tame.std(0, correction=0).where(varies(tame), tame[0].abs().where(tame[0] != 0, 1.0))
        super().__init__(tame.mean(0), units)
        self.register_buffer("known", known)
        self.register_buffer("typical", None if known is None else known.mean(0))
        given = fixed(0.0) if noise_variance is None and known is not None else noise_variance
        noises = _one_for_each(Parameter.of(given, "noise_variance", constraint="nonnegative"), len(units))
        for noise, unit in zip(noises, units.tolist(), strict=True):
            noise.start_at(0.1 * unit**2)
            noise.floor = min(FLOOR * unit**2, float(noise.start) / 2)
        self.noise_variance = noises[0] if len(noises) == 1 else PerColumn(noises)

    def targets_and_noise(self, x: Tensor, y: Any) -> tuple[Any, Tensor]:
        noise, known = self.noise_variance.value, self.known
        if y is not None and y.ndim == 3:
            y, known = y[..., 0].squeeze(1), y[..., 1]
        elif known is not None and len(known) != len(x):
            if y is not None:
                raise ValueError(
                    f"The model knows the noise variances of {len(known)} rows, but was given {len(x)}. "
                    "Take its arguments from to_tensors(X, y, noise_variance=...), and slice those."
                )
            known = self.typical.expand(len(x), -1)  # type: ignore[union-attr]
        return y, noise if known is None else noise + known.squeeze(1)

    def predictive_noise(self, mean: Tensor, known: Tensor | None = None) -> Tensor:
        """A `known` variance takes the place of the typical one; if the fit knew none, of all the noise."""
        if known is None:
            return self.usual_noise
        return known if self.typical is None else known + self.noise_variance.value

    @property
    def usual_noise(self) -> Tensor:
        noise = self.noise_variance.value
        return noise if self.typical is None else noise + self.typical

    @property
    def latent_noise(self) -> float:
        return float((self.usual_noise / self._scales.square()).mean())

    @property
    def floor_reached(self) -> float:
        floors = [n.floor for n in self._noises if not n.is_fixed and n.value < 1.5 * n.floor]
        return max(floors, default=0.0) if self.known is None else 0.0

    def follow(self, fresh: Self) -> None:
        self.known, self.typical = fresh.known, fresh.typical

    def require_noise(self) -> None:
        if (self.noise_variance.value + (0 if self.known is None else self.known.amin(0)) == 0).any():
            raise ValueError(
                "Only exact inference with Gaussian noise can take noise_variance=0, in any row. "
                "Give a small positive value."
            )

    def prior_variance(self, y: Tensor, prior_mean: Tensor) -> float:
        tame = self._tamed(*y.unbind(-1)) if y.ndim == 3 else self._tamed(columns_of(y), None)
        return max(float((tame / self._scales - prior_mean).square().mean()), FLOOR * self.unit**2)

    def _tamed(self, y: Tensor, known: Tensor | None) -> Tensor:
        """The columns that starting values come from: rows known to be very noisy are pulled in."""
        if known is None:
            return y
        centre, spread = _centre_and_spread(y)
        usual = known.median(0).values.maximum(spread.square())
        return y.where(known <= usual, centre + (y - centre) * (usual / known).sqrt())

    @property
    def _noises(self) -> list[Any]:
        noise = self.noise_variance
        return list(noise) if isinstance(noise, PerColumn) else [noise]

    @property
    def _scales(self) -> Tensor:
        return self._noises[0].start.new_ones(1) if self.scales is None else self.scales


class Gaussian(Additive):
    conjugate = curves_down = True

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, noise: Any = None) -> Tensor:
        mean, variance = self._like_targets(mean, variance)
        precision, residual = noise.reciprocal(), y - mean
        return 0.5 * ((precision * (0.5 / math.pi)).log() - precision * (residual * residual + variance))

    def residual_variance(self, response: Tensor, noise: Tensor) -> Tensor:
        return noise

    def absorb(self, excess: float) -> float:
        before = self.noise_variance.value.detach()
        for noise, scale in zip(self._noises, self._scales.tolist(), strict=True):
            if noise.raw is not None:
                room = float(noise.value.detach()) - noise.floor or math.inf
                noise.raw.detach().add_(math.log1p(excess * scale**2 / room))
        return excess if self.noise_variance.value.equal(before) else 0.0

    def _given_normal(self, mean: Tensor, variance: Tensor, noise: Tensor | None) -> Distribution:
        return _normal(mean, variance if noise is None else variance + noise)

    def _given_value(self, f: Tensor, noise: Tensor | None, generator: np.random.Generator) -> Tensor:
        return f if noise is None else f + noise.sqrt() * normal_like(f, generator)


class StudentT(Additive):
    """`noise` is the squared scale. The degrees of freedom stay above 2, so that a variance exists."""

    LEAST, START, MOST = 2.1, 4.0, 100.0
    curves_down = True

    def __init__(self, y: Tensor, noise_variance: Any = None, known: Tensor | None = None) -> None:
        super().__init__(y, noise_variance, known)
        self.raw_freedom = nn.Parameter(torch.zeros(y.shape[1:], dtype=torch.float64))

    @property
    def degrees_of_freedom(self) -> Tensor:
        start = math.log((self.START - self.LEAST) / (self.MOST - self.START))
        return self.LEAST + (self.MOST - self.LEAST) * torch.sigmoid(start + self.raw_freedom)

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, noise: Any = None) -> Tensor:
        """A lower bound, by Jensen's inequality. Unlike the expectation it curves down, even at an outlier.

        So a natural-gradient step is one of reweighted least squares, and cannot overshoot.
        """
        (mean, variance), nu = self._like_targets(mean, variance), self.degrees_of_freedom
        penalty = (((y - mean).square() + variance) / (nu * noise)).log1p()
        constant = ((nu + 1) / 2).lgamma() - (nu / 2).lgamma() - (math.pi * nu * noise).log() / 2
        return constant - (nu + 1) / 2 * penalty

    def residual_variance(self, response: Tensor, noise: Tensor) -> Tensor:
        return noise / (1 - 2 / self.degrees_of_freedom)

    def _tamed(self, y: Tensor, known: Tensor | None) -> Tensor:
        """However far an outlier lies, it starts the fit as one at three deviations would."""
        y = super()._tamed(y, known)
        centre, spread = _centre_and_spread(y)
        return y.clamp(centre - 3 * spread, centre + 3 * spread)

    def _given_normal(self, mean: Tensor, variance: Tensor, noise: Tensor | None) -> Distribution:
        if noise is None:
            return _normal(mean, variance)
        scale = deviation(noise.maximum(1e-12 * variance))  # a new row may be given no noise at all
        return NormalPlusT(mean, variance, scale, self.degrees_of_freedom.to(mean.device))

    def _given_value(self, f: Tensor, noise: Tensor | None, generator: np.random.Generator) -> Tensor:
        if noise is None:
            return f
        standard = generator.standard_t(self.degrees_of_freedom.numpy(force=True), f.shape)
        return f + noise.sqrt() * torch.from_numpy(standard).to(f.device)


def _normal(mean: Tensor, variance: Tensor) -> Distribution:
    return dist.Normal(mean, deviation(variance), validate_args=False)  # the caller names a row with NaN


def _centre_and_spread(y: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's median, and its deviation as the median distance of the values that differ from it."""
    centre = y.median(0).values
    distances = (y - centre).abs()
    return centre, MAD_TO_DEVIATION * distances.where(distances > 0, math.nan).nanmedian(
        0
    ).values.nan_to_num()


def _one_for_each(given: Parameter, columns: int) -> list[Parameter]:
    if columns == 1:
        return [given.require_scalar("noise_variance")]
    copies = [copy.deepcopy(given) for _ in range(columns)]
    for parameter, start in zip(copies, given.value.detach().expand(columns), strict=True):
        parameter.start = start.clone()
        parameter.raw = None if given.is_fixed else nn.Parameter(torch.zeros_like(start))
    return copies
