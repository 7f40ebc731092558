"""A table as plain coordinates, for the baselines. Each column spans about the same distance."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import Column

MOST_FEATURES = 1024
CATEGORY_WIDTH = 16  # more categories than this get random corners of a cube, and not an indicator each
TAIL = 0.01  # of a column's values, at each end, that may be wild


class Layout(NamedTuple):
    """The positions of the columns of numbers, and of those of codes."""

    numbers: list[int]
    codes: list[int]

    @classmethod
    def of(cls, read: dict[int, bool], columns: tuple[Column, ...]) -> "Layout":
        """The layout of the columns that the kernel reads. Of a very wide table, it keeps an even sample."""
        widths = (_width(columns[position]) if is_code else 1 for position, is_code in read.items())
        chosen = list(read)[:: 1 + sum(widths) // (MOST_FEATURES + 1)]
        return cls([p for p in chosen if not read[p]], [p for p in chosen if read[p]])

    @property
    def width(self) -> int:
        """An upper bound on the number of coordinates."""
        return len(self.numbers) + CATEGORY_WIDTH * len(self.codes)

    def values(self, x: Tensor, rows: np.ndarray) -> np.ndarray:
        """These rows' numbers and then their codes. No more of `x` is read."""
        columns = torch.tensor(self.numbers + self.codes, dtype=torch.int64)
        return x[torch.from_numpy(rows)[:, None], columns].double().numpy(force=True)

    def coordinates(self, values: np.ndarray, known: int) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates, and the column that each comes from. The first `known` rows set the scales."""
        numbers, codes = np.hsplit(values, [len(self.numbers)])
        blocks = [_standardised(numbers, known), *map(_embedded, codes.T)]
        widths = [1] * len(self.numbers) + [block.shape[1] for block in blocks[1:]]
        features = np.hstack(blocks)
        return features - features[:known].mean(0), np.repeat(np.arange(len(widths)), widths)


def _width(column: Column) -> int:
    return min(len(column.levels), CATEGORY_WIDTH) if column.levels else CATEGORY_WIDTH


def _standardised(numbers: np.ndarray, known: int) -> np.ndarray:
    """The numbers standardised. Wild values are clipped first, and NaN reads as the median."""
    if (is_missing := np.isnan(numbers)).any():
        medians = torch.from_numpy(numbers[:known]).nanmedian(0).values.nan_to_num().numpy()
        numbers = np.where(is_missing, medians, numbers)
    ordered, rank = np.sort(numbers[:known], 0), round(TAIL * known)
    low, high = ordered[rank], ordered[-1 - rank]
    span = np.where(high > low, high - low, ordered[-1] - ordered[0])
    tame = ((numbers - low) / np.where(span > 0, span, np.inf)).clip(-1, 2)
    deviations = tame[:known].std(0)
    return tame / np.where(deviations > 0, deviations, 1.0)


def _embedded(codes: np.ndarray) -> np.ndarray:
    levels, indices = np.unique(codes, return_inverse=True)
    if len(levels) <= CATEGORY_WIDTH:
        return np.eye(len(levels))[indices]
    corners = np.random.default_rng(0).choice([-1.0, 1.0], (len(levels), CATEGORY_WIDTH))
    return corners[indices] / CATEGORY_WIDTH**0.5
