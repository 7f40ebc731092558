"""How the default model reads categories: indicators of the common ones, and an effect for each of many."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from bayeskern.constants import constant
from bayeskern.data.table import Column
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.discrete import scattered
from bayeskern.parameters import Parameter

FEW_CATEGORIES = 32  # in a column with no more, each category has an indicator
COMMON_SHARE, COMMON_ROWS = 0.01, 10  # in any other, a category with so many rows may have one
MANY_CATEGORIES = 256  # beyond them, nearest-neighbour inference looks for rows of the same category


class Indicators(nn.Module):
    """Centred indicators. Each is of one of the `levels`, in the column that `sources` names."""

    def __init__(self, x: Tensor, positions: Sequence[int]) -> None:
        super().__init__()
        common = {position: common_categories(x[:, position]) for position in positions}
        self.positions = [position for position, levels in common.items() if len(levels)]
        self.sources = nn.Buffer(torch.cat([torch.full_like(c, at) for at, c in common.items()]).long())
        self.levels = nn.Buffer(torch.cat(list(common.values())))
        self.shares = nn.Buffer((x[:, self.sources] == self.levels).to(x).mean(0))

    def forward(self, x: Tensor) -> Tensor:
        return (x.index_select(-1, self.sources) == self.levels).to(x) - self.shares


def common_categories(codes: Tensor) -> Tensor:
    """The codes that get an indicator, in their order of appearance, so that spelling does not matter."""
    levels, of_row, counts = codes.unique(return_inverse=True, return_counts=True)
    rows = torch.arange(len(codes), device=codes.device)
    order = torch.zeros_like(counts).scatter_reduce(0, of_row, rows, "amin", include_self=False).argsort()
    levels, counts = levels[order], counts[order]
    if len(levels) > FEW_CATEGORIES:
        least = max(COMMON_SHARE * len(codes), COMMON_ROWS, int(counts.topk(FEW_CATEGORIES).values[-1]) + 1)
        return levels[counts >= least]
    return levels if len(levels) > 1 else levels[:0]  # a constant column needs none


class Groups(Kernel):
    """Σⱼ sⱼ [xⱼ = zⱼ], with shares s that add up to 1: in each column, the categories' effects are pooled.

    A category that the fit did not see has an effect of its own, with the variance of the others.
    """

    standardize, _needs_table = False, True

    def __init__(self, counts: dict[int, int]) -> None:
        """`counts` has the number of categories at each position that it reads."""
        super().__init__()
        self.counts = counts
        self.shares = Parameter.of(None, "shares")

    def initialize(self, x: Tensor) -> None:
        self.parameter("shares").start_at(x.new_ones(len(self.counts)))
        self.parameter("shares").fix_overall_scale()

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        positions = constant(list(self.counts), torch.long, x.device)
        a, b = (rows.index_select(-1, positions) for rows in (x, z))
        shares = self.parameter("shares").value
        return (a.unsqueeze(-2) == b.unsqueeze(-3)).to(x.dtype) @ (shares / shares.sum())

    def diag(self, x: Tensor) -> Tensor:
        return x.new_ones(x.shape[:-1])

    def search_coordinates(self, x: Tensor) -> list[Tensor]:
        return [scattered(x[..., [at]]) for at, count in self.counts.items() if count > MANY_CATEGORIES]

    def _resolved(self, columns: Sequence[Column]) -> Kernel:
        return self

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        return ((positions[index], True) for index in self.counts)

    def __repr__(self) -> str:
        return f"Groups({list(self.counts)})"
