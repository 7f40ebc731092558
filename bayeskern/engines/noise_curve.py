"""Noise that varies with the predicted mean and with a few columns, fitted to the errors of left-out rows."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import chdtrc
from torch import Tensor

from bayeskern.engines.lookup import places_in
from bayeskern.kernels.groups import common_categories
from bayeskern.likelihoods.base import Moments

# Prior deviations: of the log noise, of its change from knot to knot, and of the log factor on f's variance.
LEVEL_DEVIATION, SLOPE_DEVIATION, SPREAD_DEVIATION = 2.0, 1.0, 0.5
ROWS_FOR_EACH_KNOT, MAX_KNOTS = 50, 7
END_QUANTILES = (0.02, 0.98)  # of the predicted means, at which the first and last knots lie
LATENT_SHARE = 0.1  # of f's variance that joins the unit, since a rough kernel may have absorbed all noise
MOST_COLUMNS, MOST_TRIED_COLUMNS = 4, 256
FALSE_ALARMS = 0.02  # the chance that a column is taken, if the noise depends on none
LARGEST_LOG = 15  # a bound on every fitted logarithm


class NoiseFactor(NamedTuple):
    """One column's factor. Its logarithm is linear between `knots`, or they are the codes of categories.

    The last of the `log_factors` is for a missing value or any other category.
    """

    position: int
    knots: Tensor
    is_category: bool
    log_factors: Tensor

    def basis(self, x: Tensor) -> Tensor:
        cells, knots = x[:, self.position].double().contiguous(), self.knots.to(x.device)
        if self.is_category:
            places, is_known = places_in(knots, cells.detach())
        else:
            is_known, cells = ~cells.isnan(), cells.nan_to_num()
            places = ((cells[:, None] - knots[:-1]) / knots.diff()).clamp(0, 1).sum(1)
        return _tents(places.double().where(is_known, len(knots)), len(knots) + 1)


class NoiseCurve(NamedTuple):
    """The noise variance at each latent mean. Its logarithm is linear between even knots, and flat beyond."""

    low: float
    high: float
    log_noises: Tensor
    average: float  # over the training rows
    factors: tuple[NoiseFactor, ...] = ()

    def at(self, mean: Tensor, x: Tensor | None = None) -> Tensor:
        log_noise = _hats(mean, self.low, self.high, len(self.log_noises)) @ self.log_noises.to(mean.device)
        if x is not None:
            for factor in self.factors:
                log_noise = (
                    log_noise + factor.basis(x.to(mean.device)) @ factor.log_factors.to(mean.device)[:, None]
                )
        return log_noise.exp()


def best_noise_curve(
    noise: float, y: Tensor, held_out: Moments, columns: Any = (), x: Any = None, scales_f: bool = False
) -> tuple[NoiseCurve, float]:
    """The curve of one target column, whose fit has found this `noise`. The moments are (draws, rows, 1).

    `columns` says of each column of `x` whether it holds categories. The second result is the best factor on
    f's variance, which stays 1 unless it `scales_f`.
    """
    mean, variance = (moment[..., 0] for moment in held_out)
    low, high = mean.quantile(mean.new_tensor(END_QUANTILES)).tolist()
    unit = noise + LATENT_SHARE * float(variance.mean())
    most = min(max(len(y) // ROWS_FOR_EACH_KNOT, 1), MAX_KNOTS)
    knots = most if high - low > unit**0.5 else 1
    hats, errors, variances = (
        part.numpy(force=True)
        for part in (_hats(mean.mean(0), low, high, knots), ((y - mean) ** 2).mean(0) / unit, variance / unit)
    )
    fit = _Fit(errors, variances.mean(0), scales_f)
    fit.add(hats, _smoothness(knots) + 1 / (knots * LEVEL_DEVIATION) ** 2)
    candidates = _candidates(x, columns, max(most // 2 + 1, 2)) if most > 1 else []
    bases = [each.basis(x).numpy(force=True) for each in candidates]
    chosen: list[int] = []
    while len(chosen) < min(MOST_COLUMNS, len(bases)):
        p_values = [1.0 if at in chosen else fit.p_value(basis) for at, basis in enumerate(bases)]
        if min(p_values) > FALSE_ALARMS / len(bases):
            break
        chosen.append(best := int(np.argmin(p_values)))
        fit.add(bases[best], _prior_precision(candidates[best]))
    log_noises, *log_factors = map(mean.new_tensor, fit.parts())
    factors = tuple(
        _with_values(candidates[at], h, bases[at]) for at, h in zip(chosen, log_factors, strict=True)
    )
    curve = NoiseCurve(low, high, log_noises + math.log(unit), unit * fit.noises().mean(), factors)
    return curve, math.exp(fit.h[0])


class _Fit:
    """The most probable h, if each squared error has the mean exp(h₀) variance + exp(basis · h₁...)."""

    def __init__(self, errors: np.ndarray, variances: np.ndarray, scales_f: bool) -> None:
        self.errors, self.variances, self.bases = errors, variances, [np.zeros((len(errors), 1))]
        self.precision, self.h = np.full((1, 1), SPREAD_DEVIATION**-2), np.zeros(1)
        self.spread_bounds = (-LARGEST_LOG if scales_f else 0, 0)

    def add(self, basis: np.ndarray, precision: np.ndarray) -> None:
        self.bases.append(basis)
        self.precision = np.pad(self.precision, (0, len(precision)))
        self.precision[-len(precision) :, -len(precision) :] = precision
        whole, start = np.hstack(self.bases), np.pad(self.h, (0, len(precision)))

        def loss(h: np.ndarray) -> tuple[float, np.ndarray]:
            noises, variances = np.exp(whole @ h), math.exp(h[0]) * self.variances
            totals = variances + noises
            slopes = (1 - self.errors / totals) / (2 * totals)
            gradient = whole.T @ (slopes * noises) + self.precision @ h
            gradient[0] += slopes @ variances
            return ((np.log(totals) + self.errors / totals).sum() + h @ self.precision @ h) / 2, gradient

        bounds = [self.spread_bounds] + [(-LARGEST_LOG, LARGEST_LOG)] * (len(start) - 1)
        self.h = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 0.0, "gtol": 1e-7}).x

    def noises(self) -> np.ndarray:
        return np.exp(np.hstack(self.bases) @ self.h)

    def parts(self) -> list[np.ndarray]:
        return np.split(self.h, np.cumsum([basis.shape[1] for basis in self.bases])[:-1])[1:]

    def p_value(self, basis: np.ndarray) -> float:
        """Of Glejser's test, on roots, that the errors' sizes do not depend on this `basis`."""
        sizes = (self.errors / (math.exp(self.h[0]) * self.variances + self.noises())) ** 0.25
        sizes = sizes - sizes.mean()
        slopes, _, rank, _ = np.linalg.lstsq(basis, sizes)
        explained = np.square(basis @ slopes).sum() / (sizes.var() or 1.0)
        return float(chdtrc(max(rank - 1, 1), explained))


def _candidates(x: Tensor, columns: Any, knots: int) -> list[NoiseFactor]:
    levels = (torch.arange(knots).to(x) + 0.25) / (knots - 0.5)
    candidates = []
    for position, is_category in enumerate(columns if len(columns) <= MOST_TRIED_COLUMNS else ()):
        cells = x[:, position]
        own = common_categories(cells) if is_category else cells.quantile(levels)
        own = own if is_category or own[0] < own[-1] else torch.stack(cells.aminmax())
        if len(own := own.unique()) > (not is_category):
            candidates.append(NoiseFactor(position, own, is_category, own[:0]))
    return candidates


def _prior_precision(factor: NoiseFactor) -> np.ndarray:
    count = len(factor.knots)
    if factor.is_category:
        return np.eye(count + 1) / SLOPE_DEVIATION**2
    return np.pad(_smoothness(count), (0, 1)) / 2 + np.eye(count + 1) / LEVEL_DEVIATION**2


def _with_values(factor: NoiseFactor, log_factors: Tensor, basis: np.ndarray) -> NoiseFactor:
    """With its fitted values. If no row was missing or of another category, that factor is their mean."""
    if not basis[:, -1].any():
        log_factors[-1] = math.log(np.exp(basis @ log_factors.numpy(force=True)).mean())
    return factor._replace(log_factors=log_factors)


def _smoothness(knots: int) -> np.ndarray:
    slopes = np.diff(np.eye(knots), axis=0) / SLOPE_DEVIATION
    return slopes.T @ slopes


def _hats(values: Tensor, low: float, high: float, knots: int) -> Tensor:
    """The weights of linear interpolation between even knots from `low` to `high`."""
    return _tents(((values - low) / ((high - low) or 1.0)).clamp(0, 1) * (knots - 1), knots)


def _tents(places: Tensor, count: int) -> Tensor:
    return (1 - (places[..., None] - torch.arange(count, device=places.device)).abs()).clamp_min(0)
