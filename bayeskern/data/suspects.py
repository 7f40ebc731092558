"""Numbers that are not measurements: codes for a missing value, typing errors, and row numbers.

Each may also be intended, so it gets a warning and stays as it is.
"""

import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayeskern.data.table import Column, Table, blocks, thinned
from bayeskern.data.use import Use

FEWEST_ROWS = 20  # among fewer, a value may lie far from the others by chance
SCREENED_ROWS = 1000
# How far beyond all the other values one must lie, in multiples of their range.
REACH, REACH_OF_NINES, REACH_OF_NEGATIVE_NINES = 100, 10, 1
FEWEST_OTHERS = 10  # distinct values; a mostly constant column has no range to go by
ROW_NUMBERS = r"Unnamed: \d+(\.\d+)?"  # what `read_csv` calls the index that `to_csv` wrote
IDENTIFIERS = r"(?i:|index|level_0|row|rownames|(.*[ _.])?id)|.*[a-z]I[dD]"


class Stray(NamedTuple):
    """A column's least or greatest value, far from the others, which lie between `low` and `high`."""

    position: int
    value: float
    low: float
    high: float

    def described(self, values: np.ndarray) -> str:
        column = values[:, self.position]
        rows = np.concatenate([start + np.flatnonzero(b == self.value) for start, b in blocks(column)])
        more = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
        value = str(column[rows[0]]).removesuffix(".0")
        return (
            f"holds {value} at row {rows[0]}{more}, while its other values lie between "
            f"{self.low:.6g} and {self.high:.6g}. That can spoil the whole fit."
        )


def warn_of_suspect_columns(estimator: Any, table: Table) -> None:
    """Warn of strays and row numbers, but only in columns that a kernel reads as numbers."""
    values, columns = table.values.numpy(), table.columns
    is_number = np.array([column.levels is None and not column.time for column in columns])
    messages = {
        stray.position: f"{stray.described(values)} If it stands for a missing value or is a slip, "
        "replace it with NaN or drop the row; if it is real, transform the column, as by np.arcsinh."
        for stray in _strays(values, is_number)
    }
    for position in np.flatnonzero(is_number).tolist() if len(columns) > 1 else ():
        if _holds_row_numbers(columns[position], values[:, position]):
            messages[position] = (
                "looks like row numbers or identifiers. From a sorted file the model would learn the order, "
                "and fail on new rows. Drop it, as pd.read_csv(..., index_col=0) does with the first "
                "column; or rename it, if it measures something, such as time."
            )
    for position in sorted(messages.keys() & Use.of(estimator, columns).as_numbers) if messages else ():
        warnings.warn(f"Column {columns[position].name!r} {messages[position]}", stacklevel=2)


def warn_of_stray_targets(y: np.ndarray) -> None:
    values = y.reshape(len(y), -1)
    for stray in _strays(values, np.ones(values.shape[1], bool)):
        name = "The target y" if y.ndim == 1 else f"Column {stray.position} of the target y"
        warnings.warn(
            f"{name} {stray.described(values)} If it stands for a missing value or is a slip, drop those "
            'rows; if it is real, transform y, or give a Bayesian regressor likelihood="student_t".',
            stacklevel=2,
        )


def _holds_row_numbers(column: Column, values: np.ndarray) -> bool:
    """By the name, since nothing else tells them from a time index. Repeated identifiers name groups."""
    if not isinstance(column.name, str) or not re.fullmatch(f"{ROW_NUMBERS}|{IDENTIFIERS}", column.name):
        return False
    some = thinned(values, SCREENED_ROWS)
    is_distinct = len(values) >= FEWEST_ROWS and len(np.unique(values)) == len(values)
    return bool((some % 1 == 0).all() and (is_distinct or re.fullmatch(ROW_NUMBERS, column.name)))


def _strays(values: np.ndarray, is_number: np.ndarray) -> Iterator[Stray]:
    """One pass finds the extremes. Only a column that looks suspect in a sample is read again."""
    if len(values) < FEWEST_ROWS:
        return
    ends = np.array(_range(values, []))
    is_nines, some = np.vectorize(_is_nines)(ends), thinned(values, SCREENED_ROWS)
    for end, nines, opposite in zip(ends, is_nines, np.where(is_nines, ends, np.nan)[::-1], strict=True):
        ignored = np.array([end, opposite])
        for at in np.flatnonzero(is_number & _is_far(end, nines, *_range(some, ignored))):
            (low,), (high,) = _range(values[:, at : at + 1], ignored[:, at])
            has_range = nines[at] or len(np.unique(some[:, at])) > FEWEST_OTHERS
            if has_range and _is_far(end[at], nines[at], low, high):
                yield Stray(int(at), float(end[at]), low, high)


def _range(values: np.ndarray, ignored: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value, apart from NaN and from its entries in `ignored`."""
    low = high = np.full(values.shape[1], np.nan)
    for _, block in blocks(values):
        for unwanted in ignored:
            block = np.where(block == unwanted, np.nan, block)
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
    return low, high


def _is_far(value: Any, is_nines: Any, low: Any, high: Any) -> Any:
    """A code such as −999 also stands out by its sign alone."""
    is_negative_nines = is_nines & (value < 0)
    reach = np.where(is_negative_nines, REACH_OF_NEGATIVE_NINES, np.where(is_nines, REACH_OF_NINES, REACH))
    with np.errstate(over="ignore"):
        is_far = np.maximum(low - value, value - high) > reach * (high - low)
    return (is_far & (high > low)) | (is_negative_nines & (low >= 0))


def _is_nines(value: float) -> bool:
    """Such as 99, −999 or 9999.9."""
    return set(f"{value:.7g}") <= set("-.9") and abs(value) >= 99
