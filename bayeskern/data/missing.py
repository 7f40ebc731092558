"""What a missing value becomes as a table is read.

A missing category is a category of its own, if the training table had any. Any other cell stays NaN, and the
model gives it plausible values later. Further columns may mark the rows that lacked a number.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from bayeskern.data.table import Column, Table, blocks

MISSING_CATEGORY = -0.5 * 2**-1000  # no hash of a text, and no number that anybody uses as a label
RARELY_HELD = 0.5  # of the rows; a column with fewer numbers gets its median, and its mark does the rest


@dataclass(frozen=True)
class MissingValues:
    """What fills each column, which is NaN if nothing does, and the positions of those that are marked."""

    fillers: tuple[float, ...]
    marked: tuple[int, ...]

    @classmethod
    def of(cls, table: Table, as_category: bool, marks: bool | Sequence[int]) -> "MissingValues":
        """`marks` lists the columns to mark, or says whether to mark the numeric ones that lack values."""
        fillers, incomplete = [], []
        for position, (column, count) in enumerate(zip(table.columns, missing_counts(table), strict=True)):
            is_empty = count == len(table.values)  # then it becomes a constant
            if column.levels is None:
                fillers.append(0.0 if is_empty else math.nan)
                incomplete += [position] if count else []
            else:
                fillers.append(MISSING_CATEGORY if is_empty or (count and as_category) else math.nan)
        marked = tuple(incomplete if marks is True else marks or ())
        for position in marked:
            cells = table.values[:, position]
            held = cells[~cells.isnan()]
            if 0 < len(held) < RARELY_HELD * len(cells):
                fillers[position] = float(held.median())
        return cls(tuple(fillers), marked)

    def filled(self, table: Table) -> Table:
        """The table with its fillers and marks. If it needs none, it is not copied."""
        if not self.marked and all(map(math.isnan, self.fillers)):
            return table
        is_filled = (missing_counts(table) > 0) & ~np.isnan(self.fillers)
        if not (is_filled.any() or self.marked):
            return table
        is_missing = table.values.isnan()
        fillers = torch.tensor(self.fillers, dtype=torch.float64, device=is_missing.device)
        values = table.values.double().where(~is_missing, fillers)
        columns = [
            _with_missing_category(column, values[:, position]) if is_filled[position] else column
            for position, column in enumerate(table.columns)
        ]
        marks = (Column(f"{columns[position].name} is missing") for position in self.marked)
        return Table(torch.cat([values, is_missing[:, list(self.marked)]], 1), (*columns, *marks))


def missing_counts(table: Table) -> np.ndarray:
    """The number of missing values in each column."""
    return np.sum([np.isnan(block).sum(0) for _, block in blocks(table.values.numpy(force=True))], axis=0)


def _with_missing_category(column: Column, codes: torch.Tensor) -> Column:
    if column.levels is None or column.cells is None or column.refusal:
        return column
    levels, spellings = (*column.levels, MISSING_CATEGORY), (*column.spellings, "(missing)")
    return replace(column, levels=levels, spellings=spellings, cells=replace(column.cells, codes=codes))
