"""What a missing cell becomes as the table is read, which depends on the model's kernels."""

from typing import Any

from bayeskern.data.missing import MissingValues, missing_counts
from bayeskern.data.schema import Schema
from bayeskern.data.table import Table
from bayeskern.estimators.family import Family
from bayeskern.kernels.base import Kernel, encodes
from bayeskern.kernels.discrete import Categorical, Constant


def missing_values(estimator: Any, family: Family, last: Schema | None, table: Table) -> MissingValues:
    """The fillers and marks. A warm start keeps the `last` fit's marks, since it has parameters for them."""
    has_categories = any(column.levels is not None for column in table.columns)
    as_category = has_categories and all(map(_takes_any_category, estimator._kernels(table.columns)))
    if last is None or last.missing is None or len(last.given) != len(table.columns):
        return MissingValues.of(table, as_category, family.marks_missing)
    for column, filler, count in zip(last.given, last.missing.fillers, missing_counts(table), strict=True):
        if count == len(table.values) and (column.has_text or filler != 0):
            raise ValueError(
                f"warm_start cannot go on from the last fit: column {column.name!r} now has no values. "
                "Add rows that have some, or fit once with warm_start=False."
            )
    return MissingValues.of(table, as_category, last.missing.marked)


def _takes_any_category(kernel: Kernel) -> bool:
    """Whether "missing" can be one more category. A kernel on objects or on indices may not read it."""
    parts = (k for k in kernel.modules() if isinstance(k, Kernel) and type(k) not in (Categorical, Constant))
    return not any(part.discrete or encodes(part) for part in parts)
