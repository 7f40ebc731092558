"""A learned, rising function of each column, which gives the default model its coordinates."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bayeskern.constants import constant
from bayeskern.data.table import Column, blocks
from bayeskern.kernels.groups import Indicators
from bayeskern.kernels.sharing import shared
from bayeskern.linalg.geometry import ROUNDING, divisor, spread, varies
from bayeskern.linalg.tiles import row_count
from bayeskern.parameters import Parameter, fixed

STEPS = 6  # sigmoids in each column's warp
SPAN = 3.5  # their heights add up to this at the start, which is about the range of a standardised column
WIDTHS_IN_A_BIN = 3  # a sigmoid's bin of quantiles is this many times its width
LEAST_WIDTH = 1e-14  # for a bin whose values are all equal
LEAST_GAP = 1e-4  # of the usual gap between a column's values; closer ones differ only by rounding
REACH = 3.0  # deviations beyond a column's range, after which its warp grows only as a logarithm
FEW_COLUMNS = 4  # with no more, fine detail may escape the first steps, so a fit also tries smaller scales

# With more columns than these limits, each is only scaled.
MAX_BENT_COLUMNS = 4096  # the sigmoids would take most of a fit's time
BENT_FOR_EACH_ROW = 10  # the rows could tell nothing about so many sigmoids

# The size of a typical change in the logarithm of each parameter.
SCALE_UNIT, BEND_UNIT, HEIGHT_UNIT = 0.5, 1.5, 0.6


class ColumnWarps(nn.Module):
    """A rising function of each column: g(z) ∝ z + bend Σₖ heightₖ σ((z − knotₖ)/widthₖ), over its scale.

    The knots are quantiles, so equal heights and a large bend give ranks, and no bend leaves the column as it
    is. Before the scales, g is centred and rows have a mean squared norm of 1. Constant columns are left out.
    """

    curved: list[int] | None = None  # the columns with sigmoids, or None for all; binary ones need none
    categories: tuple[Column | None, ...] = ()  # at each position, the column if it holds categories
    without: tuple[int, ...] = ()  # the positions of the columns that it ignores

    def __init__(self, columns: Sequence[Column] = (), without: Sequence[int] = ()) -> None:
        super().__init__()
        self.without = tuple(without)
        self.categories = tuple(
            None if column.levels is None or position in without else column.described
            for position, column in enumerate(columns)
        )
        self.scale, self.bend, self.heights = (
            Parameter.of(None, name) for name in ("scale", "bend", "heights")
        )

    def start(self, x: Tensor) -> None:
        """Set the starting values from the training rows. Of the terms that share it, only the first does."""
        if self.scale.is_set:
            return
        self.width = x.shape[1]
        coded = [position for position, column in enumerate(self.categories) if column]
        is_number = varies(x)
        is_number[[*coded, *self.without]] = False
        if coded and (indicators := Indicators(x, coded)).positions:
            self.indicators = indicators
        sizes, variances = self._start_numbers(x, is_number.nonzero()[:, 0])
        owners = torch.arange(len(sizes), device=x.device)
        if "indicators" in self._modules:
            positions = indicators.sources.new_tensor(indicators.positions)
            owners = torch.cat([owners, len(sizes) + torch.searchsorted(positions, indicators.sources)])
            sizes = torch.cat([sizes, sizes.new_ones(len(positions))])
            variances = torch.cat([variances, indicators.shares * (1 - indicators.shares)])
        self.owners, self.variances = nn.Buffer(owners), nn.Buffer(variances)
        self.scale.start_at((sizes[owners].square() @ variances).sqrt() / sizes, unit=SCALE_UNIT)
        self.scale.upper_guess = len(self.kept) <= FEW_COLUMNS

    @property
    def scales(self) -> Tensor:
        """The scale of each coordinate. The indicators of one column share theirs."""
        return self.scale.value[self.owners] if "indicators" in self._modules else self.scale.value

    @property
    def coordinates(self) -> list[tuple[int, float]]:
        """For each coordinate, its column's position and, if it is an indicator, its category's code."""
        found = [(position, 0.0) for position in self.kept.tolist()]
        if "indicators" not in self._modules:
            return found
        return [*found, *zip(self.indicators.sources.tolist(), self.indicators.levels.tolist(), strict=True)]

    def _start_numbers(self, x: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        """Start the warps of the `kept` columns. Return the relative size and the variance of each."""
        if not len(kept):  # no column holds numbers, so one of zeros stands in
            x, kept = torch.zeros_like(x), kept.new_zeros(1)
        self.kept = nn.Buffer(kept)
        x = x[:, self.kept]
        self.centre = nn.Buffer(x.mean(0))
        self.deviation = nn.Buffer(spread(x))
        z = self._standardised(x)
        self.limits = nn.Buffer(torch.stack([z.amin(0) - REACH, z.amax(0) + REACH]))
        low, high = z.aminmax(dim=0)
        is_indicator = ((z == low) | (z == high)).all(0) & (low < high)
        curved = (~is_indicator).nonzero()[:, 0].tolist()
        if len(curved) > min(MAX_BENT_COLUMNS, BENT_FOR_EACH_ROW * len(x)):
            curved = []
        self.curved = curved if len(curved) < z.shape[1] else None
        self._place_sigmoids(z, curved)
        # Standardising would put a rare value of a binary column far out. So its two values lie √2 apart.
        sizes = (math.sqrt(2) / (high - low)).where(is_indicator, 1.0)
        if self.knots.numel() and curved:
            self.bend.start_at(torch.ones_like(sizes), unit=BEND_UNIT)
            self.heights.start_at(torch.full_like(self.knots, SPAN / STEPS), unit=HEIGHT_UNIT)
        else:
            self.bend, self.heights = fixed(torch.ones_like(sizes)), fixed(torch.ones_like(self.knots))
        return sizes, varies(x).to(x).clamp_min(ROUNDING)

    def _place_sigmoids(self, z: Tensor, curved: list[int]) -> None:
        """Put one in the middle of each of `STEPS` bins that hold equally many distinct values."""
        low, high = z.aminmax(dim=0)
        levels = torch.linspace(0, 1, 2 * STEPS + 1).to(z)
        quantiles = torch.lerp(low[:, None], high[:, None], levels)
        for column in curved:
            quantiles[column] = _distinct(z[:, column]).quantile(levels)
        self.knots = nn.Buffer(quantiles[:, 1::2])
        self.widths = nn.Buffer((quantiles[:, ::2].diff() / WIDTHS_IN_A_BIN).clamp_min(LEAST_WIDTH))
        # From these moments, a warp is standardised at any heights without a pass over the rows.
        sums = torch.stack([self._shapes(some).sum(0) for _, some in blocks(z)])
        self.means = nn.Buffer(sums.sum(0) / len(z))
        centred = ((self._shapes(some) - self.means).transpose(0, 1) for _, some in blocks(z))
        self.covariances = nn.Buffer(torch.stack([c.mT @ c for c in centred]).sum(0) / len(z))

    @shared
    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] != self.width:
            raise ValueError(
                f"This kernel was fitted on {self.width} columns, counting one for each column that had "
                f"missing values; got {x.shape[-1]}. Give it the same columns."
            )
        z = self._standardised(x.index_select(-1, self.kept))
        near = z.clamp(*self.limits)
        z = near + (z - near).asinh()
        if self.curved is None:
            z = self._bent(z, slice(None))
        elif self.curved:
            curved = constant(self.curved, torch.long, z.device)
            z = z.index_copy(-1, curved, self._bent(z[..., curved], curved))
        if "indicators" in self._modules:
            z = torch.cat([z, self.indicators(x)], -1)
        return z / self.scales

    def _bent(self, z: Tensor, columns: Tensor | slice) -> Tensor:
        """g of these standardised columns, with variance 1."""
        heights = (self.bend.value[:, None] * self.heights.value)[columns]
        amounts, means = nn.functional.pad(heights, (1, 0), value=1.0), self.means[columns]
        variance = (amounts[:, None] @ self.covariances[columns] @ amounts[:, :, None])[:, 0, 0]
        few_rows = z.split(row_count(max(means.numel(), 1), z.device), -2)  # so that a block stays in cache
        parts = [((self._shapes(some, columns) - means) * amounts).sum(-1) for some in few_rows]
        return torch.cat(parts, -2) * divisor(variance).rsqrt()

    def _standardised(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.deviation

    def _shapes(self, z: Tensor, columns: Tensor | slice = slice(None)) -> Tensor:
        """The functions that g adds up, along a new last axis: z itself, and then each sigmoid."""
        z = z.unsqueeze(-1)
        return torch.cat([z, ((z - self.knots[columns]) / self.widths[columns]).sigmoid()], -1)


def _distinct(values: Tensor) -> Tensor:
    """The different values in order. Were 0.3 and 0.1 + 0.2 both kept, a sigmoid could jump between them."""
    values = values.unique()
    usual_gap = 2 * (values.quantile(0.75) - values.quantile(0.25)) / len(values)
    is_apart = values.diff() > LEAST_GAP * usual_gap
    return torch.cat([values[:1], values[1:][is_apart]])
