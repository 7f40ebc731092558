"""Signs that intervals or probabilities are too confident, or too cautious."""

import math

import numpy as np
from scipy.special import bdtr, bdtrc, chdtr, chdtrc, ndtr

from bayeskern.diagnosis import cures
from bayeskern.diagnosis.examination import TRAINING, Examination
from bayeskern.diagnosis.fit import Fit
from bayeskern.diagnosis.signs.sign import NEGLIGIBLE, NOISE_ROWS, SIGNIFICANCE, WORSE, Sign, in_column

LEVEL, LEAST_COVERAGE = 0.95, 0.88  # the intervals that are checked, and the share that they must hold
LEAST_DISPERSION, MOST_DISPERSION = 0.4, 1.5  # the variance of the residuals, over what it should be
SPREAD_ROWS = 5  # with fewer rows, the targets may lie close together by chance
# How far a classifier's mistakes may exceed what it expects: by a factor, and by a share of the rows.
MORE_MISTAKES, OVERCONFIDENCE = 1.5, 0.05
FAR_TAIL = 1e-3  # the probability outside the intervals that define outliers
MOST_IN_FAR_TAIL = 0.005  # the share of the targets that may be outliers


def miscalibrated(examination: Examination) -> Sign | None:
    """The model is overconfident, in the terms that suit its targets: classes, counts or numbers."""
    if not examination.outcomes.has_spread:
        return None
    if examination.classifies:
        return _overconfident(examination)
    return _overdispersed(examination) or _narrow_intervals(examination)


def wide_intervals(examination: Examination) -> Sign | None:
    """The intervals are much wider than the errors need, in a model that hardly beats the baselines."""
    if examination.classifies or examination.method == TRAINING:  # whose errors are too small by nature
        return None
    if (rows := len(examination.x)) < NOISE_ROWS:  # then caution is right
        return None
    ratios = (examination.outcomes.normal_scores**2).mean(0)
    enough = np.maximum(NEGLIGIBLE * examination.variances, examination.least_squared / WORSE**2)
    ratios[(examination.losses[0].mean(0) <= enough) | (examination.variances == 0)] = 1.0
    ratio = ratios[column := ratios.argmin()]
    if ratio > LEAST_DISPERSION or chdtr(rows, rows * ratio) > SIGNIFICANCE / len(ratios):
        return None
    where = in_column(examination, column)
    finding = f"The intervals{where} are {ratio**-0.5:.1f} times as wide as the errors need."
    return Sign("wide_intervals", finding, cures.of_wide_intervals(examination), is_unfinished=True)


def too_few_rows(fit: Fit, rows: int) -> Sign | None:
    """The noise was learned from so few rows that the intervals may be far too narrow."""
    if not (0 < rows < SPREAD_ROWS and fit.learns_noise):
        return None
    finding = (
        f"The spread of the targets cannot be told from {rows} rows, so intervals may be far too narrow."
    )
    return Sign("too_few_rows", finding, cures.TOO_FEW_ROWS)


def outliers(examination: Examination) -> Sign | None:
    """Too many targets are far outside their intervals, although most intervals are wide enough."""
    outcomes = examination.outcomes
    if not (outcomes.has_spread and examination.fit.likelihood.is_linear):
        return None
    far, size = (~outcomes.is_covered(1 - FAR_TAIL)).sum(), outcomes.y.size
    is_many = far >= MOST_IN_FAR_TAIL * size and bdtrc(far - 1, size, FAR_TAIL) < SIGNIFICANCE
    if not is_many or outcomes.is_covered(LEVEL).mean() < LEAST_COVERAGE:
        return None
    finding = f"{far:,} of {size:,} targets lie outside their {1 - FAR_TAIL:.1%} intervals."
    return Sign("outliers", finding, cures.OUTLIERS)


def _narrow_intervals(examination: Examination) -> Sign | None:
    is_covered = examination.outcomes.is_covered(LEVEL)
    (rows, columns), column = is_covered.shape, is_covered.sum(0).argmin()
    covered = is_covered[:, column].sum()
    if covered >= LEAST_COVERAGE * rows or bdtr(covered, rows, LEVEL) > SIGNIFICANCE / columns:
        return None
    if not examination.losses[0, :, column].mean() > NEGLIGIBLE**2 * examination.variances[column] > 0:
        return None  # what is left is rounding
    seen = "even the training" if examination.method == TRAINING else f"the {examination.method}"
    targets = f"{seen} targets{in_column(examination, column)}"
    finding = f"The {LEVEL:.0%} intervals hold only {covered / rows:.0%} of {targets}."
    return Sign("narrow_intervals", finding, cures.of_narrow_intervals(examination))


def _overdispersed(examination: Examination) -> Sign | None:
    """Counts vary too much for their intervals, or a rough f has taken up the excess and explains nothing."""
    if not examination.fit.has_counts:
        return None
    rows, squared = len(examination.x), examination.losses[0].mean(0)
    ratios = (examination.outcomes.normal_scores**2).mean(0)
    if rows >= NOISE_ROWS and (is_beaten := squared > examination.least_squared).any():
        pearson = squared / examination.noise
        ratios = np.where(is_beaten & (pearson > MOST_DISPERSION**2), pearson, ratios)
    ratio = ratios[column := ratios.argmax()]
    if ratio < MOST_DISPERSION or chdtrc(rows, rows * ratio) > SIGNIFICANCE / len(ratios):
        return None
    finding = (
        f"The counts{in_column(examination, column)} are overdispersed: their residuals have "
        f"{ratio:.3g} times the variance that the likelihood allows."
    )
    return Sign("overdispersed", finding, cures.OVERDISPERSED)


def _overconfident(examination: Examination) -> Sign | None:
    doubts, mistakes = 1 - examination.outcomes.mean.max(1), examination.losses[1].sum()
    expected, deviation = doubts.sum(), math.sqrt((doubts * (1 - doubts)).sum() + 1)
    rows = len(doubts)
    if mistakes < max(MORE_MISTAKES * expected, expected + OVERCONFIDENCE * rows):
        return None
    if ndtr((expected - mistakes) / deviation) > SIGNIFICANCE:
        return None
    finding = (
        f"The probabilities promise an error rate of {expected / rows:.1%}, but the {examination.method} "
        f"one is {mistakes / rows:.1%}."
    )
    return Sign("overconfident", finding, cures.of_narrow_intervals(examination))
