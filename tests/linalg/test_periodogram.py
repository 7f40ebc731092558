import numpy as np
import pytest
from scipy.signal import lombscargle

from bayeskern.linalg.periodogram import cycles, likeliest_period


def significant_periods(t, y):
    return [cycle.period for cycle in cycles(t, y) if cycle.is_significant]


def times(rng, count, is_even):
    return np.arange(count, dtype=float) if is_even else rng.uniform(0, count, count)


@pytest.mark.parametrize("is_even", [True, False])
def test_a_period_is_the_peak_of_scipys_periodogram(rng, is_even):
    t = times(rng, 200, is_even)
    y = np.sin(2 * np.pi * t / 13.7) + 0.3 * rng.normal(size=200)
    grid = np.linspace(10, 20, 2000)
    peak = grid[lombscargle(t, y - y.mean(), 2 * np.pi / grid).argmax()]
    assert significant_periods(1e9 + 60 * t, 5 * y + t) == pytest.approx([60 * peak], rel=0.005)


def test_harmonics_are_folded_but_a_day_and_a_week_both_stay(rng):
    t = np.arange(24 * 70) / 24
    noise = 0.3 * rng.normal(size=len(t))
    assert significant_periods(t, 3 * (t / 3.3 % 1) + noise) == pytest.approx([3.3], rel=0.01)
    weak_first = 0.3 * np.sin(2 * np.pi * t) + np.sin(6 * np.pi * t)
    assert significant_periods(t, weak_first + noise) == pytest.approx([1], rel=0.01)
    both = np.sin(2 * np.pi * t) + (t % 7 >= 5)
    assert significant_periods(t, both + noise) == pytest.approx([1, 7], rel=0.01)


@pytest.mark.parametrize("sums", [0, 1, 2])
def test_noise_of_any_colour_has_no_period(rng, sums):
    series = rng.normal(size=(40, 120))
    for _ in range(sums):
        series = series.cumsum(1)
    assert sum(bool(significant_periods(np.arange(120), y)) for y in series) <= 1


def test_degenerate_series_have_no_cycles():
    t = np.arange(30.0)
    assert (
        cycles(t, np.ones(30)) == cycles(np.ones(30), t) == cycles(t, t**2) == cycles(t[:5], t[:5] % 2) == []
    )
    assert significant_periods(t, np.where(t == 3, np.nan, np.sin(t))) == pytest.approx([2 * np.pi], rel=1e-3)


def test_a_period_has_more_evidence_than_its_multiples(rng):
    t = np.arange(20.0)
    assert likeliest_period(t, np.sin(2 * np.pi * t / 6) + 0.2 * rng.normal(size=20), [3, 12, 6, 18]) == 6
