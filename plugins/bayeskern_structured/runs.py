"""Runs of consecutive symbols in the rows of a column."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayeskern_structured.keys import pair


class Runs(NamedTuple):
    """For each run of one length: its row, where it starts in that row, and its key."""

    rows: np.ndarray
    positions: np.ndarray
    keys: np.ndarray


def runs(symbols: np.ndarray, lengths: Sequence[int], longest: int) -> Iterator[Runs]:
    """Those of length 1, 2, ... `longest`, or until none is left. `symbols` holds all rows end to end."""
    sizes = np.array(lengths, dtype=np.int64)
    rows, starts = np.repeat(np.arange(len(sizes)), sizes), np.arange(len(symbols))
    found = Runs(rows, starts - (sizes.cumsum() - sizes)[rows], symbols.astype(np.uint64))
    for length in range(1, longest + 1):
        fits = found.positions + length <= sizes[found.rows]
        starts = starts[fits]
        found = Runs(
            found.rows[fits], found.positions[fits], pair(found.keys[fits], symbols[starts + length - 1])
        )
        yield found
        if not len(starts):
            return
