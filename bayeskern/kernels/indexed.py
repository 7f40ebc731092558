"""Text columns as the indices of their categories, for a `discrete` kernel."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from bayeskern.checks import may_read
from bayeskern.data.table import Column
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.initialisation import initialised_on
from bayeskern.kernels.inputs import Transformed, require_width


class Indexed(Transformed):
    """Categories count from 0 in sorted order. An unseen one gets a number of its own, beyond all indices."""

    discrete = True

    def __init__(self, kernel: Kernel, columns: Sequence[Column]) -> None:
        super().__init__(kernel)
        self.columns = tuple(column.described for column in columns)
        codes = [torch.tensor(_sorted_levels(column), dtype=torch.float64) for column in columns]
        table = pad_sequence(codes, batch_first=True, padding_value=torch.inf).sort()
        self.codes = nn.Buffer(table.values)  # a sorted row for each column, padded with infinity
        self.indices = nn.Buffer(table.indices)  # of those codes

    def _transform(self, x: Tensor) -> Tensor:
        require_width(x, len(self.columns))
        codes, given = self.codes.to(x.device), x.flatten(0, -2).mT.contiguous()
        found = torch.searchsorted(codes, given.detach()).clamp_max(codes.shape[1] - 1)
        is_known, is_text = codes.gather(1, found) == given, codes[:, :1].isfinite()
        indices = torch.where(is_known, self.indices.to(x.device).gather(1, found), given)
        unseen = is_text & ~is_known
        rows = torch.where(unseen, codes.shape[1] + given.abs(), indices).mT
        if may_read(x) and unseen.any():
            self._try_unseen(rows[unseen.any(0)][:1], self.columns[int(unseen.mT.nonzero()[0, 1])])
        return rows.reshape(x.shape)

    def _try_unseen(self, row: Tensor, column: Column) -> None:
        try:
            self.kernel.diag(row)
        except IndexError:
            raise ValueError(
                f"Column {column.name!r} has a category that the fit did not see, and {self._label} has no "
                "entry for it. Fit on rows that include it, or let `forward` handle indices beyond the count."
            ) from None

    _resolved = Kernel._as_it_is

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        pairs = zip(self.columns, x.amax(0).tolist(), strict=True)
        self.kernel.initialize_categories([len(_sorted_levels(c)) or int(top) + 1 for c, top in pairs])
        return self._with_parts([initialised_on(self.kernel, self._transform(x), widths)])

    def __repr__(self) -> str:
        return repr(self.kernel)


def indexed(kernel: Kernel, columns: Sequence[Column]) -> Kernel:
    """A `discrete` kernel, ready for these columns. Numbers are indices already."""
    passed_on = [_as_indices(column) if column.has_text else column for column in columns]
    kernel = kernel._as_it_is(columns)._with_resolved_children(passed_on)
    described = [column.described for column in columns]  # its arguments must not keep the table
    return Indexed(kernel, described) if any(column.has_text for column in columns) else kernel


def _sorted_levels(column: Column) -> list[float]:
    pairs = zip(column.spellings, column.levels or (), strict=True) if column.has_text else ()
    return [level for _, level in sorted(pairs)]


def _as_indices(column: Column) -> Column:
    spellings = tuple(sorted(column.spellings))
    return replace(column.described, levels=tuple(range(len(spellings))), spellings=spellings, has_text=False)
