"""The training rows, in the random order in which each is conditioned on earlier ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bayeskern.engines import Targets

BLOCK_CELLS, MOST_BLOCK_ROWS = 2**20, 2**14
MULTIPLIER, SHIFT = -0x61C8864680B583EB, 29  # of the hash: 2⁶⁴ over the golden ratio, as a signed integer


@dataclass(frozen=True, eq=False)
class OrderedTable:
    """`x` keeps the user's dtype. A row's rank is its position here."""

    x: Tensor
    y: Targets

    saved_as = "VecchiaTable"

    @classmethod
    def shuffled(cls, x: Tensor, y: Targets, seed: int) -> Self:
        order = torch.from_numpy(np.random.default_rng(seed).permutation(len(x))).to(x.device)
        return cls(x[order], y[order])

    def __len__(self) -> int:
        return len(self.x)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes, and may be large

    def __getstate__(self) -> dict[str, Any]:
        return {"x": self.x, "y": self.y}

    def rows(self, ranks: Any) -> Tensor:
        """A float64 copy of these rows, as kernels take them."""
        return self.x[ranks].to(torch.float64, copy=True)

    def blocks(self, most_rows: int = MOST_BLOCK_ROWS) -> Iterator[Tensor]:
        """All the ranks, a few at a time."""
        size = max(min(most_rows, BLOCK_CELLS // self.x.shape[1]), 1)
        return iter(torch.arange(len(self), device=self.x.device).split(size))

    def ranks_of(self, x: Tensor, y: Targets, in_turn_from: int | None = None) -> Tensor:
        """Where the rows of a minibatch stand. One that is not in the table comes after all that are.

        Equal rows take their ranks in turn from a random one. So each is as likely as the others, and the
        whole table gets every rank once.
        """
        known, ranks = self._sorted_keys
        keys, order = _keys(x, y).sort()
        first = torch.searchsorted(known, keys)
        copies = torch.searchsorted(known, keys, right=True) - first
        repeat = torch.arange(len(keys), device=x.device) - torch.searchsorted(keys, keys)
        start = torch.randint(len(self), ()) if in_turn_from is None else in_turn_from
        turn = (start + repeat) % copies.clamp_min(1)
        found = ranks[(first + turn).clamp_max(len(self) - 1)].where(copies > 0, len(self))
        return torch.empty_like(found).index_copy_(0, order, found)

    @cached_property
    def _sorted_keys(self) -> Any:
        return torch.cat([_keys(self.rows(ranks), self.y[ranks]) for ranks in self.blocks()]).sort(
            stable=True
        )


def _keys(x: Tensor, y: Targets) -> Tensor:
    """A hash of the bits of each row and its targets. What else is known of it does not count."""
    bits = torch.column_stack([x.detach(), y.columns.double()]).view(torch.int64)
    for salt in (torch.arange(bits.shape[1], device=x.device), 0):
        bits = ((bits ^ (bits >> SHIFT)) + salt) * MULTIPLIER
    return (bits ^ (bits >> SHIFT)).sum(1)
