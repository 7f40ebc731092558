"""Last corrections of a fitted model, chosen so that rows are best predicted from the others.

Where classes nearly separate, a GP classifier is right more often than its probabilities say. And real noise
often varies with the target's level. Learning that along with the kernel would neglect the noisy rows' mean.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize, minimize_scalar
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.engines.remoteness import Remoteness
from bayeskern.engines.trends import Trends
from bayeskern.likelihoods.base import Likelihood, Moments
from bayeskern.likelihoods.mixture import log_density

GAIN_DEVIATION = 0.5  # the prior's, for the logarithm
LEVEL_DEVIATION, SLOPE_DEVIATION = 2.0, 1.0  # for the log noise, and for its change from knot to knot
ROWS_FOR_EACH_KNOT, MAX_KNOTS = 50, 7


class Calibration(NamedTuple):
    """A `gain` on the latent mean, an `excess` white variance in f, and a `curve` for the noise.

    `trends` and `remoteness` add variance far from the training rows.
    """

    gain: float = 1.0
    excess: float = 0.0
    curve: "NoiseCurve | None" = None
    trends: Trends | None = None
    remoteness: Remoteness | None = None

    def mean(self, mean: Tensor) -> Tensor:
        return mean if self.gain == 1 else self.gain * mean

    def variance(self, variance: Tensor, x: Tensor) -> Tensor:
        if self.trends is not None:
            variance = variance + self.trends.deviations(x).square().sum(1)
        if self.remoteness is not None:
            variance = variance + self.remoteness.variance(x)
        return variance + self.excess if self.excess else variance

    def covariance(self, matrix: Tensor, x: Tensor) -> Tensor:
        if self.trends is not None:
            deviations = self.trends.deviations(x).permute(2, 0, 1)
            matrix = matrix + deviations @ deviations.mT
        if self.remoteness is not None:
            matrix = matrix + self.remoteness.covariance(x)
        return matrix + torch.diag(torch.full_like(matrix[0, 0], self.excess)) if self.excess else matrix

    def known(self, mean: Tensor, known: dict[str, Tensor], x: Tensor | None = None) -> dict[str, Tensor]:
        """What the user knows about new rows comes first."""
        return known if self.curve is None else {"noise_variance": self.curve.at(mean)} | known


def best_gain(likelihood: Likelihood, y: Targets, held_out: Moments) -> float:
    """The factor on a classifier's latent mean. The moments are (draws, rows, outputs)."""
    mean, variance = held_out

    def loss(log_gain: float) -> float:
        fit = log_density(likelihood, math.exp(log_gain) * mean, variance, y).sum()
        return (log_gain / GAIN_DEVIATION) ** 2 / 2 - float(fit)

    return math.exp(minimize_scalar(loss, bounds=(-1, 1.5), options={"xatol": 1e-8}).x)


class NoiseCurve(NamedTuple):
    """The noise variance at each latent mean. Its logarithm is linear between even knots, and flat beyond."""

    low: float
    high: float
    log_noises: Tensor
    average: float  # over the training rows

    def at(self, mean: Tensor) -> Tensor:
        return (
            _hats(mean, self.low, self.high, len(self.log_noises)) @ self.log_noises.to(mean.device)
        ).exp()


def best_noise_curve(noise: float, y: Tensor, held_out: Moments) -> NoiseCurve:
    """For one target column, whose fit has found this `noise`. The moments are (draws, rows, 1)."""
    draws = len(held_out[0])
    mean, variance = (moment.flatten() for moment in held_out)
    low, high = mean.quantile(mean.new_tensor([0.02, 0.98])).tolist()
    unit = noise + 0.1 * float(variance.mean())  # a rough kernel may have taken the place of all noise
    knots = min(max(len(y) // ROWS_FOR_EACH_KNOT, 1), MAX_KNOTS) if high - low > unit**0.5 else 1
    hats, errors, variances = (
        part.numpy(force=True)
        for part in (_hats(mean, low, high, knots), (y.repeat(draws) - mean) ** 2 / unit, variance / unit)
    )
    slopes = np.diff(np.eye(knots), axis=0) / SLOPE_DEVIATION
    precision = slopes.T @ slopes + 1 / (knots * LEVEL_DEVIATION) ** 2

    def loss(h: np.ndarray) -> tuple[float, np.ndarray]:
        noises = np.exp(hats @ h)
        totals = variances + noises
        value = (np.log(totals) + errors / totals).sum() / draws + h @ precision @ h
        return value / 2, hats.T @ (noises / totals * (1 - errors / totals)) / (2 * draws) + precision @ h

    options = {"ftol": 0.0, "gtol": 1e-7}
    best = minimize(loss, np.zeros(knots), jac=True, bounds=[(-15, 15)] * knots, options=options).x
    return NoiseCurve(low, high, mean.new_tensor(best + math.log(unit)), unit * np.exp(hats @ best).mean())


def _hats(values: Tensor, low: float, high: float, knots: int) -> Tensor:
    position = ((values - low) / ((high - low) or 1.0)).clamp(0, 1) * (knots - 1)
    return (1 - (position[..., None] - torch.arange(knots, device=values.device)).abs()).clamp_min(0)
