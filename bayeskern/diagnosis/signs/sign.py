"""A sign of a poor fit, and the thresholds that the tests for them share."""

from typing import NamedTuple

from bayeskern.diagnosis.examination import Examination

SIGNIFICANCE = 0.002  # the p-value below which a test shows its sign
WORSE = 1.1  # the ratio from which one error counts as worse than another
NEGLIGIBLE = 1e-3  # a share of a target's variance that is too small to matter
NOISE_ROWS = 40  # with fewer rows, the errors in f itself may pass for noise


class Sign(NamedTuple):
    """What was found, and its cure. If `is_unfinished`, a fit that the user cut short does not warn of it."""

    name: str
    finding: str
    cure: str
    is_unfinished: bool = False

    def __str__(self) -> str:
        return f"{self.finding} {self.cure}"


def in_column(examination: Examination, column: int) -> str:
    """The words that name a column of y, if it has several."""
    if examination.column is not None:
        return f" in column {examination.column} of y"
    return f" in column {column} of y" if len(examination.variances) > 1 else ""
