"""Signs in the errors: they are larger than a baseline's, or follow a pattern."""

import math

import numpy as np
from scipy.special import stdtr

from bayeskern.diagnosis import cures
from bayeskern.diagnosis.examination import Examination
from bayeskern.diagnosis.signs.sign import NEGLIGIBLE, SIGNIFICANCE, WORSE, Sign, in_column
from bayeskern.diagnosis.structure import Pattern

LEAST_SHARE = 0.05  # of the residuals' variance, which a pattern must explain

BASELINES = {"constant": "a constant", "linear": "a linear model", "neighbours": "nearest neighbours"}
PATTERNS = {
    "column": ("residuals_follow_column", "Column {name!r} explains {share:.0%} of the residuals."),
    "neighbours": ("residuals_follow_neighbours", "A row's neighbours explain {share:.0%} of its residual."),
    "row order": ("residuals_follow_order", "The row before explains {share:.0%} of a row's residual."),
    "spread": ("uneven_spread", "The prediction explains {share:.0%} of the size of the residuals."),
}


def loses_to_baseline(examination: Examination) -> Sign | None:
    """A baseline has smaller squared and absolute errors, and significantly so on at least one of them.

    Both must be smaller, so that a few outliers cannot decide it.
    """
    own, found = examination.losses, []
    squared, absolute = own.mean(1)
    for name, other in examination.baselines.items():
        its_squared, its_absolute = other.mean(1)
        is_worse = squared > WORSE**2 * its_squared + NEGLIGIBLE * examination.variances
        matters = is_worse & (absolute > WORSE * its_absolute)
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
        score = f"RMSE{in_column(examination, column)} is {rmse:.3g}, against {its_rmse:.3g}"
    finding = f"The model predicts worse than {BASELINES[name]}: its {examination.method} {score}."
    return Sign("loses_to_baseline", finding, cures.of_loss(examination, name), is_unfinished=True)


def of_pattern(examination: Examination, pattern: Pattern) -> Sign | None:
    """A pattern in the residuals is significant, and explains enough of them to matter."""
    if pattern.p > SIGNIFICANCE or pattern.share < LEAST_SHARE:
        return None
    name, finding = PATTERNS[pattern.kind]
    return Sign(name, finding.format(**pattern._asdict()), cures.of_pattern(examination, pattern.kind))


def _chance_of_no_excess(differences: np.ndarray) -> float:
    """The p-value of a one-sided paired t-test."""
    if not (deviation := differences.std()):
        return 1.0
    return stdtr(len(differences) - 1, -differences.mean() / deviation * math.sqrt(len(differences) - 1))
