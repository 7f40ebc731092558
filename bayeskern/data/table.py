"""A table as one tensor with a description of each column, and passes over its rows."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

SAMPLE_ROWS = 50_000
SAMPLE_CELLS, FEWEST_SAMPLE_ROWS = 2**21, 4096  # a wide table's sample has fewer rows
_BLOCK = 2**18  # values in one block of a pass over an array


@dataclass(frozen=True)
class Cells:
    """A column that is not numeric: where it is in the table, and each row's object and code."""

    position: int
    series: pd.Series
    codes: Tensor

    @cached_property
    def objects(self) -> tuple[Any, ...]:
        return tuple(self.series.tolist())

    def at(self, rows: Tensor) -> "Cells":
        return Cells(self.position, self.series.iloc[rows.numpy()], self.codes[rows])

    def followed_by(self, other: "Cells") -> "Cells":
        series = pd.concat([self.series.astype(object), other.series.astype(object)])
        return Cells(self.position, series, torch.cat([self.codes, other.codes]))


@dataclass(frozen=True)
class Column:
    """What a column holds. Dates and durations are read as seconds, and categories as codes."""

    name: Hashable  # text, or the position if the table has no names
    levels: tuple[float, ...] | None = None  # the codes of its categories, if it has any
    has_text: bool = False
    spellings: tuple[str, ...] = ()  # the categories as the user wrote them, for reports
    refusal: str = ""  # the error for any kernel but one on objects that tries to read it
    cells: Cells | None = field(default=None, compare=False, repr=False)
    time: str = ""  # "dates", "dates with a time zone" or "durations", if it holds those
    spacing: float = field(default=0.0, compare=False)  # the least difference between two such times

    @property
    def content(self) -> str:
        return self.time or ("text" if self.has_text else "numbers")

    @property
    def is_plain_text(self) -> bool:
        """Whether its rows are at hand, and are text that the user has not declared to be categories."""
        if self.cells is None or not (self.has_text and self.spellings):
            return False
        return not isinstance(self.cells.series.dtype, pd.CategoricalDtype)

    @property
    def described(self) -> "Column":
        """Without the rows, to be kept in a fitted model."""
        bare = replace(self, cells=None)
        return replace(bare, levels=(), spellings=()) if self.refusal else bare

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
        """A float64 copy, which is safe to keep or change."""
        return Table(float_copy(self.values), self.columns)

    def at(self, rows: Tensor) -> "Table":
        """A copy of some rows. Its columns keep all their categories."""
        columns = (replace(c, cells=c.cells and c.cells.at(rows)) for c in self.columns)
        return Table(self.values[rows], tuple(columns))

    def without_absent_categories(self) -> "Table":
        """Drop the categories that no row has, so that they count as unseen."""

        def of(column: Column, codes: Tensor) -> Column:
            if not column.levels:
                return column
            is_present = np.isin(column.levels, codes.numpy())
            levels, spellings = compress(column.levels, is_present), compress(column.spellings, is_present)
            return replace(column, levels=tuple(levels), spellings=tuple(spellings))

        return Table(self.values, tuple(map(of, self.columns, self.values.mT)))

    @property
    def sample_size(self) -> int:
        affordable = SAMPLE_CELLS // self.values.shape[1]
        return int(np.clip(affordable, FEWEST_SAMPLE_ROWS, SAMPLE_ROWS))

    def sample(self, generator: np.random.Generator) -> Tensor:
        """The positions of about `sample_size` random rows, which span the ranges and categories of all."""
        values = self.values.numpy()
        chosen = [spread_positions(len(values), self.sample_size, generator), _extremes(values)]
        codes = (c.cells.codes.numpy() for c in self.columns if c.cells is not None and not c.refusal)
        chosen += [np.unique(column, return_index=True)[1] for column in codes]
        return torch.from_numpy(np.unique(np.concatenate(chosen)))


def float_copy(rows: Tensor, device: torch.device | None = None) -> Tensor:
    """Rows as kernels take them. Even float64 ones are copied, since a user's module may write to them."""
    return rows.to(device, torch.float64, copy=True, memory_format=torch.contiguous_format)


def moved(rows: Tensor, device: torch.device) -> Tensor:
    """The rows on `device`. They go by blocks, or torch would first copy all of a view on the host."""
    if device.type == "cpu":
        return rows
    there = torch.empty(rows.shape, dtype=rows.dtype, device=device)
    for start, block in blocks(rows):
        there[start : start + len(block)] = block
    return there


def blocks(array: Any) -> Iterator[tuple[int, Any]]:
    """Near-equal slices of rows, small enough for any temporary, each after the position of its first row."""
    values = len(array) * len(array[:1].reshape(-1))
    count = min(math.ceil(values / _BLOCK), len(array))
    for block in range(count):
        start = block * len(array) // count
        yield start, array[start : (block + 1) * len(array) // count]


def spread_positions(rows: int, count: int, generator: np.random.Generator) -> np.ndarray:
    """A random position in each of `count` equal stretches; or all positions, if there are no more."""
    count = min(count, rows)
    edges = np.arange(count + 1, dtype=np.int64) * rows // count  # the default may have 32 bits
    return generator.integers(edges[:-1], edges[1:])


def _extremes(values: np.ndarray) -> np.ndarray:
    """The rows at which each column is least and greatest."""
    columns = np.arange(values.shape[1], dtype=np.int64)
    low, high = np.zeros_like(columns), np.zeros_like(columns)
    for start, block in blocks(values):
        least, greatest = start + block.argmin(0), start + block.argmax(0)
        low = np.where(values[least, columns] < values[low, columns], least, low)
        high = np.where(values[greatest, columns] > values[high, columns], greatest, high)
    return np.concatenate([low, high])


def thinned(rows: Any, most: int) -> Any:
    """At most `most` of the rows, at even steps."""
    return rows[:: math.ceil(len(rows) / most)]
