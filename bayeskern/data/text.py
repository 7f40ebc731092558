"""Text columns that hold something else, as `read_csv` leaves dates. Each is converted or reported."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from bayeskern.data.categories import UNLESS_CATEGORIES, false_categories, in_known_spelling, is_free_text
from bayeskern.data.dates import AmbiguousDates, look_like_dates, read_dates
from bayeskern.data.quantities import look_like_quantities, read_quantities
from bayeskern.data.reader import read_column, with_columns
from bayeskern.data.table import Column, Table
from bayeskern.data.use import Use

Formats = dict[int, tuple[str, ...]]  # by a column's position: the formats that fit its dates, or its unit
Reader = Callable[[pd.Series], tuple[pd.Series, tuple[str, ...]]]
LEFT_OUT = ("(left out)",)  # in place of the formats of a column of free text
REPEATED_SHARE = 0.2  # of the rows that must share their text with another, for free text to be of use
SEPARATOR = r"[;\t|]"


def interpreted(estimator: Any, table: Table) -> tuple[Table, Formats | None]:
    """The training table, with dates and quantities in place of text that only kernels on numbers read."""
    table = as_at_fit(table, table.columns, None)  # one column may hold both 1 and "1"
    columns = list(with_refusals(table).columns)
    readers = {at: reader for at, column in enumerate(table.columns) if (reader := _reader(column))}
    use = Use.of(estimator, columns) if readers else Use(set(), set())
    converted, formats = {}, {}
    for position in sorted(readers.keys() & use.as_numbers):
        column = columns[position]
        try:
            values, used = readers[position](_texts(column))
            read = read_column(column.name, position, _in_each_row(column, values))
            _require_readable(estimator, columns, position, read[1], use)
        except ValueError as fault:
            message = f"Column {column.name!r} {fault} {UNLESS_CATEGORIES}"
            if column.refusal or (isinstance(fault, AmbiguousDates) and position not in use.as_codes):
                columns[position] = replace(column, refusal=message)
            else:
                warnings.warn(f"{message} Until then they are read as categories.", stacklevel=2)
        else:
            converted[position], formats[position] = read, used
    return with_columns(Table(table.values, tuple(columns)), converted), formats or None


def with_refusals(table: Table) -> Table:
    """Mark the text columns that must not be read as categories."""
    columns = (replace(c, refusal=c.refusal or false_categories(c)) for c in table.columns)
    return Table(table.values, tuple(columns))


def without_free_text(table: Table, formats: Formats | None, is_first: bool) -> tuple[Table, Formats | None]:
    """Free text becomes categories if enough of it repeats, and else a constant.

    Only the first fit may leave a column out, since a warm start must keep the columns that it has.
    """
    columns = list(table.columns)
    constants: dict[int, tuple[np.ndarray, Column]] = {}
    for position, column in enumerate(table.columns):
        if not is_free_text(column):
            continue
        cells, columns[position] = column.cells.series.dropna(), replace(column, refusal="")  # type: ignore[union-attr]
        found = f"Column {column.name!r} has {len(column.spellings)} different texts in {len(cells)} rows"
        cure = "To use what they say, give the column a kernel on strings, or convert it."
        if is_first and cells.duplicated(keep=False).mean() < REPEATED_SHARE:
            if len(constants) + 1 == len(columns):  # nothing would be left
                column.require_plain()
            constants[position] = np.zeros(len(table.values)), Column(column.name)
            warnings.warn(
                f"{found}, as free text or identifiers would, so it is left out. {cure}", stacklevel=2
            )
        elif is_first:
            warnings.warn(
                f"{found}. They are read as categories, so only equal ones count. {cure}", stacklevel=2
            )
    formats = (formats or {}) | dict.fromkeys(constants, LEFT_OUT)
    return with_columns(Table(table.values, tuple(columns)), constants), formats or None


def as_at_fit(table: Table, known: Sequence[Column], formats: Formats | None) -> Table:
    """New rows, with their text read as the `known` columns were."""
    converted, formats = {}, formats or {}
    for position, (old, new) in enumerate(zip(known, table.columns, strict=True)):
        series = None
        if formats.get(position) == LEFT_OUT:
            series = pd.Series(np.zeros(len(table.values)))
        elif old.levels:
            series = in_known_spelling(old, new, table.values[:, position])
        elif new.has_text and new.spellings and (position in formats or old.time.startswith("dates")):
            reader = read_dates if old.time else read_quantities
            try:
                series = _in_each_row(new, reader(_texts(new), formats.get(position, ()))[0])
            except ValueError as fault:
                raise ValueError(f"Column {old.name!r} {fault}") from None
        if series is not None:
            converted[position] = read_column(new.name, position, series)
    return with_columns(table, converted)


def _reader(column: Column) -> Reader | None:
    """What turns the column's texts into values, or says why it cannot; `None` for plain categories."""
    if not column.is_plain_text:
        return None
    texts = _texts(column)
    if (mark := re.search(SEPARATOR, str(column.name))) and mark[0] in texts[0]:
        return partial(_refuse_joined_columns, mark[0])
    if look_like_dates(texts):
        return read_dates
    return read_quantities if look_like_quantities(texts) else None


def _refuse_joined_columns(separator: str, texts: pd.Series) -> NoReturn:
    raise ValueError(
        f"holds several columns, such as {texts[0]!r}. Read the file with pd.read_csv(..., "
        f"sep={separator!r}), and with decimal=',' if its numbers have commas."
    )


def _require_readable(estimator: Any, columns: list[Column], position: int, new: Column, use: Use) -> None:
    """Refuse to convert a column that a kernel needs as text, or cannot read once it is converted."""
    if position in use.as_codes:
        raise ValueError(
            f"holds {new.content} as text, for kernels both on text and on numbers. Give the latter a "
            f"converted copy, from pd.{'to_datetime' if new.time else 'to_numeric'}."
        )
    try:
        Use.of(estimator, [*columns[:position], new, *columns[position + 1 :]])
    except ValueError as fault:
        raise ValueError(f"holds {new.content} as text, which the kernel does not suit. {fault}") from None


def _texts(column: Column) -> pd.Series:
    return pd.Series(column.spellings, dtype=object)


def _in_each_row(column: Column, values: pd.Series) -> pd.Series:
    """Each row's value, given one for each category. A missing cell stays missing."""
    assert column.cells is not None
    return values.reindex(pd.factorize(column.cells.series)[0]).reset_index(drop=True)
