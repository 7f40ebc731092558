"""Plausible values for cells that a model cannot read, taken from some of its training rows.

A missing number comes from predictive mean matching (Little 1988): a regression on the row's known cells,
plus the error of a donor whose own regression was similar. Every value is one that a donor really holds, so
it is valid for any kernel. Nothing here is random, and no row depends on the rows beside it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import SAMPLE_ROWS, Column, spread_positions
from bayeskern.engines.lookup import places_in
from bayeskern.linalg.geometry import spread

MOST_ROWS, FEWEST_ROWS, MOST_VALUES = 512, 64, 2**18  # limits on the donors that are kept, and their cells
FEWEST_USABLE = 8  # donors to choose from, if fewer have all the cells that a row lacks
FEWEST_OF_A_CATEGORY = 4  # with so many donors, a category has its own effect in the regression
RIDGE = 0.01  # for each row; the penalty also grows with the number of columns
TYPICAL_OF = 9  # the plausible values whose median fills a cell


@dataclass(frozen=True)
class Donors:
    """Training `rows` in random order. `lacked` marks their filled cells, and a NaN is never donated.

    `categories` holds the sorted codes of each column in which the model can read no other code. `excess` is
    the variance of f at a row with missing cells that their plausible values do not account for.
    """

    rows: Tensor
    lacked: Tensor
    is_code: Tensor
    categories: dict[int, Tensor]
    excess: float = 0.0

    @classmethod
    def of(cls, rows: Tensor, lacked: Tensor, columns: Sequence[Column], closed: Sequence[int]) -> "Donors":
        is_code = torch.tensor([column.levels is not None for column in columns], device=rows.device)
        categories = {
            position: rows.new_tensor(sorted(columns[position].levels or ())) for position in closed
        }
        return cls(rows, lacked.to(rows.device), is_code, categories)

    def unknown(self, x: Tensor) -> Tensor:
        """Which cells are missing, or hold a new category."""
        unknown = x.isnan()
        for position, codes in self.categories.items():
            unknown[:, position] = ~places_in(codes, x[:, position].detach().contiguous())[1]
        return unknown

    def completions(self, x: Tensor, count: int) -> Tensor:
        """Each row with `count` plausible values in its unknown cells: (rows, count, columns)."""
        is_missing, given = x.isnan(), x.detach()
        values = given[:, None].repeat(1, count, 1)
        for position, codes in self.categories.items():
            # Each category counts once, however many rows it has. Columns are shuffled to be independent.
            evenly = (2 * np.random.default_rng(position).permutation(count) + 1) * len(codes) // (2 * count)
            values[:, :, position] = codes[evenly]
        knows_codes = self._with_categories.knows(given)
        patterns, pattern_of_row = torch.column_stack([is_missing, knows_codes]).unique(
            dim=0, return_inverse=True
        )
        for number, (pattern, uses_codes) in enumerate(zip(patterns[:, :-1], patterns[:, -1], strict=True)):
            if pattern.any():
                rows, columns = (pattern_of_row == number).nonzero(), pattern.nonzero()[:, 0]
                regression = self._with_categories if uses_codes else self._on_numbers
                values[rows, :, columns] = self._matched(regression, given[rows[:, 0]], columns, count).mT
        return values.where(self.unknown(x)[:, None], x[:, None])

    def filled(self, x: Tensor, count: int = TYPICAL_OF) -> Tensor:
        """`x` with one typical value in each missing cell: the median of `count` plausible ones."""
        x = x.clone()
        for some in x.isnan().any(1).nonzero()[:, 0].split(MOST_ROWS):
            if len(some):
                x[some] = self.completions(x[some], count).median(1).values.where(x[some].isnan(), x[some])
        return x

    def choices(self, x: Tensor, count: int) -> Tensor:
        """For each row, how many independent cases stand behind its `count` completions."""
        choices = x.new_full((len(x),), min(count, len(self.rows)))
        is_new = self.unknown(x) & ~x.isnan()
        for position, codes in self.categories.items():
            choices = choices.clamp_max(max(len(codes), 2)).where(is_new[:, position], choices)
        return choices

    @cached_property
    def medians(self) -> Tensor:
        return self.rows.nanmedian(0).values

    def _matched(self, regression: "_Regression", x: Tensor, columns: Tensor, count: int) -> Tensor:
        """Plausible values for rows that all lack these `columns`: (rows, count, columns)."""
        is_number = ~self.is_code[columns]
        numbers = columns[is_number]
        expected, theirs = regression.predict(x, numbers)
        errors = regression.z[:, numbers] - theirs
        # Among equally good donors the first ones win, which makes them a fair sample.
        handicap = torch.linspace(0, 1, len(errors)).to(x) * (errors.square().mean(0).sum() + RIDGE)
        distances = torch.cdist(expected, theirs, compute_mode="donot_use_mm_for_euclid_dist") ** 2 + handicap
        gaps = self.rows[:, columns].isnan().sum(1)
        is_usable = gaps <= gaps.kthvalue(min(FEWEST_USABLE, len(gaps))).values
        near = distances.where(is_usable, torch.inf).argsort(stable=True)
        near = near[:, : min(2 * count, int(is_usable.sum()))]
        # Even quantiles of the errors have the right mean and spread more surely than a sample has.
        evenly = (2 * torch.arange(count, device=x.device) + 1) * near.shape[1] // (2 * count)
        chosen = near.gather(1, errors.sum(1)[near].argsort(stable=True)[:, evenly])
        held = regression.rows[:, columns]
        values = held[chosen]
        wanted = regression.in_units(expected[:, None] + errors[chosen], numbers)
        values[..., is_number] = _nearest(held[:, is_number], wanted)
        return values

    @cached_property
    def _on_numbers(self) -> "_Regression":
        return self._regression({})

    @cached_property
    def _with_categories(self) -> "_Regression":
        """The regression for rows of common categories. Its errors lack the spread between categories."""
        common = {}
        for position in self.is_code.nonzero()[:, 0].tolist():
            codes, counts = self.rows[:, position].nan_to_num(torch.inf).unique(return_counts=True)
            is_common = (counts >= FEWEST_OF_A_CATEGORY) & codes.isfinite()
            if counts[is_common].sum() > len(self.rows) / 2:
                common[position] = codes[is_common]
        return self._regression(common) if common else self._on_numbers

    def _regression(self, categories: dict[int, Tensor]) -> "_Regression":
        return _Regression(
            self.rows.where(~self.rows.isnan(), self.medians), self.lacked, self.is_code, categories
        )


class _Regression:
    """Ridge regressions of any numeric columns on the others, on missing cells and on some `categories`.

    The standardised rows z have a precision matrix that is proportional to I − WWᵀ, so one decomposition
    serves every set of columns.
    """

    def __init__(self, rows: Tensor, lacked: Tensor, is_code: Tensor, categories: dict[int, Tensor]) -> None:
        self.rows, self.marked, self.categories = rows, lacked.any(0), categories
        both = torch.cat([rows, lacked[:, self.marked], *self._indicators(rows)], 1)
        self.centre, self.scale = both.mean(0), spread(both)
        self.scale[: len(is_code)][is_code] = torch.inf  # codes have no sizes
        self.z = (both - self.centre) / self.scale
        self.penalty = RIDGE * len(rows) + self.z.shape[1]
        U, s, Vt = torch.linalg.svd(self.z, full_matrices=False)
        kept = (s.square() / (s.square() + self.penalty)).sqrt()
        self.W, self.leverage = Vt.mT * kept, (U * kept).square().sum(1)
        self.projected = self.z @ self.W

    def predict(self, x: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """The standardised `columns` of new rows; and of the donors, each by a fit without itself."""
        both = torch.cat([x, x.isnan()[:, self.marked], *self._indicators(x)], 1)
        z = ((both - self.centre) / self.scale).nan_to_num()
        W, own = self.W[columns], self.z[:, columns]
        precision = torch.eye(len(columns)).to(W) - W @ W.mT
        slopes = torch.linalg.solve(precision, W).mT
        errors = own - (self.projected - own @ W) @ slopes
        leverage = self.leverage - (errors @ precision * errors).sum(1) / self.penalty
        return z @ self.W @ slopes, own - errors / (1 - leverage[:, None])

    def in_units(self, z: Tensor, columns: Tensor) -> Tensor:
        return self.centre[columns] + self.scale[columns] * z

    def knows(self, x: Tensor) -> Tensor:
        """Whether each row has one of its categories in every such column."""
        known = [indicators.any(1) for indicators in self._indicators(x)]
        return torch.stack([x.new_ones(len(x), dtype=torch.bool), *known]).all(0)

    def _indicators(self, x: Tensor) -> list[Tensor]:
        return [x[:, position, None] == codes for position, codes in self.categories.items()]


def kept_positions(rows: int, columns: int) -> Tensor:
    """The positions of a table's donors: spread over it, and shuffled from a fixed seed."""
    count = min(max(MOST_VALUES // columns, FEWEST_ROWS), MOST_ROWS)
    positions = spread_positions(rows, SAMPLE_ROWS, np.random.default_rng(0))
    return torch.from_numpy(np.random.default_rng(0).permutation(positions)[:count])


def _nearest(held: Tensor, wanted: Tensor) -> Tensor:
    """In each column, the entry of `held` (donors, columns) that is nearest to each `wanted` one."""
    ordered = held.mT.sort().values.contiguous()
    midpoints = (ordered[:, 1:] + ordered[:, :-1]) / 2
    found = torch.searchsorted(midpoints, wanted.flatten(0, 1).mT.contiguous())
    return ordered.gather(1, found).mT.reshape(wanted.shape)
