"""Dates and durations are read as seconds. A parameter in such a column's units prints as they do."""

from collections.abc import Sequence

from bayeskern.data.table import Column
from bayeskern.parameters.parameter import Parameter
from bayeskern.parameters.units import DATE, DURATION


def mark_length(length: Parameter, columns: Sequence[Column]) -> None:
    """A distance along a column of dates or durations is a duration."""
    _mark(length, columns, on_dates=DURATION)


def mark_origin(origin: Parameter, name: str, columns: Sequence[Column]) -> None:
    """A point on a column of dates is a date. One that the user gave prints as it was given."""
    if origin.is_guessed:
        _mark(origin, columns, on_dates=DATE)
    elif DATE in origin._in_seconds and all(not column.time and column.cells is None for column in columns):
        raise ValueError(
            f"{name}={origin!r} is a date, but column {columns[0].name!r} holds numbers. Convert the column "
            f"with pandas.to_datetime, or give {name} as a number."
        )


def _mark(parameter: Parameter, columns: Sequence[Column], on_dates: str) -> None:
    def kind(column: Column) -> str:
        return on_dates if "dates" in column.time else DURATION if column.time else ""

    if parameter._in_seconds or any(column.time for column in columns):
        # A text column counts once for each category.
        parameter._in_seconds = tuple(kind(column) for column in columns for _ in column.levels or [0])
