"""How sure a cross-validated difference is."""

from typing import NamedTuple

import numpy as np
from scipy import stats

MOST_CORRELATION = 0.9
RESOLUTION = 1e-6  # in nats, or relative to the error: a smaller difference is an optimiser's rounding


class Interval(NamedTuple):
    difference: float
    low: float
    high: float


def corrected_interval(
    differences: np.ndarray, ratio: float, level: float, floor: float, per_independent: float = 1.0
) -> Interval:
    """Nadeau and Bengio's d̄ ± t · √((1/J + ratio) s²) over J folds, where ratio = test rows / training rows.

    Folds share training rows, so s²/J alone is too small. s² is at least `floor`, since a few folds may
    agree by chance. J is divided by `per_independent`, the folds that are worth one independent fold.
    """
    folds, mean = len(differences), float(differences.mean())
    variance = (per_independent / folds + ratio) * max(differences.var(ddof=1), floor)
    margin = float(stats.t.ppf((1 + level) / 2, folds - 1) * np.sqrt(variance))
    return Interval(mean, mean - margin, mean + margin)


def autocorrelation_time(differences: np.ndarray) -> float:
    """(1 + ρ)/(1 − ρ), for the correlation ρ of consecutive origins: a model that leads tends to stay ahead.

    J values understate ρ by about (1 + 4ρ)/J. That is added back, and ρ is never taken to be negative.
    """
    centred = differences - differences.mean()
    if not centred.any():
        return 1.0
    seen = centred[1:] @ centred[:-1] / (centred @ centred)
    correlation = float(np.clip(seen + (1 + 4 * seen) / len(centred), 0, MOST_CORRELATION))
    return (1 + correlation) / (1 - correlation)


def counting_variance(differences: np.ndarray, test_rows: float) -> float:
    """The least variance of a difference d of error rates: the models disagree on |d| of the rows."""
    gap = abs(float(differences.mean()))
    return gap * (1 - gap) / test_rows
