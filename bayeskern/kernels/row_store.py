"""Encoded rows, dense or sparse, that can be looked up by number and joined by wider ones."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.weak import WeakTensorKeyDictionary

_longest = WeakTensorKeyDictionary()  # the most entries in a row of each sparse store, by its `starts`


class RowStore(nn.Module):
    """An empty store. `extended` gives a new one, in which narrower rows are padded with zeros."""

    def __len__(self) -> int:
        return 0

    def __getitem__(self, places: Tensor) -> Tensor:
        raise IndexError("The store is empty.")

    def padded(self, places: Tensor) -> Tensor:
        """The same rows, without reading anything back from a GPU."""
        return self[places]

    def extended(self, rows: Tensor) -> "RowStore":
        return _Dense(rows) if rows.layout == torch.strided else _Sparse(*_compressed(rows))


class _Dense(RowStore):
    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.rows = nn.Buffer(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: Tensor) -> Tensor:
        return self.rows[places]

    def extended(self, rows: Tensor) -> RowStore:
        width = max(self.rows.shape[1], rows.shape[1])
        return _Dense(torch.cat([pad(part, (0, width - part.shape[1])) for part in (self.rows, rows)]))


class _Sparse(RowStore):
    """Compressed rows: torch's own selection from a sparse tensor reads every entry."""

    def __init__(self, starts: Tensor, columns: Tensor, values: Tensor, width: int) -> None:
        super().__init__()
        self.width = width
        self.starts, self.columns, self.values = map(nn.Buffer, (starts, columns, values))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, places: Tensor) -> Tensor:
        starts = self.starts[places.flatten()]
        lengths = self.starts[places.flatten() + 1] - starts
        owners = torch.repeat_interleave(lengths)
        shifts = starts + lengths - lengths.cumsum(0)  # from a row's start in the result to that in the store
        entries = shifts[owners] + torch.arange(len(owners), device=starts.device)
        rows = torch.unravel_index(owners, places.shape) if places.ndim > 1 else [owners]
        return torch.sparse_coo_tensor(
            torch.stack([*rows, self.columns[entries]]),
            self.values[entries],
            (*places.shape, self.width),
            is_coalesced=True,
            check_invariants=False,
        )

    def padded(self, places: Tensor) -> Tensor:
        """Each row gets as many entries as the longest has. The added ones are zero."""
        if not len(self.values):
            return self[places]
        shape, starts, ends = places.shape, *(self.starts[places.flatten() + side, None] for side in (0, 1))
        if self.starts not in _longest:
            _longest[self.starts] = int(self.starts.diff().max())
        order = torch.arange(_longest[self.starts], device=starts.device)
        entries = (starts + order).clamp_max_(len(self.values) - 1)
        rows = torch.meshgrid(
            *(torch.arange(size, device=order.device) for size in shape), order, indexing="ij"
        )
        indices = torch.stack([*rows[:-1], self.columns[entries].view_as(rows[0])]).flatten(1)
        values = (self.values[entries] * (starts + order < ends)).flatten()
        padded: Any = torch.sparse_coo_tensor(indices, values, (*shape, self.width), check_invariants=False)
        padded.is_padded = True
        return padded

    def extended(self, rows: Tensor) -> RowStore:
        starts, columns, values, width = _compressed(rows)
        return _Sparse(
            torch.cat([self.starts, self.starts[-1] + starts[1:]]),
            torch.cat([self.columns, columns]),
            torch.cat([self.values, values]),
            max(self.width, width),
        )


def _compressed(rows: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    rows = rows.to_sparse().coalesce()
    owners, columns = rows.indices()
    starts = pad(owners.bincount(minlength=len(rows)).cumsum(0), (1, 0))
    return starts, columns.clone(), rows.values().clone(), rows.shape[1]
