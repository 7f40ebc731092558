"""When each row was observed, and folds that train on the past and score on what follows."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayeskern import checks
from bayeskern.data.containers import as_frame_or_array
from bayeskern.data.dates import look_like_dates, read_dates
from bayeskern.data.reader import read_column
from bayeskern.durations import in_seconds, is_in_words

Fold = tuple[np.ndarray, np.ndarray]  # the positions of the training rows, and of the test rows
ORIGINS = 8
FEWEST_DATES = 3 * ORIGINS  # fewer distinct dates are more likely to label batches than to make a series


@dataclass(frozen=True)
class Timeline:
    """Each row's time, in seconds if the `kind` is dates or durations; and the series that it belongs to."""

    name: str
    times: np.ndarray
    kind: str
    series: np.ndarray
    column: Hashable = None  # the label of the column of X that holds the times

    @classmethod
    def of(cls, X: Any, time: Any, groups: np.ndarray | None, rows: int) -> "Timeline":
        """The timeline, from a column's name or position, or from a time for each row."""
        frame = _frame(X)
        if np.ndim(time) == 0:
            time = _named_column(frame, time)
        if np.ndim(time) != 1 or len(given := pd.Series(time)) != rows:
            raise ValueError(f"time must name a column of X, or hold a time for each of its {rows} rows.")
        name = _name(given.name, frame)
        times, kind = _read(_without_categories(given).rename(name))
        if not np.isfinite(times).all():
            row = np.isfinite(times).argmin()
            raise ValueError(f"The time {name!r} is missing, first at row {row}. Drop those rows.")
        series = _series(frame, times) if groups is None else pd.factorize(groups)[0]
        return cls(name, times, kind, series, given.name)

    @property
    def steps(self) -> np.ndarray:
        """The distinct times, in order."""
        return np.unique(self.times)

    def length(self, name: str, value: Any) -> float:
        """The time that a duration, or a number of steps, spans."""
        if _is_count(value):
            steps, count = self.steps, checks.count(name, value, 1)
            if count >= len(steps):
                raise ValueError(f"{name}={count} needs more than the {len(steps)} distinct times. Lower it.")
            return float(np.median(steps[count:] - steps[:-count]))
        seconds = _seconds(value) if self.kind else np.nan
        if not seconds > 0:
            duration = ", or a duration such as '7D', '12h' or '6 months'" if self.kind else ""
            raise ValueError(f"{name} must be a whole number of time steps{duration}; got {value!r}.")
        if len(gaps := np.diff(self.steps)) and seconds < gaps.min():
            raise ValueError(
                f"{name}={value!r} is shorter than any gap between the times. Give a number of time steps, "
                f"such as {name}=12 for a year of months; 'm' in a duration means minutes."
            )
        return seconds

    def rolling_origins(self, count: int, horizon: Any) -> list[Fold]:
        """Adjacent windows up to the last time, each with all that came before it. Rows come in order."""
        steps = self.steps
        horizon = max(len(steps) // (2 * count), 1) if horizon is None else horizon
        length, windows_left = self.length("horizon", horizon), np.arange(count, -1, -1)
        if _is_count(horizon):
            seen = len(steps) - horizon * windows_left
        else:
            # Months and years differ in length, so their windows end at the nearest time.
            slack = self.length("step", 1) / 2 if _is_in_months(horizon) else 0.0
            seen = steps.searchsorted(steps[-1] - length * windows_left + slack, side="right")
        if seen[0] < 2:
            raise ValueError(
                f"{count} origins with horizon={horizon!r} leave nothing to train on before the first, among "
                f"{len(steps)} distinct times. Lower cv or horizon."
            )
        order = self.times.argsort(kind="stable")
        ends = self.times[order].searchsorted(steps[np.unique(seen) - 1], side="right")  # a gap has no window
        return [(order[:origin], order[origin:end]) for origin, end in pairwise(ends)]

    def looks_ahead(self, folds: list[Fold]) -> bool:
        """Whether every fold scores only what follows its training rows."""
        return all(self.times[train].max() < self.times[test].min() for train, test in folds)

    def calendar(self) -> np.ndarray:
        """The month, the day of the week and the hour, of which only those that vary."""
        if not self.kind.startswith("dates"):
            return np.empty((len(self.times), 0))
        dates = pd.to_datetime(self.times, unit="s")
        fields = np.column_stack([dates.month, dates.day_of_week, dates.hour + dates.minute / 60])
        return fields[:, np.ptp(fields, axis=0) > 0]


def date_columns(X: Any) -> dict[Hashable, pd.Series]:
    """The columns of X that hold dates, by label; or else a frame's index, if that does."""
    frame = _frame(X)
    others = frame.iloc[:, [dtype.kind not in "biuf" for dtype in frame.dtypes]]
    found = {name: column for name, column in others.items() if _holds_dates(column)}
    if not found and isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex):
        name = str(frame.index.name or "index")
        return {name: frame.index.to_series(name=name)}
    return found


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, np.timedelta64)


