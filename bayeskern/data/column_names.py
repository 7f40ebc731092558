"""How a kernel that the library builds refers to a column."""

from collections.abc import Sequence

from bayeskern.data.table import Column


def name_or_position(columns: Sequence[Column], position: int) -> str | int:
    """What `.on` takes for this column: its name if that is text and unique, and otherwise its position."""
    name, names = columns[position].name, [column.name for column in columns]
    return name if isinstance(name, str) and names.count(name) == 1 else position
