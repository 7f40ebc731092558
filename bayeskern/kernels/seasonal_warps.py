"""Column warps that also see where each row's date falls in each season."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bayeskern.data.table import Column
from bayeskern.kernels.column_warps import ColumnWarps
from bayeskern.kernels.sharing import shared

FAINTER = 3.0  # the phases start at so many times the usual scale, since each season also has its own term


class SeasonalWarps(ColumnWarps):
    """Each phase gives a cosine and a sine as further columns, so a hot noon can differ from a hot night."""

    def __init__(
        self, columns: Sequence[Column], without: Sequence[int], position: int, periods: Sequence[float]
    ) -> None:
        super().__init__(columns, without)
        self.position, self.periods = position, nn.Buffer(torch.tensor(periods, dtype=torch.float64))

    def start(self, x: Tensor) -> None:
        if not self.scale.is_set:
            super().start(self._with_phases(x))
            self.scale.start[(self.kept >= x.shape[1]).nonzero()[:, 0]] *= FAINTER

    @shared
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self._with_phases(x))

    def _with_phases(self, x: Tensor) -> Tensor:
        phases = math.tau * (x[..., self.position, None] % self.periods) / self.periods
        return torch.cat([x, phases.cos(), phases.sin()], -1)
