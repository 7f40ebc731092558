"""Ways to find, among a table's first rows, those that one pattern in a kernel correlates with a row."""

from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from bayeskern import geometry
from bayeskern_engines.vecchia.table import OrderedTable

SAMPLE_ROWS, PROBE_ROWS = 2048, 32
FEW_AXES = 3  # up to which a tree's search is exact
MOST_AXES = 24  # with more, it searches only so many principal axes
TIE_BREAK = 1e-9  # the length of a further axis of ranks; a tree cannot split equal points without it
EXACT, APPROXIMATE = 1e-6, 1.5  # a neighbour may be farther than the true one by this share
MOST_COMPARED_ROWS = 2**14  # up to which correlations with all the rows are compared
CANDIDATES = 4  # with more rows, a tree proposes so many for each neighbour
COMPARED_VALUES = 2**21


class Index(nn.Module):
    """A k-d tree on a kernel's `search_coordinates`, of which it takes the one numbered `pattern`."""

    def __init__(self, kernel: Any, table: OrderedTable, pattern: int = 0) -> None:
        super().__init__()
        self.kernel, self.table, self.pattern = kernel, table, pattern
        sample = self._coordinates(table.rows(slice(SAMPLE_ROWS)))
        self.is_spatial, self.axes = sample.shape[1] <= FEW_AXES, None
        if sample.shape[1] > MOST_AXES:
            self.axes = torch.linalg.svd(sample - sample.mean(0), full_matrices=False).Vh[:MOST_AXES].mT
        self.points = np.concatenate([self._points(table.rows(ranks)) for ranks in table.blocks()])
        self.points[:, -1] = np.linspace(0, TIE_BREAK, len(table))
        self.trees: dict[int, KDTree] = {}

    def nearest(self, x: Tensor, among: int, count: int) -> np.ndarray:
        """The ranks of the `count` nearest of the first `among` rows, nearest first: (rows, count)."""
        if among not in self.trees:
            self.trees[among] = KDTree(self.points[:among], balanced_tree=False, compact_nodes=False)
        slack = EXACT if self.is_spatial else APPROXIMATE
        ranks = self.trees[among].query(self._points(x), count, eps=slack)[1].reshape(len(x), count)
        return np.minimum(ranks, among - 1)  # a row too far for float64 has no nearest one

    def _coordinates(self, x: Tensor) -> Tensor:
        return self.kernel.search_coordinates(x)[self.pattern]

    def _points(self, x: Tensor) -> np.ndarray:
        u = self._coordinates(x)
        u = u if self.axes is None else u @ self.axes
        return np.nan_to_num(nn.functional.pad(u, (0, 1)).numpy(force=True))


class CorrelationIndex(Index):
    """For a kernel with only `forward`: the rows of the largest correlation (Kang & Katzfuss 2023).

    Where there are too many to compare, it chooses among the nearest in the standardised columns it reads.
    """

    def __init__(self, kernel: Any, table: OrderedTable) -> None:
        sample = table.rows(slice(SAMPLE_ROWS))
        self.columns = _read_columns(kernel, sample[:PROBE_ROWS]) if len(table) > MOST_COMPARED_ROWS else [0]
        self.spreads = geometry.spread(sample[:, self.columns])
        super().__init__(kernel, table)
        variances = torch.cat([kernel.diag(table.rows(ranks)) for ranks in table.blocks()])
        # Ties go by rank and not by rounding, which depends on the other rows of a call.
        by_rank = 1 - torch.linspace(0, TIE_BREAK, len(table)).to(variances)
        self.scales = by_rank * variances.clamp_min(torch.finfo(variances.dtype).tiny).rsqrt()

    def nearest(self, x: Tensor, among: int, count: int) -> np.ndarray:
        if among <= MOST_COMPARED_ROWS:
            rows, scales = self.table.rows(slice(among)), self.scales[:among]
            blocks = (self.kernel.forward(some, rows) for some in x.split(COMPARED_VALUES // among))
            return torch.cat([(K.abs() * scales).topk(count).indices for K in blocks]).numpy(force=True)
        ranks = torch.from_numpy(super().nearest(x, among, min(CANDIDATES * count, among))).to(x.device)
        correlations = (
            self.kernel.forward(x[:, None], self.table.rows(ranks))[:, 0].abs() * self.scales[ranks]
        )
        return ranks.gather(1, correlations.topk(count).indices).numpy(force=True)

    def _coordinates(self, x: Tensor) -> Tensor:
        return x[:, self.columns] / self.spreads


def indices_of(kernel: Any, table: OrderedTable) -> list[Index]:
    """One for each local pattern in each term of a sum. A trend has none."""
    indices: list[Index] = []
    for term in kernel.parts:
        if (patterns := term.search_coordinates(table.rows(slice(1)))) is None:
            indices.append(CorrelationIndex(term, table))
        else:
            indices += [Index(term, table, pattern) for pattern in range(len(patterns))]
    return indices or [CorrelationIndex(kernel, table)]


def _read_columns(kernel: Any, x: Tensor) -> list[int]:
    """The columns that the kernel reads: those in which another row's value changes its result."""
    K, columns = kernel.forward(x, x.clone()), torch.arange(x.shape[1], device=x.device)
    changed = (kernel.forward(x.roll(1, 0).where(columns == column, x), x) for column in columns)
    return [column for column, other in enumerate(changed) if not other.equal(K)] or [0]
