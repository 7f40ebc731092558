"""The variance, far outside the training range, that comes from not knowing whether a trend goes on.

The default model's warps flatten out there, so that one wild value cannot dominate its mean. But the trend
may as well continue, so what it would have added counts as a deviation of f. So does what the trees take from
the mean, since they stay level beyond the range.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bayeskern.data.table import blocks, float_copy, thinned
from bayeskern.kernels.column_warps import REACH
from bayeskern.linalg.geometry import spread

MOST_ROWS, FEWEST_ROWS, MOST_VALUES = 128, 8, 2**14  # limits on the sample at which slopes are measured
# In deviations of f for each deviation of a column. Anything steeper is a step between close values.
STEEPEST = 10.0


class Trends(NamedTuple):
    """Each column's range and deviation, and f's mean `slopes` (2, columns, outputs) in either half of it.

    Unless the trend `goes_on`, it flattens as the warps do, and only what the trees take away counts.
    """

    low: Tensor
    high: Tensor
    deviation: Tensor
    slopes: Tensor
    goes_on: bool = True

    @classmethod
    @torch.inference_mode(False)
    def of(cls, mean: Callable[[Tensor], Tensor], x: Tensor) -> "Trends":
        """From a `mean` (rows, outputs) that was fitted to the rows `x`."""
        ends = torch.cat([torch.stack(block.double().aminmax(dim=0)) for _, block in blocks(x)])
        some = float_copy(thinned(x, min(max(MOST_VALUES // x.shape[1], FEWEST_ROWS), MOST_ROWS)))
        with torch.enable_grad():
            means = mean(rows := some.clone().requires_grad_())
            totals = means.sum(0).unbind()
        gradients = torch.stack([torch.autograd.grad(f, rows, retain_graph=True)[0] for f in totals], -1)
        median = some.median(0).values
        halves = torch.stack([some <= median, some >= median])[..., None]
        slopes = (halves * gradients.nan_to_num(0, 0, 0)).sum(1) / halves.sum(1)
        low, high = ends.aminmax(dim=0)
        deviation = spread(torch.cat([some, low[None], high[None]]))
        steepest = STEEPEST * means.detach().std(0, correction=0) / deviation[:, None]
        return cls(low, high, deviation, slopes.clamp(-steepest, steepest))

    def deviations(self, x: Tensor, kept: Tensor | float) -> Tensor:
        """What each column adds to f if its trend goes on, (rows, columns, outputs). Near rows get little.

        `kept` is the kernels' share of the mean at each row.
        """
        beyond = (x - x.clamp(self.low, self.high)) / (REACH * self.deviation)
        line = beyond if self.goes_on else beyond.asinh()
        lost = (REACH * self.deviation * (line - kept * beyond.asinh()))[..., None]
        return lost * self.slopes[0].where(lost < 0, self.slopes[1])
