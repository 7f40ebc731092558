"""The grid of kernels on the training rows, and sums over it that never enumerate it."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from bayeskern_mkl.hkl.decompositions import NEGLIGIBLE, Decomposition, kronecker

Node = tuple[int, ...]
"""The columns in order, each as often as its degree: x₀²x₃ is (0, 0, 3), and the root is ()."""

ROOT_WEIGHT = 0.1  # dᵥ of the root
NONZERO = 1e-30  # in place of a factor of zero, which is later divided out
TILE_CELLS = 2**19


def ancestors(node: Node) -> list[Node]:
    """Every node with no higher degree in any column, including the node itself."""
    runs = ([(i,) * j for j in range(degree + 1)] for i, degree in Counter(node).items())
    return [sum(choice, ()) for choice in itertools.product(*runs)]


class Grid:
    def __init__(self, x: Tensor, decomposition: Decomposition, beta: float) -> None:
        self.x, self.decomposition, self.beta = x, decomposition, beta
        self.root = decomposition.root(x)
        self.columns = (x != x[0]).any(0).nonzero()[:, 0].tolist()  # a constant one adds no function
        self._pieces: dict[tuple[int, int], Tensor] = {}

    def weights(self, nodes: Iterable[Node]) -> np.ndarray:
        """Each node's penalty dᵥ."""
        return np.array([self.beta ** len(node) if node else ROOT_WEIGHT for node in nodes])

    def children(self, node: Node) -> list[Node]:
        degree = self.decomposition.degree
        return [tuple(sorted((*node, i))) for i in self.columns if node.count(i) < degree]

    def piece(self, i: int, j: int) -> Tensor:
        if (i, j) not in self._pieces:
            piece = self.decomposition.piece(self.x[:, i], j)
            if piece.shape[1] > 1:  # a remainder has far fewer directions than terms
                damped = piece * self.decomposition.root(self.x[:, i, None])
                _, sizes, directions = torch.linalg.svd(damped, full_matrices=False)
                piece = piece @ directions[sizes.square() >= NEGLIGIBLE * sizes[0] ** 2].mT
            self._pieces[i, j] = piece
        return self._pieces[i, j]

    def width(self, node: Node) -> int:
        return int(np.prod([self.piece(*pair).shape[1] for pair in Counter(node).items()], dtype=float))

    def features(self, node: Node) -> Tensor:
        return functools.reduce(kronecker, (self.piece(*pair) for pair in Counter(node).items()), self.root)

    def descendant_sums(self, nodes: Sequence[Node], alpha: Tensor) -> np.ndarray:
        """For each t but the root, Σ αᵀK_wα/(Σ dᵥ over t ≤ v ≤ w)² over w ≥ t.

        Its matrix is Πᵢ Sᵢ,ₜᵢ entry by entry, where Sᵢₛ = Σ Kᵢⱼ/(βˢ + … + βʲ)² over j ≥ s. That is the
        root's product, with a few of its factors exchanged.
        """
        raised = [list(Counter(node).items()) for node in nodes]
        places = {pair: place for place, pair in enumerate(sorted(set().union(*raised)), 1)}
        longest = max(map(len, raised))
        table = [[places[pair] for pair in pairs] + [0] * (longest - len(pairs)) for pairs in raised]
        first, *others = torch.tensor(table, device=alpha.device).mT
        factors = {pair: self._discounted(*pair) for pair in [*places, *((i, 0) for i in self.columns)]}
        alpha, sums = alpha * self.root, alpha.new_zeros(len(nodes))
        step = max(1, TILE_CELLS // (len(alpha) * max(len(nodes), len(factors) // 4)))
        for start in range(0, len(alpha), step):
            rows, stop = slice(start, start + step), start + step
            tiles = {pair: phi[rows] @ phi[:stop].mT for pair, phi in factors.items()}
            product = alpha[rows] @ alpha[:stop].mT
            product[:, :start] *= 2  # for their mirror images
            for i in self.columns:
                product *= tiles[i, 0].masked_fill_(tiles[i, 0] == 0, NONZERO)
            exchanges = torch.stack(
                [torch.ones_like(product), *(tiles[i, s] / tiles[i, 0] for i, s in places)]
            )
            exchanged = exchanges[first]
            for other in others:
                exchanged *= exchanges[other]
            sums += exchanged.flatten(1) @ product.flatten()
        return sums.nan_to_num(torch.inf, torch.inf, torch.inf).cpu().numpy()

    def _discounted(self, i: int, s: int) -> Tensor:
        """The features of Sᵢₛ."""
        degrees = range(s, self.decomposition.degree + 1)
        totals = np.cumsum([self.beta**j for j in degrees]).tolist()
        return torch.cat([self.piece(i, j) / total for j, total in zip(degrees, totals, strict=True)], 1)
