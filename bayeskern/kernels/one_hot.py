"""Text columns as indicators of their categories, for a kernel on numbers."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from bayeskern.binding import shallow_copy
from bayeskern.data.table import Column
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.inputs import Transformed, require_width, select
from bayeskern.parameters import fixed

MAX_CATEGORIES = 5000
MAX_CELLS = 2**24  # in the indicators of the rows that start a fit, which holds about ten such matrices
COMMON_CATEGORIES = 256  # beyond MAX_CELLS, only so many keep an indicator: about one for each inducing point


class OneHot(Transformed):
    """An indicator for each known category, in place of each text column. An unknown one is all zeros."""

    _needs_table = True

    def __init__(self, kernel: Kernel, columns: Sequence[Column]) -> None:
        super().__init__(kernel)
        for column in columns:
            column.require_plain()
            if len(column.levels or ()) > MAX_CATEGORIES:
                raise ValueError(
                    f"Column {column.name!r} has over {MAX_CATEGORIES:,} categories, too many for "
                    "indicators. Merge the rare ones; or read it with Categorical().on(...), and keep the "
                    "other kernels off it."
                )
        self.columns = tuple(column.described for column in columns)
        self.sources = [position for position, c in enumerate(columns) for _ in c.levels or [0]]
        self.levels: Any = fixed([level for c in columns for level in c.levels or [0]])
        self.is_category: Any = fixed(
            [int(columns[position].levels is not None) for position in self.sources]
        )

    def _transform(self, x: Tensor) -> Tensor:
        require_width(x, len(self.columns))
        repeated = select(x, self.sources)
        return torch.where(self.is_category.to(x.device) > 0, repeated == self.levels.to(x.device), repeated)

    _resolved = Kernel._as_it_is  # it keeps the categories that its kernel's parameters belong to

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        width = len(self.sources)
        is_built_for_width = any(width in tensor.shape for tensor in self.kernel.state_dict().values())
        is_too_wide = len(x) * width > MAX_CELLS and not is_built_for_width
        return Transformed._initialised(self._without_rare(x) if is_too_wide else self, x, widths)

    def _without_rare(self, x: Tensor) -> "OneHot":
        """A copy in which the rarer categories of a column are all zeros, and so count as one."""
        sources, levels = torch.tensor(self.sources, device=x.device), self.levels.to(x.device)
        is_kept = torch.ones_like(sources, dtype=torch.bool)
        for position, column in enumerate(self.columns):
            if len(column.levels or ()) > COMMON_CATEGORIES:
                codes, counts = x[:, position].unique(return_counts=True)
                common = codes[counts.argsort(descending=True, stable=True)[:COMMON_CATEGORIES]]
                is_kept &= (sources != position) | torch.isin(levels, common)
                warnings.warn(
                    f"Column {column.name!r} has {len(codes):,} categories, too many for an indicator each. "
                    f"The {COMMON_CATEGORIES} most common keep theirs, and the others count as one. To learn "
                    f"an effect for each, add the kernel Categorical().on({column.name!r}), and use "
                    "inference='iterative'.",
                    stacklevel=2,
                )
        twin = shallow_copy(self)
        twin.sources = sources[is_kept].tolist()
        twin.levels, twin.is_category = fixed(levels[is_kept]), fixed(self.is_category.to(x.device)[is_kept])
        return twin

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        return ((p, c.levels is not None) for p, c in zip(positions, self.columns, strict=True))

    def __repr__(self) -> str:
        return f"OneHot({self.kernel!r}, {[c.name for c in self.columns if c.levels is not None]})"
