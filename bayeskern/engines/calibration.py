"""Corrections of a fitted model, chosen so that each row is best predicted from the others.

Where classes nearly separate, a GP classifier is right more often than its probabilities say, so its mean
gets a gain. Real noise often varies with the target's level; it is fitted afterwards, because learning it
along with the kernel would neglect the mean at noisy rows. Boosted trees are blended in here too, because as
a term of the kernel they would win far more weight than they deserve.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize, minimize_scalar
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.engines.forest import Forest
from bayeskern.engines.noise_curve import NoiseCurve
from bayeskern.engines.remoteness import Remoteness
from bayeskern.engines.trends import Trends
from bayeskern.likelihoods.base import Likelihood, Moments
from bayeskern.likelihoods.mixture import log_density

GAIN_DEVIATION = 0.5  # of the prior on the logarithm of the gain
LOG_GAIN_BOUNDS = (-1, 1.5)
FADING = 0.1  # the trees' weight halves this far beyond the range of the dates, in their deviations
BLEND_DEVIATION = 1.0  # of the prior on the factors on a classifier's mean and on its trees
FIRST_FACTORS = (1.0, 0.2)  # where the search for those two starts


class Calibration(NamedTuple):
    """A `gain` on the latent mean, an `excess` white variance in f, and a `curve` for the noise.

    `trends` and `remoteness` add variance far from the training rows. `trees` are added to the mean with
    their `tree_weight`, and the variance of f is then multiplied by `spread`. With `retreats`, the mean moves
    towards the trees' outside the training range, at odds that grow with the squared distance. `fades_along`
    is the position of a column of dates, beyond whose range the kernels take over instead.
    """

    gain: float = 1.0
    excess: float = 0.0
    curve: NoiseCurve | None = None
    trends: Trends | None = None
    remoteness: Remoteness | None = None
    trees: Forest | None = None
    tree_weight: float = 0.0
    spread: float = 1.0
    retreats: bool = False
    fades_along: int | None = None

    def mean(self, mean: Tensor) -> Tensor:
        """The corrected mean of f or of any part of it, without the trees."""
        return mean if self.gain == 1 else self.gain * mean

    def blended(self, mean: Tensor, x: Tensor, left_out: bool = False) -> Tensor:
        """The corrected mean of f at `x`. With `left_out`, training rows get out-of-fold trees."""
        if self.trees is None:
            return self.mean(mean)
        trees = (self.trees.left_out if left_out else self.trees)(x)
        blend = self.mean(mean) + self.tree_weight * trees
        if self.retreats:
            odds = self.tree_weight * self.trees.squared_excess(x)
            blend = blend + (trees - blend) * (odds / (1 + odds))
        return self._faded(blend, mean, x)

    def variance(self, variance: Tensor, x: Tensor) -> Tensor:
        variance = variance if self.spread == 1 else self.spread * variance
        if self.trends is not None:
            variance = variance + self.trends.deviations(x, self._kept(x)).square().sum(1)
        if self.remoteness is not None:
            variance = variance + self.remoteness.variance(x)
        return variance + self.excess if self.excess else variance

    def covariance(self, matrix: Tensor, x: Tensor) -> Tensor:
        matrix = matrix if self.spread == 1 else self.spread * matrix
        if self.trends is not None:
            deviations = self.trends.deviations(x, self._kept(x)).permute(2, 0, 1)
            matrix = matrix + deviations @ deviations.mT
        if self.remoteness is not None:
            matrix = matrix + self.remoteness.covariance(x)
        return matrix + torch.diag(torch.full_like(matrix[0, 0], self.excess)) if self.excess else matrix

    def known(self, mean: Tensor, known: dict[str, Tensor], x: Tensor | None = None) -> dict[str, Tensor]:
        """What is `known` about new rows, with the curve's noise variance unless the user gave one."""
        return known if self.curve is None else {"noise_variance": self.curve.at(mean, x)} | known

    def _kept(self, x: Tensor) -> Tensor | float:
        """The kernels' share of the mean at each row."""
        if self.trees is None or not self.retreats:
            return 1.0
        return self._faded(self.gain / (1 + self.tree_weight * self.trees.squared_excess(x)), 1.0, x)

    def _faded(self, with_trees: Tensor, without: Tensor | float, x: Tensor) -> Tensor:
        """A value that moves from `with_trees` to `without` beyond the range of the dates."""
        if self.trees is None or self.fades_along is None:
            return with_trees
        squared_excess = self.trees.squared_excess(x, slice(self.fades_along, self.fades_along + 1))
        return without + (with_trees - without) / (1 + squared_excess / FADING**2)


def best_gain(likelihood: Likelihood, y: Targets, held_out: Moments) -> float:
    """The factor on a classifier's latent mean. The moments are (draws, rows, outputs)."""
    mean, variance = held_out

    def loss(log_gain: float) -> float:
        fit = log_density(likelihood, math.exp(log_gain) * mean, variance, y).sum()
        return (log_gain / GAIN_DEVIATION) ** 2 / 2 - float(fit)

    return math.exp(minimize_scalar(loss, bounds=LOG_GAIN_BOUNDS, options={"xatol": 1e-8}).x)


def best_tree_share(y: Targets, target: Tensor, mean: Tensor, trees: Tensor) -> float:
    """The a for which (1 − a) `mean` + a `trees` is nearest to the `target`, over all the draws."""
    weights, step = 1.0 if y.weights is None else y.weights, trees - mean
    return float(
        ((weights * step * (target - mean)).sum() / (weights * step * step).sum()).nan_to_num().clamp(0, 1)
    )


def best_gain_and_tree_weight(
    likelihood: Likelihood, y: Targets, held_out: Moments, trees: Tensor
) -> tuple[float, float]:
    """The factors on a classifier's latent mean and on the trees' logits, whose sum predicts best."""
    mean, variance = held_out

    def loss(factors: np.ndarray) -> float:
        fit = log_density(likelihood, factors[0] * mean + factors[1] * trees, variance, y).sum()
        return ((factors[0] - 1) ** 2 + factors[1] ** 2) / (2 * BLEND_DEVIATION**2) - float(fit)

    options = {"eps": 1e-6, "ftol": 1e-7}
    best = minimize(loss, np.array(FIRST_FACTORS), bounds=[(0, None)] * 2, options=options).x
    return float(best[0]), float(best[1])
