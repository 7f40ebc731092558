"""Where a search should look next, from what a fitted structure leaves unexplained."""

from functools import cached_property
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from bayeskern.durations import DAY, YEAR
from bayeskern.kernels.periods import cycles_of, series_of
from bayeskern.linalg.geometry import spread
from bayeskern.linalg.periodogram import Cycle
from bayeskern.search.evidence import Evaluation
from bayeskern.search.factors import Factors

CALENDAR = DAY, 7 * DAY, YEAR
FEWEST_CYCLES = 1.5
PAIRED_COLUMNS = 12
EDGE = 0.04  # the least share of the rows on each side of a change


class Cycles:
    """Those that the targets show along each column, on all the rows that a fit starts from."""

    def __init__(self, factors: Factors, y: Tensor) -> None:
        self._x, self._series, self._found = factors.x.numpy(), series_of(y), dict[int, list[Cycle]]()

    def along(self, position: int) -> list[Cycle]:
        if position not in self._found:
            self._found[position] = cycles_of(self._x[:, position], self._series)
        return self._found[position]


class Clues:
    """A `term` is a position in the structure, or `None` for a new one."""

    def __init__(self, fit: Evaluation, factors: Factors, cycles: Cycles) -> None:
        self.fit, self.factors, self._cycles, self._x = fit, factors, cycles, fit.seen.x
        self._periods: dict[int, list[float]] = {}

    def columns(self, term: int | None, most: int) -> list[int]:
        """The columns on which the slope of the evidence depends most. Objects have no such test."""
        ranked = self._testable
        if len(ranked) > most:
            ranked = [
                ranked[at] for at in self._relevance[:, 0 if term is None else 1 + term].argsort()[::-1]
            ]
        return ranked[:most] + [at for at in self.factors.coded if at not in self._testable]

    def pair(self) -> tuple[int, int] | None:
        """The two columns that interact most, though neither may matter alone."""
        probes = {
            at: self._probe(at) for at in sorted(self.columns(None, PAIRED_COLUMNS)) if at in self._testable
        }

        def relevance(pair: tuple[int, int]) -> float:
            product = probes[pair[0]] * probes[pair[1]]
            return float(self.fit.slope.flatten() @ product / product.norm())

        return max(combinations(probes, 2), key=relevance, default=None)

    def periods(self, position: int) -> list[float]:
        """Of the targets, of the residuals and of the calendar. A series is also given its doubtful ones."""
        if position not in self._periods:
            t, is_date = self._x[:, position].numpy(), bool(self.factors.columns[position].time)
            left_out = self.fit.alpha / self.fit.inverse.diagonal(dim1=1, dim2=2)
            found = [*self._cycles.along(position), *cycles_of(t, series_of(left_out.mT))[:1]]
            is_series = is_date or len(self.factors.numeric) == 1
            periods = [cycle.period for cycle in found if cycle.is_significant or is_series]
            shortest = 2 * self.factors.columns[position].spacing
            periods += [p for p in CALENDAR if is_date and shortest < p < np.ptp(t) / FEWEST_CYCLES]
            self._periods[position] = []
            for period in periods:
                if not any(self.are_alike(position, period, other) for other in self._periods[position]):
                    self._periods[position].append(period)
        return self._periods[position]

    def are_alike(self, position: int, period: float, other: float) -> bool:
        """Whether the two stay within half a cycle of each other across the data."""
        return bool(np.ptp(self._x[:, position].numpy()) * abs(1 / period - 1 / other) < 0.5)

    def shift(self, position: int) -> float | None:
        """Where a step would explain most: (sᵀα)²/sᵀBs is greatest, for its indicator s."""
        order, places, is_open = self._splits(position)
        alpha = self.fit.alpha[:, order].cumsum(1)
        sizes = self.fit.inverse[:, order][:, :, order].cumsum(1).cumsum(2).diagonal(dim1=1, dim2=2)
        gains = (alpha.square() / sizes).sum(0)[:-1].where(is_open, -1.0)
        return float(places[gains.argmax()]) if is_open.any() else None

    def change(self, term: int, position: int) -> tuple[float, str] | None:
        """Where the rows' demands on this term's amplitude differ most, and the side that wants more."""
        order, places, is_open = self._splits(position)
        demands = (self.fit.slope * self.fit.products[term]).sum(1)[order]
        sums, counts = (demands - demands.mean()).cumsum(0)[:-1], torch.arange(1, len(order))
        best = (sums.square() / (counts * counts.flip(0))).where(is_open, -1.0).argmax()
        return (float(places[best]), "before" if sums[best] > 0 else "after") if is_open.any() else None

    def _splits(self, position: int) -> tuple[Tensor, Tensor, Tensor]:
        """The rows' order in this column, the places between them, and whether a change could be there."""
        t, order = self._x[:, position].sort(stable=True)
        counts = torch.arange(1, len(t))
        return (
            order,
            (t[:-1] + t[1:]) / 2,
            (t.diff() > 0) & (counts.minimum(counts.flip(0)) > max(EDGE * len(t), 2)),
        )

    @cached_property
    def _testable(self) -> list[int]:
        factors = self.factors
        return sorted([*factors.numeric, *(at for at in factors.coded if not factors.columns[at].refusal)])

    @cached_property
    def _relevance(self) -> np.ndarray:
        """Of each column, to a new term and to each present one."""
        slopes = torch.stack([self.fit.slope, *(self.fit.slope * K for K in self.fit.products)]).flatten(1)
        return torch.stack([slopes @ self._probe(at) for at in self._testable]).numpy()

    def _probe(self, position: int) -> Tensor:
        """A kernel matrix on this column, centred, flat and of unit length."""
        t = self._x[:, [position]]
        K = (
            (t == t.mT).double()
            if position in self.factors.coded
            else 1 / (1 + ((t - t.mT) / spread(t)) ** 2)
        )
        centred = (K - K.mean(0) - K.mean(1, keepdim=True) + K.mean()).flatten()
        return centred / (centred.norm() or 1.0)
