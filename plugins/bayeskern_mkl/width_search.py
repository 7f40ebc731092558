"""The global maximum of h(γ) = cᵀK_γc over a box, where K_γ = exp(−Σₗ γₗδₗ²), by branch and bound."""

import heapq
import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from torch import Tensor

ROUNDING = 1e-15  # of h, relative to the sum of its terms' sizes
VANISHED = 100.0  # a larger exponent would change nothing, and underflow is slow

Rates = tuple[float, ...]
"""γ, with an entry for each group of columns."""


def decay(rates: Rates, distances: Tensor) -> Tensor:
    """exp(−Σₗ γₗδₗ²), from squared distances whose first axis is l."""
    exponent = distances[0] * -rates[0]
    for rate, squares in zip(rates[1:], distances[1:], strict=True):
        exponent.add_(squares, alpha=-rate)
    return exponent.clamp_min_(-VANISHED).exp_()


class Convex(NamedTuple):
    """Σ w exp(−γᵀδ²) over some pairs of rows, with w > 0."""

    weights: Tensor
    distances: Tensor

    def value(self, rates: Rates) -> float:
        return float(decay(rates, self.distances) @ self.weights)

    def tangent(self, rates: Rates) -> tuple[float, np.ndarray]:
        terms = decay(rates, self.distances).mul_(self.weights)
        return float(terms.sum()), -(self.distances @ terms).cpu().numpy()


class Cell(NamedTuple):
    """A box, ordered so that a heap gives the highest bound first."""

    negated_bound: float
    low: Rates
    high: Rates
    axis: int  # to cut next


class WidthSearch:
    """h = |c|² + plus − minus, where the pairs are split by the sign of cᵢᵀcⱼ.

    `distances` holds δₗ², of shape (groups, rows, rows), and `dimensions` each group's number of coordinates.
    """

    def __init__(self, c: Tensor, distances: Tensor, dimensions: list[int]) -> None:
        products = (2 * c @ c.mT).tril(-1)
        self.plus, self.minus = (Convex(w[w > 0], distances[:, w > 0]) for w in (products, -products))
        self.diagonal, self.dimensions = float(c.square().sum()), np.array(dimensions)
        self.rounding = ROUNDING * (self.diagonal + float(products.abs().sum()))
        self.best: tuple[float, Rates] = -math.inf, ()
        self._vertices: dict[Rates, tuple[float, float]] = {}

    def climb(self, start: Rates, low: Rates, high: Rates) -> None:
        """Raise `best` to a local maximum."""
        unit = abs(self._at(start)[0]) + self.rounding or 1.0

        def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
            rates = np.exp(logs).clip(low, high)
            (plus, up), (minus, down) = (part.tangent(tuple(rates)) for part in (self.plus, self.minus))
            self.best = max(self.best, (self.diagonal + plus - minus, tuple(rates.tolist())))
            return (minus - plus) / unit, (down - up) * rates / unit

        box = np.log([low, high]).T
        minimize(loss, np.log(start), jac=True, method="L-BFGS-B", bounds=box, tol=1e-6)

    def bound(self, low: Rates, high: Rates, enough: float, found: float, max_cells: int) -> float:
        """A number that h nowhere exceeds. It is refined until it is `enough`, or `best` passes `found`."""
        cells = [self._cell(low, high)]
        while len(cells) < max_cells and self.best[0] <= found and enough < -cells[0].negated_bound:
            _, low, high, axis = heapq.heappop(cells)
            cut = math.sqrt(low[axis]) * math.sqrt(high[axis])
            heapq.heappush(cells, self._cell(low, (*high[:axis], cut, *high[axis + 1 :])))
            heapq.heappush(cells, self._cell((*low[:axis], cut, *low[axis + 1 :]), high))
        return -cells[0].negated_bound

    def _cell(self, low: Rates, high: Rates) -> Cell:
        vertices = list(itertools.product(*zip(low, high, strict=True)))
        values, minus = np.array([self._at(vertex) for vertex in vertices]).T
        values += self.rounding

        # With a tangent in place of minus, h is convex, and so greatest at a vertex.
        centre, sides = np.add(low, high) / 2, np.subtract(high, low)
        height, slope = self.minus.tangent(tuple(centre))
        by_signs = (values + minus - height - (vertices - centre) @ slope).max()

        # That is loose where plus and minus nearly cancel. But by Bochner's theorem h Π γₗ^(dₗ/2) is a
        # Laplace transform in 1/γ, so its log is convex. A chord of the log falls short by at most span²/8.
        shortfalls = self.dimensions / 2 * np.log(np.divide(high, low)) ** 2 / 8
        by_spectrum = values.max() * math.exp(shortfalls.sum()) if shortfalls.sum() < VANISHED else math.inf

        blame = -slope * sides if by_signs < by_spectrum else shortfalls
        return Cell(-float(min(by_signs, by_spectrum)), low, high, int(blame.argmax()))

    def _at(self, rates: Rates) -> tuple[float, float]:
        """h and minus, once for all the cells that share a vertex."""
        if rates not in self._vertices:
            minus = self.minus.value(rates)
            self._vertices[rates] = self.diagonal + self.plus.value(rates) - minus, minus
            self.best = max(self.best, (self._vertices[rates][0], rates))
        return self._vertices[rates]
