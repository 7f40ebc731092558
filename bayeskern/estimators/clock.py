"""What a table's dates tell the default model: where they are, how far apart, and which seasons they show."""

from typing import NamedTuple

import numpy as np
import torch

from bayeskern.data.column_names import name_or_position
from bayeskern.data.table import Table
from bayeskern.data.targets import Targets
from bayeskern.durations import CALENDAR, in_words
from bayeskern.kernels.periods import cycles_of, series_of
from bayeskern.linalg.geometry import varies

FEWEST_DATES = 12  # with fewer, beside other columns, the dates are treated as an ordinary column
FEWEST_STEPS = 1.9  # time steps that a season of the calendar must span
FEWEST_CYCLES = 1.25  # times that it must fit into the table
STEPS_WITHOUT_A_SEASON = 8  # the time scale of a series that has no season
MOST_ROWS_AT_EACH_DATE = 1.1  # on average in a series; the end of summer time repeats a few
EVEN_STEP = 0.15  # the share by which an even step may differ from the median, as months do
EVEN_SHARE = 0.5  # the share of a series' steps that must be even
SAME_CYCLE = 0.75  # periods are the same if their counts of cycles across the table differ by less
HARMONICS = 12  # of a season, which its own term can hold


class Clock(NamedTuple):
    """A table's column of dates. Lengths are in seconds, and `step` is the median gap between two dates.

    `seasons` holds the periods by name. The column `is_alone` if no other column varies. The table
    `is_series` if the dates are alone, or if they are evenly spaced with about one row each.
    """

    position: int
    column: str | int
    step: float
    span: float
    seasons: dict[str, float]
    is_series: bool
    is_alone: bool

    @classmethod
    def of(cls, table: Table, y: Targets) -> "Clock | None":
        """The clock of the column with the most distinct dates; or `None`, if no column has enough."""
        dated = [at for at, column in enumerate(table.columns) if column.time.startswith("dates")]
        if not dated:
            return None
        some = table.sample(np.random.default_rng(0)) if len(y) > table.sample_size else slice(None)
        position = max(dated, key=lambda at: len(table.values[some, at].nan_to_num().unique()))
        t = table.values[:, position].double().numpy(force=True)
        others = table.values[some].double().nan_to_num().index_fill(1, torch.tensor(position), 0.0)
        dates = np.unique(t[np.isfinite(t)])
        is_alone = not varies(others).any()
        if len(dates) < (2 if is_alone else FEWEST_DATES):
            return None
        steps = np.diff(dates)
        step, span = float(np.median(steps)), float(np.ptp(dates))
        column = name_or_position(table.columns, position)
        is_even = np.mean(np.abs(steps / step - 1) < EVEN_STEP) > EVEN_SHARE
        is_series = is_alone or bool(is_even and len(t) <= MOST_ROWS_AT_EACH_DATE * len(dates))
        return cls(position, column, step, span, _seasons(t, y.values.cpu(), step, span), is_series, is_alone)

    @property
    def cycle(self) -> float:
        """The shortest season, which sets the time scale of the short-lived fluctuations."""
        return min(self.seasons.values(), default=STEPS_WITHOUT_A_SEASON * self.step)


def _seasons(t: np.ndarray, y: torch.Tensor, step: float, span: float) -> dict[str, float]:
    """The calendar's seasons that the dates could show, and any other significant cycle in the targets."""
    seasons = {
        name: period
        for name, period in CALENDAR.items()
        if FEWEST_STEPS * step <= period <= (span + step) / FEWEST_CYCLES
    }
    for cycle in cycles_of(t, series_of(y)):
        if cycle.is_significant and not any(_is_harmonic(p, cycle.period, span) for p in seasons.values()):
            seasons[f"season of {in_words(cycle.period)}"] = cycle.period
    return dict(sorted(seasons.items(), key=lambda season: season[1]))


def _is_harmonic(season: float, period: float, span: float) -> bool:
    """Whether the `period` is the season's own or a whole fraction of it, as far as the span can tell."""
    order = min(max(round(season / period), 1), HARMONICS)
    return span * abs(1 / period - order / season) < SAME_CYCLE
