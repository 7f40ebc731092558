"""An ancestor-closed set of nodes that grows until its solution is that of the whole grid."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from bayeskern_mkl.hkl.grid import Grid, Node, ancestors
from bayeskern_mkl.hkl.reduced import Fit, Reduced

BATCH = 8  # nodes that a round may add, or a quarter of those held if that is more
FIRST_SHARE = 0.1  # of the average, at which a new node starts
WIDTH = 4  # features for each node, on average: only remainders have more than one
MAX_CELLS = 1e9  # pairs of rows × sources, in one test of the sufficient condition


class ActiveSet:
    """Least squares with these `row_weights`. A row of weight zero is held out, yet has a residual."""

    def __init__(self, grid: Grid, y: Tensor, row_weights: Tensor, intercept: bool, max_nodes: int) -> None:
        self.grid, self.row_weights, self.intercept, self.max_nodes = grid, row_weights, intercept, max_nodes
        self.y = self._centred(y)
        self.nodes: list[Node] = []
        self.full = False
        self._places: dict[Node, int] = {}
        self._raw: list[Tensor] = []  # each node's features, not centred
        self._features = y.new_empty(0, len(y))
        self._gram, self._ancestry = np.empty((0, 0)), np.empty((0, 0))
        self._owners, self._shares = np.empty(0, int), np.empty(0)
        self._add([()])

    def solve(self, lam: float, tol: float, record: Callable[[float], None] = lambda loss: None) -> None:
        """Add the nodes that break the necessary condition, until none is left."""
        self.ridge = lam * float(self.row_weights.sum())
        while True:
            self._refit(tol)
            record(self.fit.objective)
            if not self.admit(self._necessary(), tol, max(BATCH, len(self.nodes) // 4)):
                return

    def admit(self, scores: dict[Node, float], tol: float, most: int) -> bool:
        """Add the nodes whose scores exceed Ω², worst first, with their ancestors. Whether any was added."""
        limit = self.fit.omega2 + tol * self.fit.objective
        violators = [node for node in sorted(scores, key=lambda node: -scores[node]) if scores[node] > limit]
        new: dict[Node, int] = {}
        for node in violators:
            more = new | {v: self.grid.width(v) for v in ancestors(node) if v not in self._places}
            features = len(self._owners) + sum(more.values())
            if len(new) >= most or max(len(self.nodes) + len(more), features / WIDTH) > self.max_nodes:
                break
            new = more
        self.full = bool(violators) and not new
        if new:
            self._add(sorted(new, key=len))
        return bool(new)

    def sufficient(self) -> dict[Node, float] | None:
        """For each source, the sum that must not exceed Ω², unless that would take too long.

        A source is a node outside the set whose parents are all within it.
        """
        parents_within = Counter(child for node in self.nodes for child in self.grid.children(node))
        sources = [t for t, count in parents_within.items() if count == len(set(t)) and t not in self._places]
        if len(self.y) ** 2 * (len(sources) + 4 * len(self.grid.columns)) > MAX_CELLS:
            return None
        sums = self.grid.descendant_sums(sources, self.alpha) if sources else np.empty(0)
        return dict(zip(sources, sums, strict=True))

    def support(self, tol: float) -> tuple[list[Node], np.ndarray]:
        """The nodes that matter, with their weights ζ. It is ancestor-closed, and has the root."""
        squares = np.bincount(self._owners, np.square(self.fit.coefficients).sum(1))
        parts = self.grid.weights(self.nodes) * np.sqrt(squares @ self._ancestry)  # of Ω
        kept = self._ancestry[parts > tol * parts.sum() / len(parts)].any(0)
        kept[0] = True
        return [self.nodes[k] for k in np.flatnonzero(kept)], self.fit.zeta[kept]

    def _necessary(self) -> dict[Node, float]:
        """αᵀK_wα/(Σ dᵥ over w's ancestors outside the set)², where it exceeds Ω², for w = a node × a piece.

        For a source that is Bach's αᵀKₜα/dₜ². The other w find a term whose parents have no effect alone,
        as the sufficient condition would, but at a cost that is linear in the rows.
        """
        stems, starts = _side_by_side(self._raw)
        depths, scores = np.array([len(node) for node in self.nodes]), {}
        for i in self.grid.columns:
            degrees = range(1, self.grid.decomposition.degree + 1)
            pieces, firsts = _side_by_side([self.grid.piece(i, j) for j in degrees])
            squares = sum((stems @ (pieces * alpha).mT).square().cpu().numpy() for alpha in self.alpha.mT)
            forms = np.add.reduceat(np.add.reduceat(squares, starts, 0), firsts, 1)
            outside = np.array([[i not in node] * len(degrees) for node in self.nodes])
            for node in filter(lambda node: i in node, self.nodes):
                outside[self._places[tuple(k for k in node if k != i)], node.count(i) - 1] = False
            costs = self._ancestry @ (outside * self.grid.beta ** np.add.outer(depths, degrees)).cumsum(1)
            for stem, j in np.argwhere(outside & (forms > self.fit.omega2 * costs**2)):
                scores[tuple(sorted(self.nodes[stem] + (i,) * (j + 1)))] = (
                    forms[stem, j] / costs[stem, j] ** 2
                )
        return scores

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
        self._shares = np.concatenate([self._shares, np.full(len(nodes), FIRST_SHARE / (old + len(nodes)))])
        self._ancestry = np.pad(self._ancestry, (0, len(nodes)))
        for place, node in enumerate(nodes, old):
            self.nodes.append(node)
            self._places[node] = place
            parents = [self._places[node[:k] + node[k + 1 :]] for k in range(len(node))]
            self._ancestry[place] = self._ancestry[parents].any(0)
            self._ancestry[place, place] = 1

    def _centred(self, columns: Tensor) -> Tensor:
        if not self.intercept:
            return columns
        columns = columns - columns[0]  # so that a constant becomes exactly zero
        return columns - self.row_weights @ columns / self.row_weights.sum()


def _side_by_side(blocks: Sequence[Tensor]) -> tuple[Tensor, np.ndarray]:
    return torch.cat([block.mT for block in blocks]), np.cumsum([0, *(b.shape[1] for b in blocks[:-1])])
