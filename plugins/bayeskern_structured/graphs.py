"""Kernels on networkx graphs. They read the nodes' labels and the edges, but no attribute of an edge."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

from bayeskern import checks
from bayeskern_structured.cells import wrong_type
from bayeskern_structured.counting import Counting
from bayeskern_structured.keys import keys_of, pair, scrambled

MAX_PATH_NODES = 5000  # all pairs of them take about 2 GB
BATCH_NODES = 128  # small graphs share a call to the solver


class _Union(NamedTuple):
    """All the graphs of a column as one: each node's row and label, and the edges."""

    rows: np.ndarray
    labels: np.ndarray
    sources: np.ndarray
    targets: np.ndarray


class _OnGraphs(Counting):
    def __init__(self, label: Hashable | None = "label") -> None:
        super().__init__()
        self.label = label

    def examples(self) -> list[Any]:
        """A few objects, for `check_kernel`."""
        import networkx as nx

        graphs = [nx.gnm_random_graph(size, 3 * size // 2, seed=size) for size in range(1, 9)]
        for graph in graphs:
            nx.set_node_attributes(graph, {node: node % 2 for node in graph}, self.label or "label")
        return graphs

    def _union(self, column: Sequence[Any]) -> _Union:
        labels: list[Any] = []
        degrees: list[int] = []
        targets: list[int] = []
        for row, graph in enumerate(column):
            if not hasattr(graph, "adjacency") or graph.is_multigraph():
                raise wrong_type(self, "a networkx Graph or DiGraph", row, graph)
            number = {node: at for at, node in enumerate(graph, start=len(labels))}
            neighbours = dict(graph.adjacency())
            degrees += [len(neighbours[node]) for node in number]
            targets += [number[other] for node in number for other in neighbours[node]]
            labels += self._labels(graph, row)
        rows = np.repeat(np.arange(len(column)), [len(graph) for graph in column])
        sources = np.repeat(np.arange(len(labels)), np.array(degrees, dtype=int))
        return _Union(rows, keys_of(labels), sources, np.array(targets, dtype=int))

    def _labels(self, graph: Any, row: int) -> list[Any]:
        attributes = dict(graph.nodes(data=True))
        if self.label is None or not any(attributes.values()):
            return [""] * len(graph)
        labels = [own.get(self.label) for own in attributes.values()]
        for node, label in zip(attributes, labels, strict=True):
            if label is None or label is pd.NA or not isinstance(label, Hashable) or label != label:
                raise ValueError(
                    f"Node {node!r} of the graph in row {row} has no text or number as its {self.label!r}; "
                    f"it has {list(attributes[node])}. Name an attribute with label=, or give label=None."
                )
        return labels


class WeisfeilerLehman(_OnGraphs):
    """The number of pairs of nodes with equal labels, summed over relabellings (Shervashidze et al. 2011).

    Parameters
    ----------
    rounds : int, default=3
        How often each label is joined by those of the node's neighbours.
    label : hashable or None, default="label"
        The node attribute. With `None`, or in a graph without attributes, all nodes start alike.

    Attributes
    ----------
    vocabulary : Tensor
        A key for each label that it has met.

    Examples
    --------
    >>> import networkx as nx
    >>> bk.kernels.WeisfeilerLehman(rounds=1).gram([nx.path_graph(3)])
    array([[14.]])
    """

    def __init__(self, rounds: int = 3, label: Hashable | None = "label") -> None:
        super().__init__(label)
        self.rounds = checks.count("rounds", rounds, minimum=0)

    def _substructures(self, column: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, Any]:
        union = self._union(column)
        labels = [union.labels]
        for _ in range(self.rounds):
            neighbourhood = np.zeros_like(union.labels)  # a sum of keys forgets only their order
            np.add.at(neighbourhood, union.sources, scrambled(labels[-1])[union.targets])
            labels.append(pair(scrambled(labels[-1]), neighbourhood))
        return np.tile(union.rows, len(labels)), np.concatenate(labels), 1.0


class ShortestPath(_OnGraphs):
    """The number of pairs of shortest paths with equal lengths and end labels (Borgwardt & Kriegel 2005).

    A path joins an ordered pair of different nodes, and its length is its number of edges.

    Parameters
    ----------
    label : hashable or None, default="label"
        The node attribute. With `None`, or in a graph without attributes, all nodes start alike.

    Attributes
    ----------
    vocabulary : Tensor
        A key for each kind of path that it has met.

    Examples
    --------
    >>> import networkx as nx
    >>> bk.kernels.ShortestPath().gram([nx.path_graph(3)])
    array([[20.]])
    """

    def _substructures(self, column: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, Any]:
        rows, labels, sources, targets = self._union(column)
        if (large := np.flatnonzero(np.bincount(rows) > MAX_PATH_NODES)).size:
            raise ValueError(
                f"ShortestPath takes at most {MAX_PATH_NODES:,} nodes, but the graph in row {large[0]} has "
                f"{len(column[large[0]]):,}. Use WeisfeilerLehman."
            )
        edges = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(len(rows), len(rows)))
        cuts = np.unique([0, *rows.searchsorted(rows[::BATCH_NODES]), len(rows)])
        parts = [(rows[:0], labels[:0], rows[:0])]
        for start, stop in pairwise(cuts):
            lengths = shortest_path(edges[start:stop, start:stop], unweighted=True)
            first, last = np.nonzero((lengths > 0) & (lengths < np.inf))
            keys = pair(pair(labels[start + first], labels[start + last]), lengths[first, last])
            owners = rows[start + first]
            _, kept, counts = np.unique(pair(keys, owners), return_index=True, return_counts=True)
            parts.append((owners[kept], keys[kept], counts))
        owners, keys, counts = map(np.concatenate, zip(*parts, strict=True))
        return owners, keys, counts
