"""Product kernels that are sums over a grid: Πᵢ Σⱼ kᵢⱼ = Σᵥ kᵥ, where kᵥ = Πᵢ kᵢ,ᵥᵢ.

The features of a node v are `root(x)`, which are those of v = 0, times `piece(xᵢ, vᵢ)` for each vᵢ > 0.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import torch
from torch import Tensor

import bayeskern as bk

REACH = 4.0  # of the farthest training value, in standard deviations
MARGIN = 0.25  # how far a new value may lie outside the training range
NEGLIGIBLE = 1e-13


@dataclass
class Powers:
    """(1 + xx')^q = Σⱼ C(q, j)(xx')ʲ."""

    degree: int
    saved_as = "Powers"

    def root(self, x: Tensor) -> Tensor:
        return x.new_ones(*x.shape[:-1], 1)

    def piece(self, column: Tensor, j: int) -> Tensor:
        return math.sqrt(math.comb(self.degree, j)) * column[..., None] ** j


class Hermite:
    """exp(−b(x − x')²) = Σⱼ φⱼ(x)φⱼ(x'). The last piece holds every φⱼ from `degree` on."""

    saved_as = "Hermite"

    def __init__(self, degree: int, b: float) -> None:
        self.degree, a = degree, 1 / 4
        self.c = math.sqrt(a * a + 2 * a * b)
        self.rho = b / (a + b + self.c)
        self.decay = self.rho * (a + self.c)

    def root(self, x: Tensor) -> Tensor:
        return (math.log1p(-(self.rho**2)) / 4 - self.decay * x.square()).sum(-1, keepdim=True).exp()

    def piece(self, column: Tensor, j: int) -> Tensor:
        stop = j + 1 if j < self.degree else self._length()
        return torch.stack(list(islice(self._ratios(column), j, stop)), -1)

    def _ratios(self, x: Any) -> Iterator[Any]:
        """φⱼ/φ₀ = √(ρʲ/(2ʲ j!)) Hⱼ(√(2c) x), by a recurrence in which nothing overflows."""
        previous, current, u = 0.0, x**0, math.sqrt(4 * self.c * self.rho) * x
        for j in count():
            yield current
            previous, current = current, (u * current - self.rho * math.sqrt(j) * previous) / math.sqrt(j + 1)

    def _length(self) -> int:
        """Where the series is complete to rounding at the edge of the range, and so within it."""
        edge = REACH + MARGIN
        missing = 1.0
        for j, ratio in enumerate(self._ratios(edge), 1):
            missing -= math.sqrt(1 - self.rho**2) * (math.exp(-self.decay * edge**2) * ratio) ** 2
            if missing < NEGLIGIBLE and j > self.degree:
                break
        return j


Decomposition = Powers | Hermite


def decomposed(degree: int, gamma: float | None) -> Decomposition:
    return Powers(degree) if gamma is None else Hermite(degree, gamma)


def tamed(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Standardised columns whose high powers stay moderate.

    A column whose training range, `low` to `high`, goes beyond `REACH` is shrunk to fit. A new value is held
    near that range, since a polynomial would otherwise turn one outlier into a huge error.
    """
    scale = (torch.maximum(-low, high) / REACH).clamp_min(1)
    return (x / scale).clamp(low / scale - MARGIN, high / scale + MARGIN)


def kronecker(left: Tensor, right: Tensor) -> Tensor:
    """The features of a product of kernels."""
    return (left[..., :, None] * right[..., None, :]).flatten(-2)


class GridNode(bk.Kernel):
    """One node of the grid, on standardised columns.

    `degrees` is v, with an entry from 0 to `degree` for each column. `gamma` is b of the Gauss-Hermite
    decomposition, or `None` for the polynomial one. `low` and `high` give each column's training range.
    """

    saved_as = "GridNode"

    standardize = False  # the fit that chose this node has done so already
    limits: Tensor

    def __init__(
        self,
        degrees: Sequence[int],
        degree: int,
        gamma: float | None,
        low: Sequence[float],
        high: Sequence[float],
    ) -> None:
        super().__init__()
        self.raised = {i: j for i, j in enumerate(degrees) if j}
        self.gamma, self.decomposition = gamma, decomposed(degree, gamma)
        self.register_buffer("limits", torch.tensor([low, high], dtype=torch.float64))

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        first, *others = (u @ v.mT for u, v in zip(self._factors(x), self._factors(z), strict=True))
        return math.prod(others, start=first)

    def diag(self, x: Tensor) -> Tensor:
        return torch.stack([factor.square().sum(-1) for factor in self._factors(x)]).prod(0)

    def features(self, x: Tensor) -> Tensor | None:
        first, *others = self._factors(x)
        return None if others else first  # the widths of several remainders would multiply

    def _factors(self, x: Tensor) -> list[Tensor]:
        """Features whose kernels multiply to this one, in as few blocks as will not widen them."""
        x = tamed(x, *self.limits)
        pieces = [self.decomposition.piece(x[..., i], j) for i, j in self.raised.items()]
        single = math.prod((p for p in pieces if p.shape[-1] == 1), start=self.decomposition.root(x))
        wide = [p for p in pieces if p.shape[-1] > 1]
        return [single * wide[0], *wide[1:]] if wide else [single]

    def __repr__(self) -> str:
        gamma = "" if self.gamma is None else f", gamma={self.gamma:.4g}"
        return f"GridNode({self.raised}, degree={self.decomposition.degree}{gamma})"
