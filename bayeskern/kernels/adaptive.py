"""The default model's kernels, which read the table through learned warps of its columns."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from bayeskern.data.table import Column, thinned
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.column_warps import SCALE_UNIT, ColumnWarps
from bayeskern.kernels.inputs import Transformed
from bayeskern.kernels.profiles import NEAREST, exponential
from bayeskern.kernels.stationary import Matern, Stationary
from bayeskern.linalg.radial import ClosedForm
from bayeskern.linalg.small_marginal import inner_products
from bayeskern.linalg.terms import Term
from bayeskern.parameters import Parameter

MAX_MIXED_COLUMNS, ROWS_FOR_EACH_MIXED_COLUMN = 100, 10  # the mixing has a parameter for each pair of columns
MIXING_UNIT = 0.5  # a typical change in a column's mix of the others
PROBE_ROWS = 128  # on which the distance to the nearest row is measured
SHARE_OF_GAP = 0.4  # of that distance, at which the lengthscales of `Local` start


class Warped(Transformed):
    """A kernel on warped columns. Several terms of a sum may share one `ColumnWarps`."""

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
        for index, position in enumerate(positions):
            if index not in self.warps.without:
                yield position, any(self.warps.categories[index : index + 1])


class Dot(Kernel):
    """x·z, with no parameters: the coordinates are already centred and scaled."""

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
    """Matérn ½, exp(−r), with a derivative in closed form, which is taken as zero between equal rows."""

    def __init__(self) -> None:
        super().__init__(nu=0.5)

    def _closed_form(self) -> ClosedForm:
        return exponential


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
        most_mixed = min(MAX_MIXED_COLUMNS, len(x) / ROWS_FOR_EACH_MIXED_COLUMN)
        if self.mixing is not None and 1 < d <= most_mixed:
            self.parameter("mixing").start_at(x.new_zeros(d, d), unit=MIXING_UNIT / math.sqrt(d))
        else:
            self.mixing = None
        # The warps already scale the columns. From these two rows, the kernel starts its own scales at 1.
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
