"""The seasonal naive forecast: each value repeats the one a season earlier."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from bayeskern.comparison.timeline import Timeline
from bayeskern.durations import READ_UNITS

SEASONS = {unit: READ_UNITS[unit] for unit in ("day", "week", "year")}
FEWEST_STEPS = 2  # in a season


class SeasonalNaive(BaseEstimator):
    """The forecaster. X holds each row's time and series. Without a `period` it repeats the last value."""

    def __init__(self, period: float | None, step: float, classifies: bool) -> None:
        self.period, self.step, self.classifies = period, step, classifies

    def fit(self, X: np.ndarray, y: Any) -> Self:
        y, (times, series) = pd.Series(np.asarray(y)), X.T
        self.pooled_ = self._by_time(y, times)  # for a series that has no past
        self.series_ = {key: self._by_time(own, times[own.index]) for key, own in y.groupby(series)}
        return self

    def _by_time(self, y: pd.Series, times: np.ndarray) -> pd.Series:
        """The mean value at each time, or the commonest class."""
        if not self.classifies:
            return y.groupby(times).mean()
        pairs = y.groupby([times, y]).size().sort_values(ascending=False, kind="stable").index
        return pd.Series(pairs.get_level_values(1)).groupby(pairs.get_level_values(0)).first()

    def predict(self, X: np.ndarray) -> np.ndarray:
        forecasts = np.empty(len(X), dtype=self.pooled_.to_numpy().dtype)
        for key in np.unique(X[:, 1]):
            past, rows = self.series_.get(key, self.pooled_), X[:, 1] == key
            times = X[rows, 0]
            if self.period is not None:
                seasons = np.ceil((times - past.index[-1] - self.step / 2) / self.period).clip(min=1)
                times = times - seasons * self.period
            forecasts[rows] = past.reindex(times, method="nearest")
        return forecasts

    def past_error(self) -> float:
        """How far the training values are from those a season before them."""
        errors = []
        for past in self.series_.values():
            earlier = past.reindex(past.index - self.period, method="nearest", tolerance=self.step / 2)
            now, then = past.to_numpy()[earlier.notna()], earlier.dropna().to_numpy()
            errors.append(now != then if self.classifies else np.abs(now - then))
        return float(np.mean(pooled)) if len(pooled := np.concatenate(errors)) else np.inf


def seasonal_naive(
    timeline: Timeline, y: np.ndarray, train: np.ndarray, season: Any, classifies: bool
) -> tuple[SeasonalNaive, np.ndarray, str]:
    """The forecaster, its rows, and what it repeats.

    Unless given, its season is the calendar's one that repeats best in the first origin's training rows.
    """
    X, step = np.column_stack([timeline.times, timeline.series]), timeline.length("step", 1)
    if season is not None:
        given = SeasonalNaive(timeline.length("season", season), step, classifies)
        return given, X, f"Repeats the last season, of {season}{' steps' * isinstance(season, int)}."
    span = np.ptp(timeline.times[train]) + step
    errors = {
        name: SeasonalNaive(period, step, classifies).fit(X[train], y[train]).past_error()
        for name, period in SEASONS.items()
        if timeline.kind and FEWEST_STEPS * step <= period < span
    }
    if min(errors.values(), default=np.inf) == np.inf:
        note = "Repeats the last value, as no season of the calendar fits. Give season= if there is one."
        return SeasonalNaive(None, step, classifies), X, note
    best = min(errors, key=errors.__getitem__)
    return SeasonalNaive(SEASONS[best], step, classifies), X, f"Repeats the last {best}."
