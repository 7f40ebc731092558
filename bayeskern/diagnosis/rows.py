"""The training rows on which a model is scored."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import float_copy, spread_positions
from bayeskern.data.targets import Targets

MOST_ROWS, FEWEST_ROWS = 1024, 64
MOST_INPUTS, MOST_OUTPUTS = 2**18, 2**15  # values in all the rows, and values of f at them


class KeptRows(NamedTuple):
    """A sample in the table's order, at these `positions` among its `total` rows.

    `losses` are those of the baselines, if they were fitted while the whole table was at hand.
    """

    x: Tensor
    y: Targets
    positions: np.ndarray
    total: int
    losses: dict[str, np.ndarray] | None = None

    @classmethod
    def of(cls, x: Tensor, y: Targets, outputs: int, effort: int = 1) -> "KeptRows":
        most = max(min(MOST_ROWS, MOST_INPUTS // x.shape[1], MOST_OUTPUTS // outputs), FEWEST_ROWS)
        positions = spread_positions(len(x), effort * most, np.random.default_rng(0))
        some = torch.from_numpy(positions)
        return cls(float_copy(x[some], y.values.device), y[some], positions, len(x))

    @property
    def is_whole(self) -> bool:
        return len(self.x) == self.total
