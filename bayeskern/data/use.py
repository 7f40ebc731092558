"""How an estimator's kernels will read each column, asked before the table has its final form."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from bayeskern.data.table import Column


class Use(NamedTuple):
    """Positions of columns. Those read `as_codes` go to a kernel on categories or on objects."""

    as_numbers: set[int]
    as_codes: set[int]

    @classmethod
    def of(cls, estimator: Any, columns: Sequence[Column]) -> "Use":
        bare = tuple(map(_without_categories, columns))
        uses = list(estimator._kernel(bare)._resolved(bare)._column_use(range(len(bare))))
        return cls({at for at, is_code in uses if not is_code}, {at for at, is_code in uses if is_code})


def _without_categories(column: Column) -> Column:
    """The column with no rows or categories, so that resolving a kernel on it costs nothing."""
    if (cells := column.cells) is None:
        return column
    return Column(column.name, cells=replace(cells, series=cells.series.iloc[:0], codes=cells.codes[:0]))
