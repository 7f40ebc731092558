"""Kernels on coordinates that are learned from a table: bent and scaled columns, then perhaps mixed."""

import math

import torch
from torch import Tensor, nn

from bayeskern.constants import constant
from bayeskern.data.table import blocks
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.inputs import Transformed
from bayeskern.kernels.stationary import Stationary
from bayeskern.linalg.geometry import NEGLIGIBLE, spread, varies
from bayeskern.linalg.tiles import row_count
from bayeskern.parameters import Parameter, fixed

STEPS = 6  # in each column's warp
MAX_BENT_COLUMNS = 4096  # the steps of more would take most of a fit's time, so these are only scaled
REACH = 3.0  # deviations beyond a column's range, after which its warp grows only as a logarithm
SPAN = 3.5  # their heights add up to this at the start, which is about the range of a standardised column
MAX_MIXED_COLUMNS, ROWS_FOR_EACH_MIXED_COLUMN = 100, 10  # the mixing has a parameter for each pair

# The size of a typical change in each kind of parameter: of its logarithm, if it is positive.
SCALE_UNIT, BEND_UNIT, HEIGHT_UNIT, MIXING_UNIT = 0.5, 1.5, 0.6, 0.5


class ColumnWarps(nn.Module):
    """A rising function of each column: g(z) ∝ z + bend Σₖ heightₖ σ((z − knotₖ)/widthₖ), over its scale.

    The knots are quantiles, so equal heights and a large bend give ranks, and no bend leaves the column as it
    is. Before the scales, g is centred and rows have a mean squared norm of 1. Constant columns are left out.
    """

    curved: list[int] | None = None  # the columns that have steps, if not all; two values need none

    def __init__(self) -> None:
        super().__init__()
        self.scale, self.bend, self.heights = (
            Parameter.of(None, name) for name in ("scale", "bend", "heights")
        )

    def start(self, x: Tensor) -> None:
        if self.scale.is_set:
            return
        self.width = x.shape[1]
        kept = varies(x).nonzero()[:, 0]
        self.kept = nn.Buffer(kept if len(kept) else kept.new_zeros(1))
        x = x[:, self.kept]
        self.centre = nn.Buffer(x.mean(0))
        self.deviation = nn.Buffer(spread(x))
        z = self._standardised(x)
        self.limits = nn.Buffer(torch.stack([z.amin(0) - REACH, z.amax(0) + REACH]))
        low, high = z.aminmax(dim=0)
        is_indicator = ((z == low) | (z == high)).all(0) & (low < high)
        curved = (~is_indicator).nonzero()[:, 0].tolist()
        curved = curved if len(curved) <= MAX_BENT_COLUMNS else []
        self.curved = curved if len(curved) < z.shape[1] else None
        levels = torch.linspace(0, 1, 2 * STEPS + 1).to(z)
        quantiles = torch.lerp(low[:, None], high[:, None], levels)
        for column in curved:
            quantiles[column] = z[:, column].unique().quantile(levels)
        self.knots = nn.Buffer(quantiles[:, 1::2])
        self.widths = nn.Buffer((quantiles[:, ::2].diff() / 3).clamp_min(1e-14))
        sums = torch.stack([self._shapes(some).sum(0) for _, some in blocks(z)])
        self.means = nn.Buffer(sums.sum(0) / len(z))
        centred = ((self._shapes(some) - self.means).transpose(0, 1) for _, some in blocks(z))
        self.covariances = nn.Buffer(torch.stack([c.mT @ c for c in centred]).sum(0) / len(z))
        # Standardising would put the rows with a rare indicator far from all others. So its step is √2.
        sizes = (math.sqrt(2) / (high - low)).where(is_indicator, 1.0)
        self.scale.start_at(sizes.norm() / sizes, unit=SCALE_UNIT)
        self.scale.upper_guess = True
        if not self.knots.numel():
            self.bend, self.heights = fixed(torch.ones_like(sizes)), fixed(self.knots)
            return
        self.bend.start_at(torch.ones_like(sizes), unit=BEND_UNIT)
        self.heights.start_at(torch.full_like(self.knots, SPAN / STEPS), unit=HEIGHT_UNIT)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] != self.width:
            raise ValueError(
                f"This kernel was fitted on {self.width} columns, counting one for each category and one for "
                f"each column that had gaps; got {x.shape[-1]}. Give it the same columns."
            )
        z = self._standardised(x.index_select(-1, self.kept))
        near = z.clamp(*self.limits)
        z = near + (z - near).asinh()
        if self.curved is None:
            return self._bent(z, slice(None)) / self.scale.value
        curved = constant(self.curved, torch.long, z.device)
        return z.index_copy(-1, curved, self._bent(z[..., curved], curved)) / self.scale.value

    def _bent(self, z: Tensor, columns: Tensor | slice) -> Tensor:
        """g of these standardised columns, with variance 1."""
        heights = (self.bend.value[:, None] * self.heights.value)[columns]
        amounts, means = nn.functional.pad(heights, (1, 0), value=1.0), self.means[columns]
        variance = (amounts[:, None] @ self.covariances[columns] @ amounts[:, :, None])[:, 0, 0]
        few_rows = z.split(row_count(max(means.numel(), 1), z.device), -2)  # their steps stay in the cache
        parts = [((self._shapes(some, columns) - means) * amounts).sum(-1) for some in few_rows]
        return torch.cat(parts, -2) * torch.where(variance > NEGLIGIBLE**0.5, variance, 1.0).rsqrt()

    def _standardised(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.deviation

    def _shapes(self, z: Tensor, columns: Tensor | slice = slice(None)) -> Tensor:
        z = z.unsqueeze(-1)
        return torch.cat([z, ((z - self.knots[columns]) / self.widths[columns]).sigmoid()], -1)


class Adaptive(Transformed):
    """k(g(x), g(z)) for column warps g, which terms share. If it `mixes`, g(x)(I + M) takes g(x)'s place."""

    def __init__(self, kernel: Kernel, warps: ColumnWarps, mixes: bool = False) -> None:
        super().__init__(kernel)
        self.warps = warps
        self.mixing = Parameter.of(None, "mixing", default=0.0, constraint="real") if mixes else None

    def _transform(self, x: Tensor) -> Tensor:
        u = self.warps(x)
        return u if self.mixing is None else u + u @ self.mixing

    def diag(self, x: Tensor) -> Tensor:
        return self.kernel.diag(x if isinstance(self.kernel, Stationary) else self._transform(x))

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        self.warps.start(x)
        d = len(self.warps.kept)
        if self.mixing is not None and 1 < d <= min(MAX_MIXED_COLUMNS, len(x) / ROWS_FOR_EACH_MIXED_COLUMN):
            self.parameter("mixing").start_at(x.new_zeros(d, d), unit=MIXING_UNIT / math.sqrt(d))
        else:
            self.mixing = None
        # The warps hold the columns' scales, and two such rows start each of the kernel's own at 1.
        self.kernel.initialize(x.new_tensor([[1], [-1]]).expand(2, d) / math.sqrt(d))
        if isinstance(self.kernel, Stationary):
            self.kernel.parameter("lengthscale").start_at(1.0, unit=SCALE_UNIT)
        return self

    def __repr__(self) -> str:
        return f"Adaptive({self.kernel!r}{'' if self.mixing is None else ', mixes=True'})"
