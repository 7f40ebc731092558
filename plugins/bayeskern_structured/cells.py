"""Errors that name the row."""

from collections.abc import Sequence
from typing import Any


def wrong_type(kernel: object, wanted: str, row: int, cell: Any) -> TypeError:
    name = type(kernel).__name__
    return TypeError(f"{name} reads {wanted}, but row {row} holds a {type(cell).__name__}. Convert it.")


def strings(kernel: object, column: Sequence[Any]) -> tuple[str, ...]:
    if isinstance(column, str) or hasattr(column, "columns"):  # iterating would give letters, or names
        raise TypeError(
            f"{type(kernel).__name__} reads a list or series of strings; got a {type(column).__name__}. "
            "From a data frame, pass frame[column]."
        )
    cells = tuple(column)
    if wrong := {kind for kind in set(map(type, cells)) if not issubclass(kind, str)}:
        raise next(wrong_type(kernel, "strings", row, c) for row, c in enumerate(cells) if type(c) in wrong)
    return cells