def _is_in_months(duration: Any) -> bool:
    return isinstance(duration, str) and ("month" in duration or "year" in duration)


def _seconds(duration: Any) -> float:
    """The length of a duration in words, or in any form that pandas reads; NaN for anything else."""
    if is_in_words(duration):
        return in_seconds(duration)
    try:
        has_unit = isinstance(duration, timedelta | np.timedelta64) or not duration.strip().isdigit()
        return pd.Timedelta(duration).total_seconds() if has_unit else np.nan
    except (AttributeError, ValueError):
        return np.nan


def _name(label: Hashable, frame: pd.DataFrame) -> str:
    """What messages call the time. A lone column without a name has the label 0, which would say nothing."""
    if label is None or (isinstance(label, Integral) and frame.shape[1] <= 1):
        return "time"
    return f"column {label}" if isinstance(label, Integral) else str(label)


def _without_categories(column: pd.Series) -> pd.Series:
    """A categorical column as its plain values, which may be dates."""
    return column.astype(object).infer_objects() if isinstance(column.dtype, pd.CategoricalDtype) else column


def _frame(X: Any) -> pd.DataFrame:
    X = None if sparse.issparse(X) else as_frame_or_array(X)
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X if np.ndim(X) == 2 else None, copy=False)


def _named_column(frame: pd.DataFrame, name: Any) -> pd.Series:
    if name in frame.columns and not isinstance(name, bool):
        return frame[name]
    if isinstance(name, Integral) and not isinstance(name, bool) and 0 <= int(name) < frame.shape[1]:
        return frame.iloc[:, name]
    raise ValueError(
        f"time={name!r} is not among the columns of X, {list(frame.columns)}. Name one, give a time for "
        "each row, or say time=False for shuffled folds."
    )


def _holds_dates(column: pd.Series) -> bool:
    column = _without_categories(column)
    content = pd.api.types.infer_dtype(column, skipna=True)
    if content == "string" and column.notna().any():
        return look_like_dates(pd.Series(column.dropna().unique(), dtype=object))
    return content in ("datetime64", "datetime", "date", "period")


def _read(given: pd.Series) -> tuple[np.ndarray, str]:
    if pd.api.types.infer_dtype(given, skipna=True) == "string" and _holds_dates(given):
        positions, texts = pd.factorize(given)
        try:
            given = read_dates(pd.Series(texts, dtype=object))[0].reindex(positions).rename(given.name)
        except ValueError as fault:
            raise ValueError(f"The time {given.name!r} {fault}") from None
    times, column = read_column(given.name, 0, given)
    if column.levels is not None:
        raise ValueError(
            f"The time {given.name!r} must hold dates or numbers; got {given.iloc[0]!r}. "
            "Convert it with pd.to_datetime."
        )
    return times, column.time


def _series(frame: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    """Each row's series. Where rows share times, it is named by columns such as shop and product."""
    series = np.zeros(len(times), dtype=np.int64)
    _, steps, rows_at_each = np.unique(times, return_inverse=True, return_counts=True)
    if rows_at_each.max() == 1:
        return series

    def combined(*codes: np.ndarray) -> np.ndarray:
        return np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1].ravel()

    plain = (column for _, column in frame.items() if all(map(np.isscalar, column)))
    for codes in sorted((pd.factorize(column)[0] for column in plain), key=np.max):
        finer = combined(series, codes)
        is_label = finer.max() < 2 * rows_at_each.max()  # a measurement would take many more values
        if is_label and combined(finer, steps).max() > combined(series, steps).max():
            series = finer
    return series
