"""The rows that each step sees.

`X` may be a view of the user's array, in its dtype and as large as a disk. Batches are float64 copies.
"""

import math
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from bayeskern.data.table import float_copy
from bayeskern.data.targets import Targets
from bayeskern.workers import Workers, team


class Minibatches(Iterator[tuple[Tensor, Targets]]):
    """Endless epochs of near-equal batches of at most `size` rows. Their lengths differ by one at most.

    The table is cut into stretches, and a batch takes a random row from each. So no list of all the rows is
    shuffled, and every batch spans a sorted table. Of several processes, each gets its share of a batch.
    """

    def __init__(self, X: Tensor, y: Targets, size: int, splits: bool = True) -> None:
        self.X, self._y, self._splits = X, y, splits
        self._count = math.ceil(len(X) / size)  # of batches in an epoch, and of rows in a stretch
        self._starts = self.shifts = torch.arange(0, len(X), self._count, device=X.device)
        self.places: list[int] = []  # those left in this epoch, last first
        self._whole_table: tuple[Tensor, Targets] | None = None

    def __next__(self) -> tuple[Tensor, Targets]:
        X, y, count = self.X, self._y, self._count
        if count == 1:
            own = team().deal(len(X), self._splits)
            self._whole_table = self._whole_table or (float_copy(X[own]), y[own])
            return self._whole_table
        whole, left_over = divmod(len(X), count)
        if not self.places:
            self.shifts = torch.randint_like(self._starts, count)
            self.shifts[whole:] = 0  # then the host knows which batches get a row of the short last stretch
            self.places = torch.randperm(count).numpy()[::-1].tolist()
        place = self.places.pop()
        batch = (self._starts + (self.shifts + place) % count)[: whole + (place < left_over)]
        batch = batch[team().deal(len(batch), self._splits)]
        return float_copy(X[batch]), y[batch]


def standing_for_all(X: Tensor, y: Targets, size: int, rows: int) -> Iterator[tuple[Tensor, Targets, float]]:
    """Batches of about `rows` rows in all, with the scale at which together they count as the table.

    Fewer rows than the table has are a random sample, and more are whole repeats of it.
    """
    members = team()
    for some, targets, scale in _covering(X, y, size, rows):
        if isinstance(members, Workers):
            scale *= members.share.weight * members.share.batch / len(some)
        yield some, targets, scale


def _covering(X: Tensor, y: Targets, size: int, rows: int) -> Iterator[tuple[Tensor, Targets, float]]:
    repeats, epoch = rows // len(X), math.ceil(len(X) / size)
    if not repeats:
        count = math.ceil(epoch * rows / len(X))
        yield from ((*batch, epoch / count) for batch in islice(Minibatches(X, y, size), count))
    for _ in range(repeats):
        for at in range(0, len(X), size):
            own = team().deal(min(size, len(X) - at))
            yield float_copy(X[at : at + size][own]), y[at : at + size][own], 1 / repeats
