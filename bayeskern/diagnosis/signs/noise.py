"""Signs that a fit has found less noise than the targets have."""

import numpy as np

from bayeskern.diagnosis import cures
from bayeskern.diagnosis.examination import HELD_OUT, Examination
from bayeskern.diagnosis.signs.sign import NEGLIGIBLE, NOISE_ROWS, WORSE, Sign
from bayeskern.diagnosis.smoother import best_smoother

MOST_COPIES = 0.05  # the share of the rows that may repeat another
SMOOTHER_ROWS = 20  # the fewest rows on which a smoother kernel is tried
MORE_NOISE = 2.0  # how many times the fitted noise it must find
NOISY = 0.01  # the share of a target's variance that a baseline must leave, for it to count as noisy


def noise_at_floor(examination: Examination) -> Sign | None:
    """The fitted noise is nearly zero, although a baseline that smooths the targets predicts better."""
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
    if fit.has_series_noise_prior:  # then the posterior already averages over noise and detail
        return None
    errors, noise = examination.losses[0, :, 0], examination.noise[0]
    clearly_more = max(MORE_NOISE * noise, NEGLIGIBLE * examination.variances[0])
    if not clearly_more < errors.mean():
        return None
    other = best_smoother(x[:, list(fit.read_columns)].numpy(force=True), y[:, 0])
    is_noisy = other.noise > clearly_more
    if not (is_noisy and WORSE * other.squared < errors[other.rows].mean()):
        return None
    finding = (
        f"The noise's deviation was fitted as {noise**0.5:.2g}, but a smoother kernel predicts better and "
        f"finds {other.noise**0.5:.2g}, so intervals between the rows are likely to be too narrow."
    )
    return Sign("noise_taken_for_detail", finding, cures.TOO_ROUGH)


def repeated_rows(examination: Examination) -> Sign | None:
    """Copies of rows have driven the noise to zero. No score shows it, since each row predicts its copy."""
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
    """Large weights have driven the noise to zero, since they count as repeats with the same result."""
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
