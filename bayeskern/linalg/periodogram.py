"""The periods of a series, evenly spaced or not, from the peaks of its periodogram.

A peak is judged against the power at the frequencies around it, and not against white noise. So the slow
swings of a random walk do not count as cycles. Time runs from 0 to 1 here, and a frequency is a number of
cycles in the whole series.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, special

FEWEST_TIMES, FEWEST_CYCLES = 8, 1.9
TREND_DEGREE = 2
OVERSAMPLING = 5  # frequencies for each independent one
CELLS_PER_CYCLE, MOST_CYCLES = 6, 2**16  # of the highest frequency, on the grid of the fast transform
NEIGHBOURS = 16  # independent frequencies on each side of a peak, which show the power of the noise there
PEAK_WIDTH, PRECISION = 1.5, 0.4  # in cycles: how far a growing wave spreads, and a steady one's estimate
TESTED_PEAKS = 2  # of the highest, and as many of the most prominent
HARMONICS, LOW_HARMONICS = 12, 6  # those removed with a period; those that may exceed its fundamental
FALSE_ALARMS = 0.002  # the chance that noise is given a period, or a period is taken for a longer one's part
FAINTEST = 0.01  # a further cycle's variance, over the strongest one's
NEWTON_STEPS = 2
ROUNDING = 1e-14  # of the variance
SIGNAL_TO_NOISE = np.geomspace(0.1, 1e4, 6)
RIDGE = 1e-10  # for each row of a regression


class Cycle(NamedTuple):
    """`chance` is that of so clear a peak in noise. `variance` is the wave's, with its harmonics."""

    period: float
    chance: float
    variance: float

    @property
    def is_significant(self) -> bool:
        return self.chance < FALSE_ALARMS


def cycles(t: Any, y: Any, most: int = 3) -> list[Cycle]:
    """The likeliest cycles, each found in what the earlier ones leave. Only the last can be insignificant.

    Times may repeat and come in any order. Rows with a missing value are skipped.
    """
    times, values = _one_for_each_time(np.asarray(t, float).ravel(), np.asarray(y, float).ravel())
    if len(times) < FEWEST_TIMES or not np.ptp(values):
        return []
    span, found = float(np.ptp(times)), list[Cycle]()
    series = _Series((times - times[0]) / span, values)
    for _ in range(2 * most):  # some turn out to be harmonics
        if len(found) == most or not (peak := series.clearest_peak()):
            break
        frequency, chance = peak
        frequency = series.fundamental(frequency) if chance < FALSE_ALARMS else frequency
        frequency, variance = series.remove(frequency)
        if found and variance < FAINTEST * max(cycle.variance for cycle in found):
            break
        cycle = Cycle(span / frequency, chance, variance)
        if cycle.is_significant and found and _is_overtone(span / found[-1].period, frequency):
            found[-1] = Cycle(cycle.period, found[-1].chance, found[-1].variance + variance)
        elif not any(series.is_harmonic(frequency, span / earlier.period) for earlier in found):
            found.append(cycle)
        if not cycle.is_significant:
            break
    return found


def likeliest_period(t: np.ndarray, y: np.ndarray, candidates: list[float]) -> float | None:
    """For a series too short for a test: the one with the most evidence for a wave in white noise.

    Higher harmonics have less prior variance, so a period beats its multiples.
    """
    if len(t) < FEWEST_TIMES or not np.ptp(y):
        return None
    trend = np.vander((t - t.min()) / np.ptp(t), 2)
    rest, orders = _regression(trend, y - y.mean())[1], np.arange(1, LOW_HARMONICS + 1)

    def log_evidence(period: float) -> float:
        waves = np.exp(2j * np.pi * np.outer((t - t.min()) / period, orders)) / orders**2
        U, s, _ = np.linalg.svd(_regression(trend, np.c_[waves.real, waves.imag])[1], full_matrices=False)
        gains = np.outer(SIGNAL_TO_NOISE, s**2)
        unexplained = 1 - (gains / (1 + gains)) @ (U.T @ rest) ** 2 / (rest @ rest or 1.0)
        return float(np.max(-np.log1p(gains).sum(1) - len(t) * np.log(unexplained))) / 2

    shortest = 2 * np.median(np.diff(np.unique(t)))
    return max((period for period in candidates if period > shortest), key=log_evidence, default=None)


