"""Missing values, for the models that take them.

A missing number reads as its column's training median, and a further column marks the rows that had none. A
missing category is a category of its own.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from bayeskern.data.table import SAMPLE_ROWS, Column, Table, blocks, thinned

MISSING_CATEGORY = -0.5 * 2**-1000  # no hash of a text, and no number that anybody uses as a label


@dataclass(frozen=True)
class MissingValues:
    """What fills each column, and the positions of the numeric columns that lacked values at the fit."""

    fillers: tuple[float, ...]
    marked: tuple[int, ...]

    @classmethod
    def of(cls, table: Table) -> "MissingValues":
        values, has_missing = table.values.numpy(), _has_missing(table)
        fillers = [
            _median(values[:, position]) if column.levels is None else MISSING_CATEGORY
            for position, column in enumerate(table.columns)
        ]
        marked = [
            int(position)
            for position in np.flatnonzero(has_missing)
            if table.columns[position].levels is None
        ]
        return cls(tuple(fillers), tuple(marked))

    def covers(self, other: "MissingValues") -> bool:
        return len(self.fillers) == len(other.fillers) and set(other.marked) <= set(self.marked)

    def of_new_rows(self, table: Table) -> Table:
        return self.filled(table)

    def filled(self, table: Table) -> Table:
        """A table without missing values or marks stays a view."""
        has_missing = _has_missing(table)
        if not (has_missing.any() or self.marked):
            return table
        is_missing = table.values.isnan()
        fillers = torch.tensor(self.fillers, dtype=torch.float64, device=is_missing.device)
        values = table.values.double().where(~is_missing, fillers)
        columns = [
            _with_missing_category(column, values[:, position]) if has_missing[position] else column
            for position, column in enumerate(table.columns)
        ]
        marks = (Column(f"{columns[position].name} is missing") for position in self.marked)
        return Table(torch.cat([values, is_missing[:, list(self.marked)]], 1), (*columns, *marks))


def _has_missing(table: Table) -> np.ndarray:
    return np.any([np.isnan(block).any(0) for _, block in blocks(table.values.numpy(force=True))], axis=0)


def _median(column: np.ndarray) -> float:
    """Of a sample, in a long table. A column with no values at all becomes a constant."""
    some = thinned(column, SAMPLE_ROWS).astype(np.float64)
    known = some[~np.isnan(some)]
    return float(np.median(known)) if len(known) else 0.0


def _with_missing_category(column: Column, codes: torch.Tensor) -> Column:
    if column.levels is None or column.cells is None or column.refusal:
        return column
    levels, spellings = (*column.levels, MISSING_CATEGORY), (*column.spellings, "(missing)")
    return replace(column, levels=levels, spellings=spellings, cells=replace(column.cells, codes=codes))
