"""Kernels on coordinates that are learned from a table: bent and scaled columns, then perhaps mixed."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from bayeskern.constants import constant
from bayeskern.data.table import Column, blocks, thinned
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.groups import Indicators
from bayeskern.kernels.inputs import Transformed
from bayeskern.kernels.profiles import LOG2_E
from bayeskern.kernels.sharing import shared
from bayeskern.kernels.stationary import Matern, Stationary
from bayeskern.linalg.geometry import NEGLIGIBLE, ROUNDING, spread, varies
from bayeskern.linalg.radial import ClosedForm, Sloped
from bayeskern.linalg.small_marginal import inner_products
from bayeskern.linalg.terms import Term
from bayeskern.linalg.tiles import row_count
from bayeskern.parameters import Parameter, fixed

STEPS = 6  # in each column's warp
MAX_BENT_COLUMNS = 4096  # the steps of more would take most of a fit's time, so these are only scaled
BENT_FOR_EACH_ROW = 10  # and so are more than this many for each row, which could tell nothing of their steps
REACH = 3.0  # deviations beyond a column's range, after which its warp grows only as a logarithm
SPAN = 3.5  # their heights add up to this at the start, which is about the range of a standardised column
MAX_MIXED_COLUMNS, ROWS_FOR_EACH_MIXED_COLUMN = 100, 10  # the mixing has a parameter for each pair
FEW_COLUMNS = 4  # only among so few can detail be too fine for the first steps to find
PROBE_ROWS, SHARE_OF_GAP = (
    128,
    0.4,
)  # `Local` starts at this share of such rows' gap to their nearest
NEAREST = 1e-6  # lengthscales; rounding hides a smaller distance

# The size of a typical change in each kind of parameter: of its logarithm, if it is positive.
SCALE_UNIT, BEND_UNIT, HEIGHT_UNIT, MIXING_UNIT = 0.5, 1.5, 0.6, 0.5


class ColumnWarps(nn.Module):
    """A rising function of each column: g(z) ∝ z + bend Σₖ heightₖ σ((z − knotₖ)/widthₖ), over its scale.

    The knots are quantiles, so equal heights and a large bend give ranks, and no bend leaves the column as it
    is. Before the scales, g is centred and rows have a mean squared norm of 1. Constant columns are left out.
    """

    curved: list[int] | None = None  # the columns that have steps, if not all; two values need none
    categories: tuple[Column | None, ...] = ()  # by position, the columns that hold some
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
        """Of each coordinate."""
        return self.scale.value[self.owners] if "indicators" in self._modules else self.scale.value

    @property
    def coordinates(self) -> list[tuple[int, float]]:
        """The column that each stands for, and the code of any category."""
        found = [(position, 0.0) for position in self.kept.tolist()]
        if "indicators" not in self._modules:
            return found
        return [*found, *zip(self.indicators.sources.tolist(), self.indicators.levels.tolist(), strict=True)]

    def _start_numbers(self, x: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        """The result is each one's size beside the others, and its variance."""
        if not len(kept):  # a first column stands in, as a constant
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
        curved = curved if len(curved) <= min(MAX_BENT_COLUMNS, BENT_FOR_EACH_ROW * len(x)) else []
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
        if self.knots.numel() and curved:
            self.bend.start_at(torch.ones_like(sizes), unit=BEND_UNIT)
            self.heights.start_at(torch.full_like(self.knots, SPAN / STEPS), unit=HEIGHT_UNIT)
        else:
            self.bend, self.heights = fixed(torch.ones_like(sizes)), fixed(torch.ones_like(self.knots))
        return sizes, varies(x).to(x).clamp_min(ROUNDING)

    @shared
    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] != self.width:
            raise ValueError(
                f"This kernel was fitted on {self.width} columns, counting one for each column that had "
                f"gaps; got {x.shape[-1]}. Give it the same columns."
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
        few_rows = z.split(row_count(max(means.numel(), 1), z.device), -2)  # their steps stay in the cache
        parts = [((self._shapes(some, columns) - means) * amounts).sum(-1) for some in few_rows]
        return torch.cat(parts, -2) * torch.where(variance > NEGLIGIBLE**0.5, variance, 1.0).rsqrt()

    def _standardised(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.deviation

    def _shapes(self, z: Tensor, columns: Tensor | slice = slice(None)) -> Tensor:
        z = z.unsqueeze(-1)
        return torch.cat([z, ((z - self.knots[columns]) / self.widths[columns]).sigmoid()], -1)


class Warped(Transformed):
    """A kernel on column warps, which terms share."""

    _needs_table = True

    def __init__(self, kernel: Kernel, warps: ColumnWarps) -> None:
        super().__init__(kernel)
        self.warps = warps

    def _resolved(self, columns: Sequence[Column]) -> Kernel:
        for position, column in enumerate(columns):
            if position not in self.warps.without:
                column.require_plain()
                if column.has_text and not any(self.warps.categories[position : position + 1]):
                    raise ValueError(f"Column {column.name!r} holds text, where this kernel reads numbers.")
        return self

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        for own, position in enumerate(positions):
            if own not in self.warps.without:
                yield position, any(self.warps.categories[own : own + 1])


class Dot(Kernel):
    """x·z, for coordinates that need no parameters of its own."""

    standardize = False

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return x @ z.mT

    def diag(self, x: Tensor) -> Tensor:
        return x.square().sum(-1)

    def features(self, x: Tensor) -> Tensor:
        return x

    def search_coordinates(self, x: Tensor) -> list[Tensor]:
        return []

    def _terms(self, x: Tensor, z: Tensor) -> Iterator[Term]:
        yield Term(x.new_ones(()), inner_products, x, z)


class Rough(Matern):
    """Matérn ½, exp(−r), with a slope in closed form. Between equal rows, where it has none, it is zero."""

    def __init__(self) -> None:
        super().__init__(nu=0.5)

    def _closed_form(self) -> ClosedForm:
        return _exponential


def _exponential(r2: Tensor, with_slope: bool) -> Sloped:
    inverse = r2.rsqrt().neg_()
    decay = r2.mul_(inverse).mul_(LOG2_E).exp2_()
    return Sloped(
        decay, torch.threshold_(inverse, -1 / NEAREST, 0.0).mul_(decay) if with_slope else None, 0.5
    )


class Effects(Warped):
    """Σⱼ wⱼ gⱼ(x) gⱼ(z), for column warps g, scaled so that its mean diagonal is 1."""

    def __init__(self, warps: ColumnWarps) -> None:
        super().__init__(Dot(), warps)
        self.relevance = Parameter.of(None, "relevance")

    def _transform(self, x: Tensor) -> Tensor:
        roots = self.parameter("relevance").value
        return self.warps(x) * (roots * ((roots / self.warps.scales).square() @ self.warps.variances).rsqrt())

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        self.warps.start(x)
        self.parameter("relevance").start_at(torch.ones_like(self.warps.variances), unit=SCALE_UNIT)
        return self

    def __repr__(self) -> str:
        return "Effects()"


class Adaptive(Warped):
    """k(g(x), g(z)) for column warps g. If it `mixes`, g(x)(I + M) takes g(x)'s place."""

    def __init__(self, kernel: Kernel, warps: ColumnWarps, mixes: bool = False) -> None:
        super().__init__(kernel, warps)
        self.mixing = Parameter.of(None, "mixing", default=0.0, constraint="real") if mixes else None

    def _transform(self, x: Tensor) -> Tensor:
        u = self.warps(x)
        return u if self.mixing is None else u + u @ self.mixing

    def diag(self, x: Tensor) -> Tensor:
        return self.kernel.diag(x if isinstance(self.kernel, Stationary) else self._transform(x))

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        self.warps.start(x)
        d = len(self.warps.variances)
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


class Local(Adaptive):
    """A rough kernel that starts shorter than the gaps between rows, and grows where the rows agree.

    One that starts as long as the table would never find what only the nearest rows have in common.
    """

    def __init__(self, warps: ColumnWarps) -> None:
        super().__init__(Rough(), warps)

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        self.warps.start(x)
        u = self.warps(x)
        distances = torch.cdist(thinned(u, PROBE_ROWS), u)
        gap = distances.where(distances > NEAREST, 1.0).amin(1).median()
        self.kernel.parameter("lengthscale").start_at(SHARE_OF_GAP * gap.expand(u.shape[1]), unit=1.0)
        return self

    def __repr__(self) -> str:
        return f"Local({self.kernel!r})"
