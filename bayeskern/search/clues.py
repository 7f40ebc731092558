"""Where a search should look next, from what a fitted structure leaves unexplained."""

import operator
import time
from functools import cached_property, reduce
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import thinned
from bayeskern.durations import CALENDAR
from bayeskern.kernels.periods import SCANNED_ROWS, cycles_of, series_of
from bayeskern.linalg.geometry import spread
from bayeskern.linalg.periodogram import likeliest_period
from bayeskern.search.evidence import Evaluation
from bayeskern.search.factors import Factors

FEW_CYCLES = np.linspace(1.4, 3.0, 17)  # counts of cycles across the data, too few for the periodogram
MULTIPLES = range(1, 13)  # of a period, which may be the true one
CLOSER = 0.7  # a multiple wins if its mismatch is below this share of the period's own
FEWEST_REPEATS = 3  # of such a multiple in the data
PAIRED_COLUMNS = 12  # among which an interacting pair is sought
MOST_CYCLIC = 32  # columns that are scanned for cycles, besides dates
SCAN_TIME = 0.25  # their periodograms' share of the time left
EDGE = 0.04  # the least share of the rows on each side of a change


class Cycles:
    """The periods that the targets suggest along each column, on all the rows that a fit starts from."""

    def __init__(self, factors: Factors, y: Tensor) -> None:
        self._factors, self._series, self._found = factors, series_of(y), dict[int, list[float]]()

    def is_series(self, position: int) -> bool:
        """Whether this column is a series' time. Then even periods that are not significant are tried."""
        return bool(self._factors.columns[position].time) or len(self._factors.numeric) == 1

    def scanned(self, deadline: float) -> list[int]:
        """The columns whose cycles are known, once as many have been scanned as there is time for."""
        factors, until = self._factors, (now := time.time()) + SCAN_TIME * (deadline - now)
        for at in factors.numeric:
            if factors.columns[at].time or (at < MOST_CYCLIC and time.time() < until):
                self.along(at)
        return [at for at in sorted(self._found) if factors.columns[at].time or at < MOST_CYCLIC]

    def along(self, position: int) -> list[float]:
        """The periods to try along this column."""
        if position not in self._found:
            t, column = self._factors.x[:, position].numpy(), self._factors.columns[position]
            found = cycles_of(t, self._series)
            periods = [cycle.period for cycle in found if cycle.is_significant or self.is_series(position)]
            if periods and found[0].is_significant:
                periods.append(_truest_multiple(t, self._series[:, 0], periods[0]))
            if column.time:
                longest = np.ptp(t) / FEW_CYCLES[0]
                periods += [period for period in CALENDAR.values() if 2 * column.spacing < period < longest]
            if self.is_series(position):  # too long for the periodogram
                few = thinned(t, SCANNED_ROWS), thinned(self._series[:, 0], SCANNED_ROWS)
                periods += filter(None, [likeliest_period(*few, list(np.ptp(t) / FEW_CYCLES))])
            self._found[position] = periods
        return self._found[position]


def _truest_multiple(t: np.ndarray, y: np.ndarray, period: float) -> float:
    """The multiple of the period after which `y` repeats best, such as a week for daily traffic."""
    t, y = t[order := t.argsort()], y[order]

    def mismatch(lag: float) -> float:
        is_early = t + lag <= t[-1]
        changes = np.interp(t[is_early] + lag, t, y) - y[is_early]
        return float(changes.var()) * (CLOSER if lag == period else 1)

    lags = [
        times * period for times in MULTIPLES if times == 1 or FEWEST_REPEATS * times * period < np.ptp(t)
    ]
    return min(lags, key=mismatch)


class Clues:
    """Quick tests on a fitted structure. A `term` is a position in it, or `None` for a new term.

    The test of a column's relevance cannot see a cycle, so all the `cyclic` columns are tried for one.
    """

    def __init__(self, fit: Evaluation, factors: Factors, cycles: Cycles, deadline: float) -> None:
        self.fit, self.factors, self._cycles, self._x = fit, factors, cycles, fit.seen.x
        self.cyclic = cycles.scanned(deadline)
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

    def effects(self, term: int, part: int) -> np.ndarray:
        """For each column of a factor, the variance that its term's mean loses if that column is held."""
        factor, theta = self.fit.structure.terms[term].parts[part]
        grams, kernel, effects = self.fit.grams[term], factor.at(theta), []
        others = reduce(operator.mul, grams[:part] + grams[part + 1 :], 1.0)
        for position in factor.positions:
            held = self._x.index_fill(1, torch.tensor(position), self._x[:, position].median())
            change = self.fit.alpha @ (others * (grams[part] - kernel.forward(self._x, held)))
            effects.append(float(change.var(1, correction=0).sum()))
        return np.array(effects)

    def periods(self, position: int) -> list[float]:
        """The periods that the targets suggest, and the clearest one in the residuals."""
        if position not in self._periods:
            left_out = self.fit.alpha / self.fit.inverse.diagonal(dim1=1, dim2=2)
            found = cycles_of(self._x[:, position].numpy(), series_of(left_out.mT))[:1]
            periods = [c.period for c in found if c.is_significant or self._cycles.is_series(position)]
            periods = self._cycles.along(position) + periods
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
        """Where the gradient in this term's amplitude changes most, and the side that needs more."""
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
        """The relevance of each column to a new term, and to each present one."""
        slopes = torch.stack([self.fit.slope, *(self.fit.slope * K for K in self.fit.products)]).flatten(1)
        return torch.stack([slopes @ self._probe(at) for at in self._testable]).numpy()

    def _probe(self, position: int) -> Tensor:
        """A kernel matrix on this column: centred, flattened and of unit norm."""
        t = self._x[:, [position]]
        K = (
            (t == t.mT).double()
            if position in self.factors.coded
            else 1 / (1 + ((t - t.mT) / spread(t)) ** 2)
        )
        centred = (K - K.mean(0) - K.mean(1, keepdim=True) + K.mean()).flatten()
        return centred / (centred.norm() or 1.0)
