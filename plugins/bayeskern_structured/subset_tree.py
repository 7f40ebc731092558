"""The subset-tree kernel of Collins & Duffy (2001)."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

import bayeskern as bk
from bayeskern_structured.cells import wrong_type
from bayeskern_structured.counting import Counting, by_row, is_padded
from bayeskern_structured.trees import Node, inner_nodes

STARTING_DECAY = 0.4
BLOCK_PAIRS = 2**20  # of nodes, which are compared at once
TABLE_SUBTREES = 4096  # beyond them a step finds its own pairs, and waits for a GPU to count them
_all_pairs = WeakTensorKeyDictionary()  # by the `productions` of a kernel


class SubsetTree(Counting):
    """Σ Δ(u, v) over pairs of nodes: their shared fragments, each weighted by decay^(its number of rules).

    Δ = decay × Π (1 + Δ(children)) if u and v have the same production, and 0 otherwise. A tree is a string
    such as `"(NP (D the) (N cat))"`, nested sequences such as `("NP", ("D", "the"), ("N", "cat"))`, or an
    NLTK tree.

    Parameters
    ----------
    decay : float or Parameter, optional
        A GP learns it. Left out, it starts at 0.4: at 1, a tree's match with itself dwarfs all others.

    Attributes
    ----------
    decay : Tensor
        The present value.
    vocabulary : Tensor
        A key for each subtree that it has met.
    productions, arities, branches : Tensor
        Each subtree's top rule, and the number and identity of the subtrees below it.

    Examples
    --------
    >>> bk.kernels.SubsetTree(decay=1.0).gram(["(NP (D the) (N cat))"], ["(NP (D the) (N dog))"])
    array([[3.]])
    """

    # Fragments are too many to list. A row counts whole subtrees, and these describe each of them.
    productions: Tensor
    arities: Tensor
    branches: Tensor

    def __init__(self, decay: Any = None) -> None:
        super().__init__()
        self.decay: Any = bk.Parameter.of(decay, "decay").require_scalar("decay")
        for name in ("productions", "arities", "branches"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int64))

    def initialize(self, x: Tensor) -> None:
        self.parameter("decay").start_at(STARTING_DECAY)

    def _substructures(self, column: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, Any]:
        trees = [self._nodes(row, tree) for row, tree in enumerate(column)]
        nodes = [node for tree in trees for node in tree]
        self._describe(nodes)
        rows = np.repeat(np.arange(len(trees)), [len(tree) for tree in trees])
        return rows, np.array([node.key for node in nodes], dtype=np.uint64), 1.0

    def diag(self, x: Tensor) -> Tensor:
        if is_padded(x) and (table := self._table()) is not None:
            subtrees, counts = by_row(x)
            among = table[subtrees[..., :, None], subtrees[..., None, :]]
            return ((among @ counts[..., None])[..., 0] * counts).sum(-1)
        *place, subtrees = x.coalesce().indices()
        rows = torch.arange(x.shape[:-1].numel(), device=x.device).view(x.shape[:-1])[tuple(place)]
        keys = rows * len(self.productions) + self.productions.unique(return_inverse=True)[1][subtrees]
        counts = x.coalesce().values()
        total = counts.new_zeros(x.shape[:-1].numel())
        for i, j in _equal_pairs(keys, keys):
            total = total.index_add(0, rows[i], counts[i] * counts[j] * self._delta(subtrees[i], subtrees[j]))
        return total.view(x.shape[:-1])

    def examples(self) -> list[str]:
        """A few objects, for `check_kernel`."""
        subjects = "(NP (D the) (N cat))", "(NP (D a) (N dog))", "(NP (N cats))"
        return [f"(S {a} (VP (V saw) {b}))" for a in subjects for b in subjects[:2]] + [*subjects]

    def _matrix(self, x: Tensor, z: Tensor) -> Tensor:
        (rows, u), (columns, v) = x.indices(), z.indices()
        total = x.values().new_zeros(len(x) * len(z))
        for i, j in _equal_pairs(self.productions[u], self.productions[v]):
            terms = x.values()[i] * z.values()[j] * self._delta(u[i], v[j])
            total.index_add_(0, rows[i] * len(z) + columns[j], terms)
        return total.view(len(x), len(z))

    def _of_padded(self, x: Tensor, z: Tensor) -> Tensor:
        if (table := self._table()) is None:
            return self._matrix(x.coalesce(), z.coalesce())
        left, right = (w._values().new_zeros(w.shape).scatter_add_(1, *by_row(w)) for w in (x, z))
        return left @ (table @ right.mT)

    def _table(self) -> Tensor | None:
        """Δ between all the known subtrees, if they are few. Their pairs are found only once."""
        if (size := len(self.productions)) > TABLE_SUBTREES:
            return None
        if self.productions not in _all_pairs:
            u, v = map(torch.cat, zip(*_equal_pairs(self.productions, self.productions), strict=True))
            _all_pairs[self.productions] = u * size + v, self._levels(u, v)
        places, levels = _all_pairs[self.productions]
        return (delta := self._upwards(levels)).new_zeros(size**2).scatter(0, places, delta).view(size, size)

    def _delta(self, u: Tensor, v: Tensor) -> Tensor:
        """For pairs of subtrees with equal productions: down to the last children that agree, and back up."""
        return self._upwards(self._levels(u, v))

    def _levels(self, u: Tensor, v: Tensor) -> list[tuple[int, Tensor]]:
        """At each depth, the number of pairs, and the parent among them of each pair in the next."""
        first, levels = self.arities.cumsum(0) - self.arities, []
        while len(u):
            parents, order = _ranges(self.arities[u])
            count, u, v = len(u), *(self.branches[first[w][parents] + order] for w in (u, v))
            same = (self.productions[u] == self.productions[v]).nonzero()[:, 0]
            levels.append((count, parents[same]))
            u, v = u[same], v[same]
        return levels

    def _upwards(self, levels: list[tuple[int, Tensor]]) -> Tensor:
        decay = self.decay
        delta = decay.new_zeros(0)
        for count, parents in reversed(levels):
            delta = decay * delta.new_zeros(count).index_add(0, parents, delta.log1p()).exp()
        return delta

    def _nodes(self, row: int, tree: Any) -> list[Node]:
        if not isinstance(tree, str | list | tuple):
            raise wrong_type(self, "trees in brackets or nested sequences", row, tree)
        try:
            return inner_nodes(tree)
        except ValueError as fault:
            raise ValueError(
                f"SubsetTree cannot read row {row}: {fault}. Write a tree as '(NP (D the) (N cat))'."
            ) from None

    def _describe(self, nodes: list[Node]) -> None:
        """Add the subtrees that are about to join the vocabulary, in their order of appearance."""
        columns = {
            key: at for at, key in enumerate(self.vocabulary.numpy(force=True).view(np.uint64).tolist())
        }
        new = list({node.key: node for node in nodes if node.key not in columns}.values())
        columns |= {node.key: at for at, node in enumerate(new, start=len(columns))}
        additions = {
            "productions": [node.production >> 1 for node in new],  # to fit a signed integer
            "arities": [len(node.branches) for node in new],
            "branches": [columns[key] for node in new for key in node.branches],
        }
        for name, values in additions.items():
            setattr(self, name, torch.cat([getattr(self, name), self.arities.new_tensor(values)]))


def _equal_pairs(left: Tensor, right: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Blocks of all (i, j) with left[i] = right[j]."""
    ordered, order = right.sort()
    starts = torch.searchsorted(ordered, left)
    counts = torch.searchsorted(ordered, left, right=True) - starts
    sizes = (counts.cumsum(0) // BLOCK_PAIRS).unique_consecutive(return_counts=True)[1]
    for block in torch.arange(len(left), device=left.device).split(sizes.tolist()):
        owners, offsets = _ranges(counts[block])
        yield block[owners], order[starts[block][owners] + offsets]


def _ranges(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """All (i, j) with j < lengths[i]."""
    owners = torch.repeat_interleave(lengths)
    return owners, torch.arange(len(owners), device=lengths.device) - (lengths.cumsum(0) - lengths)[owners]
