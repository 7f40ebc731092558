"""Which rows a row is conditioned on."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bayeskern_engines.vecchia.indices import indices_of
from bayeskern_engines.vecchia.table import OrderedTable

ABSENT = -1  # in place of a rank, where a row has fewer neighbours than it might
UNKNOWN = -2  # and where they have yet to be found
THINNING = 8  # each sparser sample of the table has so many times fewer rows


class Search(nn.Module):
    """The patterns in the kernel take turns to name a neighbour, so that a strong one cannot take them all.

    Results hold ranks, and have the shape (rows, neighbours).
    """

    @torch.no_grad()
    def __init__(self, kernel: Any, table: OrderedTable) -> None:
        super().__init__()
        self.rows = len(table)
        self.indices: Any = nn.ModuleList(indices_of(kernel, table))
        self.found: dict[int, Tensor] = {}  # by the number of neighbours

    @torch.no_grad()
    def earlier(self, x: Tensor, ranks: Tensor, count: int) -> Tensor:
        """The nearest rows of a lower rank.

        Each row looks among the table's first half, quarter, and so on, of which at least half are earlier.
        """
        count, own = min(count, self.rows), ranks.numpy(force=True)
        halvings = np.log2(self.rows / np.maximum(own, 2 * count)).clip(0).astype(int)
        found = np.full((len(self.indices), len(x), 2 * count), ABSENT)
        for level in np.unique(halvings):
            (some,), among = np.nonzero(halvings == level), -(-self.rows // 2 ** int(level))
            for candidates, index in zip(found, self.indices, strict=True):
                candidates[some, : min(2 * count, among)] = index.nearest(
                    x[some], among, min(2 * count, among)
                )
        lists = [_leading(each, each < own[:, None], count) for each in found]
        return _in_turn(lists, [1] * len(lists), count).to(x.device)

    def remembered(self, x: Tensor, ranks: Tensor, count: int) -> Tensor:
        """The same as `earlier`, for training, which comes back to each row many times."""
        if count not in self.found:
            self.found[count] = ranks.new_full((self.rows + 1, count), UNKNOWN, dtype=torch.int32)
        neighbours = self.found[count][ranks].long()
        if (is_new := (neighbours[:, 0] == UNKNOWN) | (ranks == self.rows)).any():
            neighbours[is_new] = self.earlier(x[is_new], ranks[is_new], count)
            self.found[count][ranks] = neighbours.int()
        return neighbours

    @torch.no_grad()
    def around(self, x: Tensor, count: int, without: Tensor | None = None) -> Tensor:
        """The nearest of all the rows. `without` has, for each row of `x`, a rank to leave out.

        In a wide gap the nearest all lie on one side. So on a map or a series, half of them come from ever
        sparser samples of the table, which reach farther.
        """
        count, lists, periods = min(count, self.rows), [], []
        for index in self.indices:
            sparser = _sparser(self.rows, count) if index.is_spatial else []
            lists.append(index.nearest(x, self.rows, min(count + 1, self.rows)))
            lists += [index.nearest(x, among, min(max(count // len(sparser), 1), among)) for among in sparser]
            periods += [1, *[len(sparser)] * len(sparser)]
        if without is not None:
            lists = [np.where(each == without[:, None].numpy(force=True), ABSENT, each) for each in lists]
        return _in_turn(lists, periods, count).to(x.device)


def _sparser(rows: int, count: int) -> list[int]:
    """The sizes of the samples, down to one from which the nearest are a good part of all."""
    return [rows // THINNING, *_sparser(rows // THINNING, count)] if rows > THINNING * count else []


def _in_turn(lists: list[np.ndarray], periods: list[int], count: int) -> Tensor:
    """The first `count` different ranks, when each list gives its next one every `period` rounds."""
    rounds = np.concatenate(
        [period * np.arange(each.shape[1]) for each, period in zip(lists, periods, strict=True)]
    )
    ranks = np.concatenate(lists, 1)[:, rounds.argsort(kind="stable")]
    order, is_new = ranks.argsort(1, kind="stable"), np.empty(ranks.shape, bool)
    np.put_along_axis(is_new, order, np.diff(np.take_along_axis(ranks, order, 1), prepend=ABSENT) > 0, 1)
    return torch.from_numpy(_leading(ranks, is_new, count))


def _leading(ranks: np.ndarray, is_wanted: np.ndarray, count: int) -> np.ndarray:
    """The first `count` wanted ranks of each row, padded with `ABSENT`."""
    first = (~is_wanted).argsort(1, kind="stable")[:, :count]
    return np.take_along_axis(np.where(is_wanted, ranks, ABSENT), first, 1)
