"""Reading arrays and data frames.

A text value becomes a 52-bit hash of its spelling. The code needs no vocabulary, so a row reads the same in
every call, and a category that was never seen differs from all the others. Any other object gets a code of
its own each time that it is read.
"""

from collections.abc import Hashable, Mapping
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from sklearn.utils import check_array
from torch import Tensor

from bayeskern.data.containers import as_frame_or_array
from bayeskern.data.table import Cells, Column, Table, blocks

_MISSING = None, pd.NA, pd.NaT
_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}
CODE_BITS = 52  # so that a float64 holds every code exactly


def read_table(X: Any) -> Table:
    """A float64 copy."""
    return view_table(X).owned()


def view_table(X: Any, with_missing: bool = False) -> Table:
    """An array of numbers, such as a memory map, stays where it is and keeps its dtype."""
    X = as_frame_or_array(X)
    if not isinstance(X, pd.DataFrame):
        values = X
        if not _is_viewable(X):
            values = check_array(X, dtype=np.float64, order="C", ensure_all_finite=False, input_name="X")
            values = values if _is_viewable(values) else np.array(values)
        columns = _unnamed_columns(values.shape[1])
    elif X.empty:
        cure = " If read_csv gave one column for all, give it the file's `sep`." if len(X) else ""
        raise ValueError(f"X has shape {X.shape}; at least one row and one column are needed.{cure}")
    else:
        positions = pd.RangeIndex(X.shape[1])
        names = positions if X.columns.equals(positions) else map(str, X.columns)
        arrays, columns = zip(*map(read_column, names, positions, (s for _, s in X.items())), strict=True)
        values = np.column_stack(arrays)
    for start, block in blocks(values):
        if (faults := np.isinf(block) if with_missing else ~np.isfinite(block)).any():
            row, position = np.argwhere(faults)[0]
            where = f"in column {columns[position].name!r}, first at row {start + row}"
            if np.isinf(block[row, position]):
                raise ValueError(f"X contains infinity {where}. Drop those rows or replace the values.")
            raise ValueError(
                f"X contains a missing value (NaN) {where}. Drop those rows or fill them in, for example "
                "with sklearn.impute.SimpleImputer; or use a GP, Bayesian MKL or deep GP estimator, which "
                "takes them as they are unless an older version fitted it."
            )
    return Table(_tensor_over(values), columns)


def with_columns(table: Table, read: Mapping[int, tuple[np.ndarray, Column]]) -> Table:
    """A copy in which these positions hold what `read_column` gave. With none, the table stays a view."""
    if not read:
        return table
    values, columns = table.owned().values, list(table.columns)
    for position, (numbers, column) in read.items():
        values[:, position], columns[position] = torch.tensor(numbers), column
    return Table(values, tuple(columns))


@lru_cache(maxsize=8)  # making them takes a twentieth of the time to predict one row
def _unnamed_columns(count: int) -> tuple[Column, ...]:
    return tuple(map(Column, range(count)))


def _is_viewable(X: Any) -> bool:
    return (
        type(X) in (np.ndarray, np.memmap)
        and X.ndim == 2
        and X.size > 0
        and X.dtype.char in "?bBhHiIlLqefd"
        and X.dtype.isnative
        and X.flags.aligned
        and all(stride >= 0 and stride % X.itemsize == 0 for stride in X.strides)
    )


def _tensor_over(array: np.ndarray) -> Tensor:
    """Torch has no read-only tensors and warns about such arrays, so it gets a writable alias."""
    if not array.flags.writeable:
        interface = array.__array_interface__
        interface["data"] = interface["data"][0], False
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return torch.from_numpy(array)


def read_column(name: Hashable, position: int, series: pd.Series) -> tuple[np.ndarray, Column]:
    """Its numbers, seconds or codes, and its description."""
    if isinstance(series.dtype, pd.ArrowDtype):  # NumPy-backed columns have every method that follows
        series = series.array.__arrow_array__().to_pandas().rename(series.name)
    content = types.infer_dtype(series, skipna=True)
    if content in _NUMERIC:
        return series.to_numpy(dtype=np.float64, na_value=np.nan), Column(name)
    if content == "period":
        series, content = pd.Series(pd.PeriodIndex(series).to_timestamp()), "datetime64"
    if content in ("datetime64", "datetime", "date"):
        has_zone = any(getattr(first, "tzinfo", None) for first in series.dropna().iloc[:1])
        since = pd.to_datetime(series, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
        return _read_time(name, since, "dates with a time zone" if has_zone else "dates")
    if content in ("timedelta64", "timedelta"):
        return _read_time(name, series, "durations")
    if content != "string" and not (content == "categorical" and all(map(_is_label, series.cat.categories))):
        for row, cell in enumerate(series):
            if not (isinstance(cell, str | Real | np.bool_) or any(cell is mark for mark in _MISSING)):
                return _read_objects(name, position, series, row)
    positions, categories = pd.factorize(series)
    levels = tuple(_code(category) for category in categories)
    has_text = not all(isinstance(category, Real | np.bool_) for category in categories)
    codes = np.array([*levels, np.nan])[positions]
    cells = Cells(position, series, torch.from_numpy(codes))
    return codes, Column(name, levels, has_text, tuple(map(str, categories)), cells=cells)


def _read_time(name: Hashable, durations: pd.Series, kind: str) -> tuple[np.ndarray, Column]:
    seconds = pd.to_timedelta(durations).dt.total_seconds().to_numpy(dtype=np.float64, na_value=np.nan)
    steps = np.diff(np.unique(seconds[~np.isnan(seconds)]))
    return seconds, Column(name, time=kind, spacing=float(steps.min()) if len(steps) else 0.0)


def _read_objects(name: Hashable, position: int, series: pd.Series, row: int) -> tuple[np.ndarray, Column]:
    first = np.random.default_rng().integers(2**CODE_BITS)  # so that no two tables share a code
    codes = np.where(series.isna(), np.nan, first + np.arange(len(series)))
    cell = series.iloc[row]
    size = f" of shape {tuple(cell.shape)}" if hasattr(cell, "shape") else ""
    refusal = (
        f"Column {name!r} holds a {type(cell).__name__}{size} at row {row}. Give X as equally long rows of "
        "numbers, dates or text; or give that column a kernel on such objects, and keep the other kernels "
        "off it with .on(columns). A .warp network takes flat rows, and may unflatten them itself."
    )
    return codes, Column(
        name, (), True, refusal=refusal, cells=Cells(position, series, torch.from_numpy(codes))
    )


def _is_label(category: Any) -> bool:
    """Whether `str` tells it from other categories. For a graph, say, `str` gives only the size."""
    return types.is_scalar(category) or isinstance(category, tuple | Enum)


def _code(category: Any) -> float:
    if isinstance(category, Integral) and abs(int(category)) > 2**53:  # floats would merge its neighbours
        category = str(category)
    if isinstance(category, Real | np.bool_):
        return float(category)
    digest = blake2b(str(category).encode(errors="surrogatepass"), digest_size=8).digest()
    return float(int.from_bytes(digest) >> (64 - CODE_BITS))
