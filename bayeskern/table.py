"""Arrays and data frames as one tensor, a column for each of the table's columns.

A text value becomes a 52-bit hash of its spelling. The code needs no vocabulary, so a row reads the same in
every call, and a category that was never seen differs from all the others. Any other object gets a code of
its own each time that it is read.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, lru_cache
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

from bayeskern.containers import as_frame_or_array

SAMPLE_ROWS = 50_000
_BLOCK = 2**18  # values in one block of a pass over an array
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
    """If it comes from `view_table`, `values` may be the user's own memory: never write to it or keep it."""

    values: Tensor
    columns: tuple[Column, ...]

    @property
    def described(self) -> tuple[Column, ...]:
        return tuple(column.described for column in self.columns)

    def owned(self) -> "Table":
        return Table(float_copy(self.values), self.columns)

    def sample(self, generator: np.random.Generator) -> Tensor:
        """The positions of about `SAMPLE_ROWS` random rows, which span the ranges and categories of all."""
        chosen = [spread_positions(len(self.values), SAMPLE_ROWS, generator), _extremes(self.values.numpy())]
        codes = (c.cells.codes.numpy() for c in self.columns if c.cells is not None and not c.refusal)
        chosen += [np.unique(column, return_index=True)[1] for column in codes]
        return torch.from_numpy(np.unique(np.concatenate(chosen)))


def read_table(X: Any) -> Table:
    """A float64 copy."""
    return view_table(X).owned()


def view_table(X: Any, with_gaps: bool = False) -> Table:
    """An array of numbers, such as a memory map, stays where it is and keeps its dtype. A gap is NaN."""
    X = as_frame_or_array(X)
    if not isinstance(X, pd.DataFrame):
        values = X
        if not _is_viewable(X):
            values = check_array(X, dtype=np.float64, order="C", ensure_all_finite=False, input_name="X")
            values = values if _is_viewable(values) else np.array(values)
        columns = _unnamed_columns(values.shape[1])
    elif X.empty:
        raise ValueError(f"X has shape {X.shape}; at least one row and one column are needed.")
    else:
        positions = pd.RangeIndex(X.shape[1])
        names = positions if X.columns.equals(positions) else map(str, X.columns)
        arrays, columns = zip(*map(_read_column, names, positions, (s for _, s in X.items())), strict=True)
        values = np.column_stack(arrays)
    for start, block in blocks(values):
        if (faults := np.isinf(block) if with_gaps else ~np.isfinite(block)).any():
            row, position = np.argwhere(faults)[0]
            where = f"in column {columns[position].name!r}, first at row {start + row}"
            if np.isinf(block[row, position]):
                raise ValueError(f"X contains infinity {where}. Drop those rows or replace the values.")
            raise ValueError(
                f"X contains a missing value (NaN) {where}. Drop those rows or fill them in, for example "
                "with sklearn.impute.SimpleImputer; or use BayesianMKLRegressor or "
                "BayesianMKLClassifier without `kernels`, which take them as they are."
            )
    return Table(_tensor_over(values), columns)


def float_copy(rows: Tensor, device: torch.device | None = None) -> Tensor:
    """Rows as kernels take them. Even float64 ones are copied, since a user's module may write to them."""
    return rows.to(device, torch.float64, copy=True, memory_format=torch.contiguous_format)


def moved(rows: Tensor, device: torch.device) -> Tensor:
    """In their own dtype, a block at a time: torch would first gather a slice's values on the host."""
    if device.type == "cpu":
        return rows
    there = torch.empty(rows.shape, dtype=rows.dtype, device=device)
    for start, block in blocks(rows):
        there[start : start + len(block)] = block
    return there


def blocks(array: Any) -> Iterator[tuple[int, Any]]:
    """Near-equal slices of rows, small enough for any temporary, each after the position of its first row."""
    count = min(-(-len(array) * len(array[:1].reshape(-1)) // _BLOCK), len(array))
    for block in range(count):
        start = block * len(array) // count
        yield start, array[start : (block + 1) * len(array) // count]


def spread_positions(rows: int, count: int, generator: np.random.Generator) -> np.ndarray:
    """A random position in each of `count` equal stretches; or all positions, if there are no more."""
    count = min(count, rows)
    edges = np.arange(count + 1) * rows // count
    return generator.integers(edges[:-1], edges[1:])


def _extremes(values: np.ndarray) -> np.ndarray:
    """The rows at which each column is least and greatest."""
    columns = np.arange(values.shape[1])
    low, high = np.zeros_like(columns), np.zeros_like(columns)
    for start, block in blocks(values):
        least, greatest = start + block.argmin(0), start + block.argmax(0)
        low = np.where(values[least, columns] < values[low, columns], least, low)
        high = np.where(values[greatest, columns] > values[high, columns], greatest, high)
    return np.concatenate([low, high])


@lru_cache(maxsize=8)  # making them is a twentieth of one row's prediction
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
