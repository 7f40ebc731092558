"""Arrays and data frames as one float64 tensor, a column for each of the table's columns.

A text value becomes a 52-bit hash of its spelling. The code needs no vocabulary, so a row reads the same in
every call, and a category that was never seen differs from all the others. Any other object gets a code of
its own each time that it is read.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from hashlib import blake2b
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from sklearn.utils import check_array
from torch import Tensor

from bayeskern.containers import as_frame_or_array

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}


@dataclass(frozen=True)
class Cells:
    """A column that is not numeric: where it is in the table, and each row's object and code."""

    position: int
    series: pd.Series
    codes: Tensor

    @cached_property
    def objects(self) -> tuple[Any, ...]:
        return tuple(self.series.tolist())

    def followed_by(self, other: "Cells") -> "Cells":
        series = pd.concat([self.series.astype(object), other.series.astype(object)])
        return Cells(self.position, series, torch.cat([self.codes, other.codes]))


@dataclass(frozen=True)
class Column:
    """`name` is text, or the position if the table has no names. `levels` are the codes of any categories.

    `spellings` are those categories as the user wrote them, for reports. `refusal` says why only a kernel on
    objects may read the column.
    """

    name: Hashable
    levels: tuple[float, ...] | None = None
    has_text: bool = False
    spellings: tuple[str, ...] = ()
    refusal: str = ""
    cells: Cells | None = field(default=None, compare=False, repr=False)

    @property
    def described(self) -> "Column":
        """Without the rows, to be kept in a fitted model."""
        return replace(self, cells=None, **({"levels": (), "spellings": ()} if self.refusal else {}))  # type: ignore[arg-type]

    def require_plain(self) -> None:
        if self.refusal:
            raise ValueError(self.refusal)

    def merged(self, other: "Column") -> "Column":
        if self.cells is None or other.cells is None:
            return self if other.cells is None else other
        levels = (*(self.levels or ()), *(other.levels or ()))
        both = dict(zip(levels, self.spellings + other.spellings, strict=True))
        refusal, cells = self.refusal or other.refusal, self.cells.followed_by(other.cells)
        return Column(self.name, tuple(both), self.has_text, tuple(both.values()), refusal, cells)


@dataclass(frozen=True)
class Table:
    values: Tensor
    columns: tuple[Column, ...]

    @property
    def described(self) -> tuple[Column, ...]:
        return tuple(column.described for column in self.columns)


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
        arrays, columns = zip(*map(_read_column, names, positions, (s for _, s in X.items())), strict=True)
        values = np.column_stack(arrays)
    if not np.isfinite(values).all():
        row, position = np.argwhere(~np.isfinite(values))[0]
        fault = "a missing value (NaN)" if np.isnan(values[row, position]) else "infinity"
        raise ValueError(
            f"X contains {fault} in column {columns[position].name!r}, first at row {row}. "
            "Drop those rows or fill them in, for example with sklearn.impute.SimpleImputer."
        )
    return Table(torch.from_numpy(np.array(values, order="C")), columns)


def _read_column(name: Hashable, position: int, series: pd.Series) -> tuple[np.ndarray, Column]:
    content = types.infer_dtype(series, skipna=True)
    if content in _NUMERIC:
        return series.to_numpy(dtype=np.float64, na_value=np.nan), Column(name)
    if content in ("datetime64", "datetime", "date"):
        series, content = pd.to_datetime(series, utc=True) - pd.Timestamp(0, tz="UTC"), "timedelta"
    if content in ("timedelta64", "timedelta"):
        seconds = pd.to_timedelta(series).dt.total_seconds()
        return seconds.to_numpy(dtype=np.float64, na_value=np.nan), Column(name)
    if content != "string" and not (content == "categorical" and all(map(_is_label, series.cat.categories))):
        for row, cell in enumerate(series):
            if not isinstance(cell, str | Real | np.bool_) and cell is not None and cell is not pd.NA:
                return _read_objects(name, position, series, row)
    positions, categories = pd.factorize(series)
    levels = tuple(_code(category) for category in categories)
    has_text = not all(isinstance(category, Real | np.bool_) for category in categories)
    codes = np.array([*levels, np.nan])[positions]
    cells = Cells(position, series, torch.from_numpy(codes))
    return codes, Column(name, levels, has_text, tuple(map(str, categories)), cells=cells)


def _read_objects(name: Hashable, position: int, series: pd.Series, row: int) -> tuple[np.ndarray, Column]:
    first = np.random.default_rng().integers(2**52)  # so that no two tables share a code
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
    """Whether its spelling tells it from others. That of a graph gives only its size."""
    return types.is_scalar(category) or isinstance(category, tuple | Enum)


def _code(category: Any) -> float:
    if isinstance(category, Integral) and abs(int(category)) > 2**53:  # floats would merge its neighbours
        category = str(category)
    if isinstance(category, Real | np.bool_):
        return float(category)
    digest = blake2b(str(category).encode(errors="surrogatepass"), digest_size=8).digest()
    return float(int.from_bytes(digest) >> 12)
