"""Errors that name the setting or the row."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any


def whole_number(value: Any, name: str, minimum: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(value)


def wrong_type(kernel: object, wanted: str, row: int, cell: Any) -> TypeError:
    name = type(kernel).__name__
    return TypeError(f"{name} reads {wanted}, but row {row} holds a {type(cell).__name__}. Convert it.")


def strings(kernel: object, column: Sequence[Any]) -> tuple[str, ...]:
    if isinstance(column, str):
        raise TypeError(f"{type(kernel).__name__} reads a list of strings; got a single one.")
    cells = tuple(column)
    for row, cell in enumerate(cells):
        if not isinstance(cell, str):
            raise wrong_type(kernel, "strings", row, cell)
    return cells
