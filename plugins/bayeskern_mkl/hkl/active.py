"""An ancestor-closed set of nodes that grows until its solution is that of the whole grid."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from bayeskern_mkl.hkl.grid import Grid, Node
from bayeskern_mkl.hkl.reduced import Fit, Reduced

BATCH = 8
FEATURES_PER_NODE = 4  # on average: only remainders have more than one
MAX_CELLS = 1e9  # pairs of rows × sources, in one test of the sufficient condition


class ActiveSet:
    """Least squares with these `row_weights`. A row of weight zero is held out, yet has a residual."""

    def __init__(self, grid: Grid, y: Tensor, row_weights: Tensor, intercept: bool, max_nodes: int) -> None:
        self.grid, self.row_weights, self.intercept, self.max_nodes = grid, row_weights, intercept, max_nodes
        self.y = self._centred(y)
        self.nodes: list[Node] = []
        self.sources: dict[Node, tuple[int, int, int]] = {}
        self.full = False
        self._places: dict[Node, int] = {}
        self._parents_within: Counter[Node] = Counter()
        self._raw: list[Tensor] = []  # each node's features, not centred
        self._features = y.new_empty(0, len(y))
        self._gram, self._ancestry = np.empty((0, 0)), np.empty((0, 0))
        self._owners, self._shares = np.empty(0, int), np.empty(0)
        self._add([()])

    def solve(self, lam: float, tol: float, record: Callable[[float], None] = lambda loss: None) -> None:
        """Add the sources that break the necessary condition, αᵀKₜα/dₜ² ≤ Ω², until none is left."""
        self.ridge = lam * float(self.row_weights.sum())
        while True:
            self._refit(tol)
            record(self.fit.objective)
            if not self.admit(self._necessary(), tol, max(BATCH, len(self.nodes) // 4)):
                return

    def admit(self, scores: np.ndarray, tol: float, most: int) -> bool:
        """Add the sources whose scores exceed Ω², worst first. Whether there were any, and room for them."""
        sources, limit = list(self.sources), self.fit.omega2 + tol * self.fit.objective
        violators = [sources[k] for k in np.argsort(-scores, kind="stable")[:most] if scores[k] > limit]
        widths = len(self._owners) + np.cumsum([self.grid.width(node) for node in violators])
        room = min(self.max_nodes - len(self.nodes), (widths <= FEATURES_PER_NODE * self.max_nodes).sum())
        self.full = bool(violators) and not room
        if room:
            self._add(violators[:room])
        return bool(room)

    def sufficient(self) -> np.ndarray | None:
        """Each source's side of the sufficient condition, unless that would take too long."""
        if not self.sources:
            return np.empty(0)
        if len(self.y) ** 2 * (len(self.sources) + 4 * len(self.grid.columns)) > MAX_CELLS:
            return None
        return self.grid.descendant_sums(list(self.sources), self.alpha)

    def support(self, tol: float) -> tuple[list[Node], np.ndarray]:
        """The nodes that matter, with their weights ζ. It is ancestor-closed, and has the root."""
        squares = np.bincount(self._owners, np.square(self.fit.coefficients).sum(1))
        parts = self.grid.weights(self.nodes) * np.sqrt(squares @ self._ancestry)  # of Ω
        kept = self._ancestry[parts > tol * parts.sum() / len(parts)].any(0)
        kept[0] = True
        return [self.nodes[k] for k in np.flatnonzero(kept)], self.fit.zeta[kept]

    def _necessary(self) -> np.ndarray:
        """αᵀKₜα/dₜ². A source is an active node times one piece, so one matrix product gives them all."""
        if not self.sources:
            return np.empty(0)
        stems = sorted({stem for stem, _, _ in self.sources.values()})
        pairs = sorted({(i, j) for _, i, j in self.sources.values()})
        left, rows = _side_by_side([self._raw[stem] for stem in stems])
        right, columns = _side_by_side([self.grid.piece(*pair) for pair in pairs])
        squares = sum(((right * alpha) @ left.mT).square().cpu().numpy() for alpha in self.alpha.mT)
        forms = np.add.reduceat(np.add.reduceat(squares, columns, 0), rows, 1)
        row, column = {s: k for k, s in enumerate(stems)}, {p: k for k, p in enumerate(pairs)}
        chosen = [forms[column[i, j], row[stem]] for stem, i, j in self.sources.values()]
        return np.array(chosen) / self.grid.weights(self.sources) ** 2

    def _refit(self, tol: float) -> None:
        weighted = self.row_weights[:, None] * self.y
        moments, total = (self._features @ weighted).cpu().numpy(), float((weighted * self.y).sum())
        d = self.grid.weights(self.nodes)
        self.reduced = Reduced(self._gram, moments, total, self._owners, self._ancestry, d, self.ridge)
        self.fit: Fit = self.reduced.minimum(self._shares, tol)
        self._shares = self.fit.shares
        self.residuals = self.y - self._features.mT @ self.y.new_tensor(self.fit.coefficients)
        self.alpha = self.row_weights[:, None] * self.residuals / self.ridge

    def _add(self, nodes: Sequence[Node]) -> None:
        old = len(self.nodes)
        blocks = [self.grid.features(node) for node in nodes]
        self._raw += blocks
        new = self._centred(torch.cat(blocks, 1))
        self._features = torch.cat([self._features, new.mT])
        products = (self._features @ (self.row_weights[:, None] * new)).cpu().numpy()
        self._gram = np.block([[self._gram, products[: len(self._gram)]], [products.T]])
        owners = np.repeat(np.arange(old, old + len(nodes)), [block.shape[1] for block in blocks])
        self._owners = np.concatenate([self._owners, owners])
        self._shares = np.concatenate([self._shares, np.full(len(nodes), 0.1 / (old + len(nodes)))])
        self._ancestry = np.pad(self._ancestry, (0, len(nodes)))
        for place, node in enumerate(nodes, old):
            self.nodes.append(node)
            self._places[node] = place
            self.sources.pop(node, None)
            parents = [self._places[node[:k] + node[k + 1 :]] for k in range(len(node))]
            self._ancestry[place] = self._ancestry[parents].any(0)
            self._ancestry[place, place] = 1
            for child in self.grid.children(node):
                self._parents_within[child] += 1
                if self._parents_within[child] == len(set(child)):
                    j = child.count(child[-1])
                    self.sources[child] = self._places[child[:-j]], child[-1], j

    def _centred(self, columns: Tensor) -> Tensor:
        if not self.intercept:
            return columns
        columns = columns - columns[0]  # so that a constant becomes exactly zero
        return columns - self.row_weights @ columns / self.row_weights.sum()


def _side_by_side(blocks: Sequence[Tensor]) -> tuple[Tensor, np.ndarray]:
    return torch.cat([block.mT for block in blocks]), np.cumsum([0, *(b.shape[1] for b in blocks[:-1])])