class _Series:
    """`residual` is what the trend and the removed cycles leave."""

    def __init__(self, t: np.ndarray, y: np.ndarray) -> None:
        self.t, self.trend = t, np.vander(2 * t - 1, TREND_DEGREE + 1)
        self.highest = min(0.5 / float(np.median(np.diff(t))), MOST_CYCLES) + 0.5
        self.residual = y - y.mean()
        self.rounding = ROUNDING * self.residual.var()
        self.residual = _regression(self.trend, self.residual)[1]

    def clearest_peak(self) -> tuple[float, float] | None:
        """Its frequency, and the chance of such a peak at any frequency."""
        if self.residual.var() <= self.rounding:
            return None
        power = self._periodogram(self.residual)
        is_peak = (power >= np.r_[np.inf, power[:-1]]) & (power > np.r_[power[1:], 0])
        peaks = np.flatnonzero(is_peak & (np.arange(len(power)) >= FEWEST_CYCLES * OVERSAMPLING))
        scores = power[peaks], _surprise(power, peaks, peaks - OVERSAMPLING, math.ceil(PEAK_WIDTH))
        tested = sorted({peak for score in scores for peak in peaks[np.argsort(-score)[:TESTED_PEAKS]]})
        tests = [self._test(peak / OVERSAMPLING) for peak in tested]
        frequency, log_chance = min(tests, key=lambda test: test[1], default=(0.0, 0.0))
        return (float(frequency), math.exp(min(log_chance, 0.0))) if frequency else None

    def fundamental(self, frequency: float) -> float:
        """A whole fraction of the frequency, if the harmonics which that adds are significant together."""
        power = self._periodogram(self._fit(frequency, self._harmonics(frequency))[1])
        chances = {1: FALSE_ALARMS / LOW_HARMONICS}
        for parts in range(2, min(LOW_HARMONICS, int(frequency / FEWEST_CYCLES)) + 1):
            step = frequency / parts * OVERSAMPLING
            added = np.array([round(j * step) for j in range(1, LOW_HARMONICS + 1) if j % parts])
            added = added[added < len(power)]
            surprise = _surprise(power, added, np.full_like(added, step - OVERSAMPLING), 1)
            chances[parts] = special.gammaincc(len(added), surprise.sum())  # Fisher's method
        return frequency / min(chances, key=chances.__getitem__)

    def remove(self, frequency: float) -> tuple[float, float]:
        """Take out a wave of any shape. The result is its refined frequency and its variance."""
        harmonics, before = self._harmonics(frequency), self.residual.var()
        frequency, self.residual = self._fit(frequency, harmonics, NEWTON_STEPS)
        return float(frequency), float(before - self.residual.var())

    def is_harmonic(self, frequency: float, fundamental: float) -> bool:
        """Even spacing also folds the harmonics above the highest frequency back below it."""
        order, rate = max(round(frequency / fundamental), 1), 2 * self.highest - 1
        aliases = np.abs((fundamental * np.arange(1, HARMONICS + 1) + rate / 2) % rate - rate / 2)
        is_near = abs(frequency - order * fundamental) < min(PEAK_WIDTH, fundamental / 4)
        return is_near or bool(np.abs(aliases - frequency).min() < PRECISION)

    def _test(self, frequency: float) -> tuple[float, float]:
        """An F test of one sine wave against the power that it leaves nearby: log chance, over all peaks."""
        frequency, rest = self._fit(frequency, 1, NEWTON_STEPS)
        reach = min(NEIGHBOURS, max(int(frequency - 0.5), 1))
        wave, turn = rest * self._wave(frequency - reach), self._wave(1.0)
        nearby = []
        for offset in range(-reach, min(reach, int(self.highest - frequency)) + 1):
            nearby += [abs(wave.sum()) ** 2 / len(rest)] if offset else []
            wave *= turn
        explained = max(self.residual @ self.residual - rest @ rest, 0.0) / 2
        freedom = len(nearby) - 0.5  # refining the frequency took the half
        trials = OVERSAMPLING * frequency * math.log(self.highest)  # each octave gets the same chance
        return frequency, math.log(trials) - freedom * math.log1p(explained / (sum(nearby) + self.rounding))

    def _fit(self, frequency: float, harmonics: int, steps: int = 0) -> tuple[float, np.ndarray]:
        """Least squares of a trend and a wave, with Gauss-Newton steps on the frequency; and its residual."""
        orders = np.arange(1, harmonics + 1)
        for step in range(steps + 1):
            waves = np.repeat(self._wave(frequency)[:, None], harmonics, 1).cumprod(1)
            design = np.hstack([waves.real, waves.imag, self.trend])
            weights, rest = _regression(design, self.residual)
            if step < steps:
                amplitudes = weights[:harmonics] - 1j * weights[harmonics : 2 * harmonics]
                slope = 2 * np.pi * (self.t - 0.5) * (waves @ (1j * orders * amplitudes)).real
                slope = _regression(design, slope)[1]
                change = slope @ rest / (slope @ slope + self.rounding)
                frequency += float(np.clip(change, -1 / OVERSAMPLING, 1 / OVERSAMPLING))
        return frequency, rest

    def _harmonics(self, frequency: float) -> int:
        return max(min(HARMONICS, int(self.highest / frequency), len(self.t) // FEWEST_TIMES), 1)

    def _wave(self, frequency: float) -> np.ndarray:
        return np.exp(2j * np.pi * frequency * (self.t - 0.5))

    def _periodogram(self, y: np.ndarray) -> np.ndarray:
        """Each value is shared between the two nearest points of a grid (Press & Rybicki 1989)."""
        cells = fft.next_fast_len(math.ceil(CELLS_PER_CYCLE * self.highest), real=True)
        share, left = np.modf(self.t * cells)
        grid = np.bincount(np.r_[left, left + 1].astype(int), np.r_[y * (1 - share), y * share])
        return np.abs(fft.rfft(grid, OVERSAMPLING * cells)[: int(OVERSAMPLING * self.highest) + 1]) ** 2


def _surprise(power: np.ndarray, at: np.ndarray, reach: np.ndarray, gap: int) -> np.ndarray:
    """−log of the chance of so much power, given its neighbours from `gap` cycles to `reach` entries away."""
    offsets = OVERSAMPLING * np.r_[-NEIGHBOURS : 1 - gap, gap : NEIGHBOURS + 1]
    around = at[:, None] + offsets
    counts = (np.abs(offsets) <= reach[:, None]) & (around < len(power))
    nearby = (power.take(around, mode="clip") * counts).sum(1)
    return counts.sum(1) * np.log1p(power[at] / np.where(nearby > 0, nearby, np.inf))


def _is_overtone(frequency: float, fundamental: float) -> bool:
    """Whether it is just two or three times the fundamental, which its power may have hidden."""
    return any(abs(frequency - order * fundamental) < PRECISION for order in (2, 3))


def _regression(design: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the residual. A little ridge settles waves that the sampling cannot tell apart."""
    gram = design.T @ design
    weights = np.linalg.solve(gram + RIDGE * len(y) * np.eye(len(gram)), design.T @ y)
    return weights, y - design @ weights


def _one_for_each_time(t: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_known = np.isfinite(t) & np.isfinite(y)
    times, group = np.unique(t[is_known], return_inverse=True)
    return times, np.bincount(group, y[is_known]) / np.bincount(group)
