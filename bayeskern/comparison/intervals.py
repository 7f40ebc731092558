"""How sure a cross-validated difference is."""

from typing import NamedTuple

import numpy as np
from scipy import stats

RESOLUTION = 1e-6  # in nats, or relative to the error: a smaller difference is an optimiser's rounding


class Interval(NamedTuple):
    difference: float
    low: float
    high: float


def corrected_interval(differences: np.ndarray, ratio: float, level: float, floor: float) -> Interval:
    """Nadeau and Bengio's d̄ ± t · √((1/J + ratio) s²) over J folds, where ratio = test rows / training rows.

    Folds share training rows, so s²/J alone is too small. s² is at least `floor`, since a few folds may
    agree by chance.
    """
    folds, mean = len(differences), float(differences.mean())
    variance = (1 / folds + ratio) * max(differences.var(ddof=1), floor)
    margin = float(stats.t.ppf((1 + level) / 2, folds - 1) * np.sqrt(variance))
    return Interval(mean, mean - margin, mean + margin)


def counting_variance(differences: np.ndarray, test_rows: float) -> float:
    """The least variance of a difference d of error rates: the models disagree on |d| of the rows."""
    gap = abs(float(differences.mean()))
    return gap * (1 - gap) / test_rows
