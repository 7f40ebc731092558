"""The table that `summary()` returns."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

SHOWN = 20  # rows of each kind


class Summary(pd.DataFrame):
    """A data frame that prints the top of each kind, where pandas would show only the first and last rows.

    Anything derived from it is a plain data frame.
    """

    @classmethod
    def of(cls, **kinds: tuple[Sequence[Hashable], dict[str, np.ndarray]]) -> "Summary":
        """The table, from each kind's names and its columns of values."""
        frames = {
            kind: pd.DataFrame(values, index=names).sort_values("share", ascending=False, kind="stable")
            for kind, (names, values) in kinds.items()
        }
        return cls(pd.concat(frames, names=["kind", "name"]))

    def __repr__(self) -> str:
        top, note = self._top()
        return f"{top.to_string(**_STYLE)}\n{note}".rstrip()

    def _repr_html_(self) -> str:
        top, note = self._top()
        return top.to_html(**_STYLE) + (note and f"<p>{note}</p>")

    def _top(self) -> tuple[pd.DataFrame, str]:
        top = self.groupby(level=0, sort=False).head(SHOWN)
        hidden = len(self) - len(top)
        return top, f"... and {hidden:,} more; .to_string() shows all" if hidden else ""


_STYLE: dict[str, Any] = {
    "float_format": "{:z.3f}".format,
    "formatters": dict.fromkeys(["weight", "weight_low", "weight_high"], "{:.3g}".format),  # they have units
    "na_rep": "",  # a column of the table has no weight
}
