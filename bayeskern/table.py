"""Arrays and data frames as one float64 tensor, a column for each of the table's columns.

A text value becomes a 52-bit hash of its spelling. The code needs no vocabulary, so a row reads the same in
every call, and a category that was never seen differs from all the others.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import date, timedelta
from hashlib import blake2b
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from sklearn.utils import check_array
from torch import Tensor

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}
_NOT_NUMBERS = (str, date, timedelta, np.datetime64, np.timedelta64)


@dataclass(frozen=True)
class Column:
    """`name` is text, or the position if the table has no names. `levels` are the codes of any categories.

    `spellings` are those categories as the user wrote them, for reports.
    """

    name: Hashable
    levels: tuple[float, ...] | None = None
    has_text: bool = False
    spellings: tuple[str, ...] = ()

    def merged(self, other: "Column") -> "Column":
        if self.levels is None or other.levels is None:
            return other if self.levels is None and other.levels else self
        both = dict(zip(self.levels + other.levels, self.spellings + other.spellings, strict=True))
        return Column(self.name, tuple(both), self.has_text, tuple(both.values()))


@dataclass(frozen=True)
class Table:
    values: Tensor
    columns: tuple[Column, ...]


def as_frame_or_array(X: Any) -> Any:
    """`X` as a data frame if it has named, text or date columns, and otherwise as something NumPy reads."""
    if isinstance(X, pd.Series):
        return X.to_frame()
    if isinstance(X, Tensor):
        return X.detach().cpu().double().numpy()
    if isinstance(X, np.ndarray | list | tuple):
        cells = np.asarray(X, dtype=getattr(X, "dtype", object))
        kind = cells.dtype.kind if cells.ndim == 2 else "f"
        if kind in "mM" or (kind in "OU" and any(isinstance(cell, _NOT_NUMBERS) for cell in cells.flat)):
            return pd.DataFrame(cells)
    return X


def read_table(X: Any) -> Table:
    X = as_frame_or_array(X)
    if not isinstance(X, pd.DataFrame):
        values = check_array(X, dtype=np.float64, ensure_all_finite=False, input_name="X")
        columns = tuple(Column(position) for position in range(values.shape[1]))
    elif X.empty:
        raise ValueError(f"X has shape {X.shape}; at least one row and one column are needed.")
    else:
        positions = pd.RangeIndex(X.shape[1])
        names = positions if X.columns.equals(positions) else map(str, X.columns)
        arrays, columns = zip(*map(_read_column, names, (series for _, series in X.items())), strict=True)
        values = np.column_stack(arrays)
    if not np.isfinite(values).all():
        row, position = np.argwhere(~np.isfinite(values))[0]
        fault = "a missing value (NaN)" if np.isnan(values[row, position]) else "infinity"
        raise ValueError(
            f"X contains {fault} in column {columns[position].name!r}, first at row {row}. "
            "Drop those rows or fill them in, for example with sklearn.impute.SimpleImputer."
        )
    return Table(torch.from_numpy(np.array(values, order="C")), columns)


def _read_column(name: Hashable, series: pd.Series) -> tuple[np.ndarray, Column]:
    content = types.infer_dtype(series, skipna=True)
    if content in _NUMERIC:
        return series.to_numpy(dtype=np.float64, na_value=np.nan), Column(name)
    if content in ("datetime64", "datetime", "date"):
        series, content = pd.to_datetime(series, utc=True) - pd.Timestamp(0, tz="UTC"), "timedelta"
    if content in ("timedelta64", "timedelta"):
        seconds = pd.to_timedelta(series).dt.total_seconds()
        return seconds.to_numpy(dtype=np.float64, na_value=np.nan), Column(name)
    if content != "categorical":
        for row, cell in enumerate(series.dropna()):
            if not isinstance(cell, str | Real):
                raise TypeError(
                    f"Column {name!r} holds a {type(cell).__name__} at row {row}. "
                    "Convert it to numbers, dates or text."
                )
    positions, categories = pd.factorize(series)
    levels = tuple(_code(category) for category in categories)
    has_text = not all(isinstance(category, Real | np.bool_) for category in categories)
    column = Column(name, levels, has_text, tuple(map(str, categories)))
    return np.array([*levels, np.nan])[positions], column


def _code(category: Any) -> float:
    if isinstance(category, Integral) and abs(int(category)) > 2**53:  # floats would merge its neighbours
        category = str(category)
    if isinstance(category, Real | np.bool_):
        return float(category)
    digest = blake2b(str(category).encode(errors="surrogatepass"), digest_size=8).digest()
    return float(int.from_bytes(digest) >> 12)
