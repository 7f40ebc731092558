"""The signs of a poor fit. To add one, write a function of an `Examination` and list it at the end.

A sign must be significant, so that sound fits seldom show it, and large enough to matter.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrc, chdtr, chdtrc, ndtr, stdtr

from bayeskern.diagnosis import cures
from bayeskern.diagnosis.bounds import bounds_reached
from bayeskern.diagnosis.examination import HELD_OUT, TRAINING, Examination
from bayeskern.diagnosis.fit import Fit
from bayeskern.diagnosis.smoother import best_smoother
from bayeskern.diagnosis.structure import Pattern
from bayeskern.engines.early_stopping import ENOUGH_ERRORS

SIGNIFICANCE = 0.002
WORSE = 1.1  # the ratio of errors from which a loss to a baseline matters
NEGLIGIBLE = 1e-3  # of a target's variance
LEVEL, LEAST_COVERAGE = 0.95, 0.88
LEAST_DISPERSION, MOST_DISPERSION = 0.4, 1.5  # the variance of residuals, over what it should be
SPREAD_ROWS = 5  # with fewer, the targets may lie close together by chance
NOISE_ROWS = 40  # with fewer, the errors in f itself may pass for noise
MORE_MISTAKES, OVERCONFIDENCE = 1.5, 0.05  # than a classifier expects: a factor, and a share of the rows
MEMORISED = 0.5  # of the best baseline's squared error, on rows that a model has seen
MOST_COPIES = 0.05  # of the rows
SMOOTHER_ROWS, MORE_NOISE = 20, 2.0  # the rows that a second opinion needs, and the factor that matters
NOISY = 0.01  # of a target's variance
FAR_TAIL, MOST_IN_FAR_TAIL = 1e-3, 0.005
WILD = 100.0  # the mean far from the rows, over the largest at them
LEAST_SHARE = 0.05  # of the residuals' variance

BASELINES = {"constant": "a constant", "linear": "a linear model", "neighbours": "nearest neighbours"}
PATTERNS = {
    "column": ("residuals_follow_column", "Column {name!r} explains {share:.0%} of the residuals."),
    "neighbours": ("residuals_follow_neighbours", "A row's neighbours explain {share:.0%} of its residual."),
    "row order": ("residuals_follow_order", "The row before explains {share:.0%} of a row's residual."),
    "spread": ("uneven_spread", "The prediction explains {share:.0%} of the size of the residuals."),
}


class Sign(NamedTuple):
    """One that `is_unfinished` is only to be expected of a fit that was cut short."""

    name: str
    finding: str
    cure: str
    is_unfinished: bool = False

    def __str__(self) -> str:
        return f"{self.finding} {self.cure}"


def loses_to_baseline(examination: Examination) -> Sign | None:
    """On both kinds of error, so that a few outliers cannot decide it, and significantly on either."""
    own, found = examination.losses, []
    squared, absolute = own.mean(1)
    for name, other in examination.baselines.items():
        its_squared, its_absolute = other.mean(1)
        matters = (squared > WORSE**2 * its_squared + NEGLIGIBLE * examination.variances) & (
            absolute > WORSE * its_absolute
        )
        for column in np.flatnonzero(matters & (examination.variances > 0)).tolist():
            if min(map(_chance_of_no_excess, (own - other)[..., column])) < SIGNIFICANCE / len(squared):
                found.append((its_squared[column] / squared[column], name, column))
    if not found:
        return None
    _, name, column = min(found)
    other = examination.baselines[name]
    if examination.classifies:
        score = f"error rate is {absolute[0]:.1%}, against {other[1].mean():.1%}"
    else:
        rmse, its_rmse = np.sqrt([squared[column], other[0, :, column].mean()])
        score = f"RMSE{_of(examination, column)} is {rmse:.3g}, against {its_rmse:.3g}"
    finding = f"The model predicts worse than {BASELINES[name]}: its {examination.method} {score}."
    return Sign("loses_to_baseline", finding, cures.of_loss(examination, name), is_unfinished=True)


def miscalibrated(examination: Examination) -> Sign | None:
    """Whether it is surer than it should be, in the terms that suit the targets."""
    if not examination.outcomes.has_spread:
        return None
    if examination.classifies:
        return _overconfident(examination)
    return _overdispersed(examination) or _narrow_intervals(examination)


def noise_at_floor(examination: Examination) -> Sign | None:
    """Targets count as noisy if a baseline, which smooths them, does better than passing through them."""
    if examination.method == HELD_OUT or len(examination.x) < NOISE_ROWS:  # the errors may be those of f
        return None
    squared, least = examination.losses[0].mean(0), examination.least_squared
    is_noisy = (squared > WORSE * least) & (least > NOISY * examination.variances)
    if not (is_noisy.any() and examination.fit.learns_noise):
        return None
    # Far above the floor, the likelihood is already too flat for the noise to come back.
    if not (is_noisy & (examination.noise < NEGLIGIBLE * least)).any():
        return None
    finding = "The noise has fallen to nothing, so the model passes through targets that seem to be noisy."
    return Sign("noise_at_floor", finding, cures.NOISE_AT_FLOOR)


def noise_taken_for_detail(examination: Examination) -> Sign | None:
    """A smoother kernel predicts better, and finds far more noise."""
    fit, x, y = examination.fit, examination.x, examination.outcomes.y
    is_whole = len(x) == examination.total >= SMOOTHER_ROWS and examination.method != HELD_OUT
    is_series_or_map = 0 < len(fit.read_columns) <= 2 and not any(fit.read_columns.values())
    if not (is_whole and is_series_or_map and fit.learns_noise and y.shape[1] == 1):
        return None
    if examination.y.censored is not None:  # the smoother would take the bounds for the truth
        return None
    if getattr(fit.program.hierarchy, "draws_noise", False):  # its posterior weighs the two accounts
        return None
    errors, noise = examination.losses[0, :, 0], examination.noise[0]
    if not max(MORE_NOISE * noise, NEGLIGIBLE * examination.variances[0]) < errors.mean():
        return None
    other = best_smoother(x[:, list(fit.read_columns)].numpy(force=True), y[:, 0])
    is_noisy = other.noise > max(MORE_NOISE * noise, NEGLIGIBLE * examination.variances[0])
    if not (is_noisy and WORSE * other.squared < errors[other.rows].mean()):
        return None
    finding = (
        f"The noise's deviation was fitted as {noise**0.5:.2g}, but a smoother kernel predicts better and "
        f"finds {other.noise**0.5:.2g}, so intervals between the rows are likely to be too narrow."
    )
    return Sign("noise_taken_for_detail", finding, cures.TOO_ROUGH)


def repeated_rows(examination: Examination) -> Sign | None:
    """Each row that is left out is then predicted by its copy, so no score can show the harm."""
    if not (examination.fit.learns_noise and examination.variances.all()):
        return None
    rows = np.column_stack([examination.x.numpy(force=True), examination.outcomes.y])
    copies = len(rows) - len(np.unique(rows, axis=0))
    if copies < MOST_COPIES * len(rows):
        return None
    if (examination.noise > NEGLIGIBLE * examination.variances).all():
        return None
    finding = (
        f"{copies:,} of {len(rows):,} rows repeat another in both X and y, so the fit has found no noise."
    )
    return Sign("repeated_rows", finding, cures.REPEATED_ROWS)


def weights_as_repeats(examination: Examination) -> Sign | None:
    """A row that counts twice has been measured twice with the same result, which speaks for no noise."""
    if not (examination.mean_weight > cures.HEAVY and examination.fit.learns_noise):
        return None
    if not (examination.noise < NEGLIGIBLE * examination.variances).any():
        return None
    if not (examination.losses[0].mean(0) > NEGLIGIBLE * examination.variances).any():
        return None
    finding = (
        f"The rows have a mean weight of {examination.mean_weight:.3g}, and so count as exact repeats, in "
        "which the fit has found no noise."
    )
    return Sign("weights_as_repeats", finding, cures.HEAVY_WEIGHTS)


def too_many_parameters(examination: Examination) -> Sign | None:
    """No score on the training rows can show this, since the parameters have seen them all."""
    fit, rows = examination.fit, examination.total
    if not (rows and examination.variances.any() and fit.has_too_many_estimates(rows)):
        return None
    if fit.report.get("held_out_rows", 0) >= ENOUGH_ERRORS:  # they have measured what the model missed
        return None
    is_modest = examination.losses[0].mean(0) > MEMORISED * examination.least_squared
    if examination.method == TRAINING and is_modest.all():  # then it has not followed the noise
        return None
    finding = (
        f"{fit.point_estimates:,} of the kernel's values are point estimates from only {rows:,} rows, so "
        "they may follow the noise, and the model is likely to be surer than it should be."
    )
    return Sign("too_many_parameters", finding, cures.TOO_MANY_PARAMETERS, is_unfinished=True)


def too_few_rows(fit: Fit, rows: int) -> Sign | None:
    """Their intervals may be right on average over tables, but are far too narrow on too many of them."""
    if not (0 < rows < SPREAD_ROWS and fit.learns_noise):
        return None
    finding = (
        f"The spread of the targets cannot be told from {rows} rows, so intervals may be far too narrow."
    )
    return Sign("too_few_rows", finding, cures.TOO_FEW_ROWS)


def wild_means(examination: Examination) -> Sign | None:
    """Zeros do not bound a log rate from below, so its variance grows, and with it the mean of exp f."""
    fit, x = examination.fit, examination.x
    likelihood, model = fit.likelihood, fit.posterior.parts[0][0]
    if (
        likelihood.is_linear
        or likelihood.n_classes
        or likelihood._outputs * likelihood._columns > 1
        or model.is_deep
    ):
        return None
    centre, variance = model.mean(x).mean().view(1, 1, 1), model.kernel.diag(x).mean().view(1, 1, 1)
    far = float(likelihood.response(centre, variance).mean.max())
    f = fit.posterior.means(x).mean(0).maximum(centre[0])
    if not far > WILD * (largest := float(likelihood.distribution(f).mean.abs().max())):
        return None
    finding = (
        f"Away from the training rows, the mean rises to {far:.3g}; at them it is at most {largest:.3g}."
    )
    return Sign("wild_means", finding, cures.WILD_MEANS)


def value_on_bound(examination: Examination) -> Sign | None:
    if (bound := next(bounds_reached(examination.fit.program), None)) is None:
        return None
    limit = "the edge of its prior" if bound.is_of_prior else "as far as a fit can move it from its start"
    finding = f"The value {bound.name} has ended at {bound.value:.3g}, which is {limit}."
    return Sign("value_on_bound", finding, cures.PRIOR_BOUND if bound.is_of_prior else cures.FAR_START)


def outliers(examination: Examination) -> Sign | None:
    """Far targets, where the intervals are not simply all too narrow."""
    outcomes = examination.outcomes
    if not (outcomes.has_spread and examination.fit.likelihood.is_linear):
        return None
    far, size = (~outcomes.is_covered(1 - FAR_TAIL)).sum(), outcomes.y.size
    is_many = far >= MOST_IN_FAR_TAIL * size and bdtrc(far - 1, size, FAR_TAIL) < SIGNIFICANCE
    if not is_many or outcomes.is_covered(LEVEL).mean() < LEAST_COVERAGE:
        return None
    finding = f"{far:,} of {size:,} targets lie outside their {1 - FAR_TAIL:.1%} intervals."
    return Sign("outliers", finding, cures.OUTLIERS)


def wide_intervals(examination: Examination) -> Sign | None:
    """Caution is a fault only in a model that hardly beats the baselines, and has errors to speak of."""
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
    finding = (
        f"The intervals{_of(examination, column)} are {ratio**-0.5:.1f} times as wide as the errors need."
    )
    return Sign("wide_intervals", finding, cures.of_wide_intervals(examination), is_unfinished=True)


def of_pattern(examination: Examination, pattern: Pattern) -> Sign | None:
    if pattern.p > SIGNIFICANCE or pattern.share < LEAST_SHARE:
        return None
    name, finding = PATTERNS[pattern.kind]
    return Sign(name, finding.format(**pattern._asdict()), cures.of_pattern(examination, pattern.kind))


def _narrow_intervals(examination: Examination) -> Sign | None:
    is_covered = examination.outcomes.is_covered(LEVEL)
    (rows, columns), column = is_covered.shape, is_covered.sum(0).argmin()
    covered = is_covered[:, column].sum()
    if covered >= LEAST_COVERAGE * rows or bdtr(covered, rows, LEVEL) > SIGNIFICANCE / columns:
        return None
    if not examination.losses[0, :, column].mean() > NEGLIGIBLE**2 * examination.variances[column] > 0:
        return None  # what is left is rounding
    seen = "even the training" if examination.method == TRAINING else f"the {examination.method}"
    targets = f"{seen} targets{_of(examination, column)}"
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
        f"The counts{_of(examination, column)} are overdispersed: their residuals have {ratio:.3g} times the "
        "variance that the likelihood allows."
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


def _chance_of_no_excess(differences: np.ndarray) -> float:
    """The one-sided paired t-test."""
    if not (deviation := differences.std()):
        return 1.0
    return stdtr(len(differences) - 1, -differences.mean() / deviation * math.sqrt(len(differences) - 1))


def _of(examination: Examination, column: int) -> str:
    if examination.column is not None:
        return f" in column {examination.column} of y"
    return f" in column {column} of y" if len(examination.variances) > 1 else ""


Test = Callable[[Examination], Sign | None]


def found_by(tests: list[Test], examination: Examination) -> list[Sign | None]:
    """Each test's first sign in any part of the examination."""
    return [next(filter(None, map(test, examination.parts)), None) for test in tests]


def collected(examination: Examination, found: Iterable[Sign | None]) -> list[Sign]:
    """Those that showed, each with the likelihood's own cure if it has one."""
    own = examination.fit.likelihood.cures
    return [sign._replace(cure=own.get(sign.name, sign.cure)) for sign in found if sign is not None]


AFTER_EVERY_FIT: list[Test] = [
    weights_as_repeats,
    loses_to_baseline,
    miscalibrated,
    wide_intervals,
    noise_at_floor,
    noise_taken_for_detail,
    repeated_rows,
    too_many_parameters,
    lambda examination: too_few_rows(examination.fit, examination.total),
    value_on_bound,
    wild_means,
]
ON_REQUEST: list[Test] = [*AFTER_EVERY_FIT, outliers]
