"""Any table as the numbers that scikit-learn's own estimators can read."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from bayeskern.comparison.timeline import Timeline
from bayeskern.data.containers import as_frame_or_array

MAX_CATEGORIES = 255  # gradient boosting's limit
FEW_CATEGORIES = 20  # with more, a column whose values are mostly different is free text
MAX_DENSE_CELLS = 10**7
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}


class PlainTable(NamedTuple):
    """`values` may hold NaN. `left_out` names the columns of objects, free text or nothing at all."""

    values: np.ndarray
    is_category: np.ndarray
    left_out: list[str]


def plain_table(X: Any, timeline: Timeline | None = None) -> PlainTable:
    """The table as numbers. For forecasts it gains the calendar's columns, so that peers can see seasons."""
    if sparse.issparse(X):
        if X.shape[0] * X.shape[1] > MAX_DENSE_CELLS:
            raise ValueError(f"X is sparse, and would have more than {MAX_DENSE_CELLS:,} cells if dense.")
        X = X.toarray()
    X = as_frame_or_array(X)
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(np.asarray(X))
    columns, is_category, left_out = [], [], []
    for name, series in frame.items():
        is_time = timeline is not None and name == timeline.column  # which may be text, or periods
        numbers = timeline.times if timeline and is_time else _numbers(series)
        values = _codes(series) if numbers is None else numbers
        if values is None or np.isnan(values).all():
            left_out.append(str(name))
        else:
            columns.append(values)
            is_category.append(numbers is None)
    for field in () if timeline is None else timeline.calendar().T:
        columns.append(field)
        is_category.append(False)
    if not columns:
        raise ValueError("X has no column of numbers, dates or categories.")
    return PlainTable(np.column_stack(columns), np.array(is_category), left_out)


def _numbers(series: pd.Series) -> np.ndarray | None:
    content = types.infer_dtype(series, skipna=True)
    if content in ("datetime64", "datetime", "date"):
        series, content = pd.to_datetime(series, utc=True) - pd.Timestamp(0, tz="UTC"), "timedelta"
    if content in ("timedelta64", "timedelta"):
        series, content = pd.to_timedelta(series).dt.total_seconds(), "floating"
    return series.to_numpy(dtype=np.float64, na_value=np.nan) if content in _NUMBERS else None


def _codes(series: pd.Series) -> np.ndarray | None:
    """Each category's rank by frequency; the rarest share the last. A missing value is a category."""
    is_declared = isinstance(series.dtype, pd.CategoricalDtype)
    if not is_declared and not all(map(types.is_scalar, series)):
        return None
    codes, categories = pd.factorize(series, use_na_sentinel=False)
    if series.isna().all() or (not is_declared and len(categories) > max(FEW_CATEGORIES, len(series) / 2)):
        return None
    ranks = (-np.bincount(codes)).argsort(kind="stable").argsort()
    return np.minimum(ranks[codes], MAX_CATEGORIES - 1).astype(np.float64)
