"""What a table's dates tell the default model: where they are, how far apart, and which seasons they show."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import torch

from bayeskern.data.table import Table
from bayeskern.data.targets import Targets
from bayeskern.durations import CALENDAR, in_words
from bayeskern.kernels.periods import cycles_of, series_of
from bayeskern.linalg.geometry import varies

FEWEST_DATES = 12  # beside other columns, fewer are one more column and no axis of time
FEWEST_STEPS, FEWEST_CYCLES = 1.9, 1.25  # in a period of the calendar, and of that period in the table
STEPS_WITHOUT_A_SEASON = 8  # stand in for its period
MOST_ROWS_AT_EACH_DATE = 1.1  # in a series; a clock that is put back repeats a few
EVEN_STEP, EVEN_SHARE = 0.15, 0.5  # how far a usual step may be off, as months are, and how many must be so
SAME_CYCLE, HARMONICS = 0.75, 12  # the first is in cycles across the table


class Clock(NamedTuple):
    """Lengths are in seconds. `step` is the usual one between two dates, and `seasons` holds periods by name.

    The column `is_alone` if no other varies. Then the table `is_series`, as is one with a row at each step.
    """

    position: int
    column: Hashable
    step: float
    span: float
    seasons: dict[str, float]
    is_series: bool
    is_alone: bool

    @classmethod
    def of(cls, table: Table, y: Targets) -> "Clock | None":
        """Of the column that has the most dates, if there is one."""
        dated = [at for at, column in enumerate(table.columns) if column.time.startswith("dates")]
        if not dated:
            return None
        some = table.sample(np.random.default_rng(0)) if len(y) > table.sample_size else slice(None)
        position = max(dated, key=lambda at: len(table.values[some, at].nan_to_num().unique()))
        t = table.values[:, position].double().numpy(force=True)
        others = table.values[some].double().nan_to_num().index_fill(1, torch.tensor(position), 0.0)
        dates, is_alone = np.unique(t[np.isfinite(t)]), not varies(others).any()
        if len(dates) < (2 if is_alone else FEWEST_DATES):
            return None
        step, span = float(np.median(steps := np.diff(dates))), float(np.ptp(dates))
        names = [column.name for column in table.columns]
        column = names[position] if names.count(names[position]) == 1 else position
        is_even = np.mean(np.abs(steps / step - 1) < EVEN_STEP) > EVEN_SHARE
        is_series = is_alone or bool(is_even and len(t) <= MOST_ROWS_AT_EACH_DATE * len(dates))
        return cls(position, column, step, span, _seasons(t, y.values.cpu(), step, span), is_series, is_alone)

    @property
    def cycle(self) -> float:
        """The shortest season, which is about as long as a passing swing lasts."""
        return min(self.seasons.values(), default=STEPS_WITHOUT_A_SEASON * self.step)


def _seasons(t: np.ndarray, y: torch.Tensor, step: float, span: float) -> dict[str, float]:
    """Those of the calendar that the dates could show, and any other cycle that the targets clearly do."""
    seasons = {
        name: period
        for name, period in CALENDAR.items()
        if FEWEST_STEPS * step <= period <= (span + step) / FEWEST_CYCLES
    }
    for cycle in cycles_of(t, series_of(y)):
        if cycle.is_significant and not any(_is_part_of(p, cycle.period, span) for p in seasons.values()):
            seasons[f"season of {in_words(cycle.period)}"] = cycle.period
    return dict(sorted(seasons.items(), key=lambda season: season[1]))


def _is_part_of(season: float, period: float, span: float) -> bool:
    """Whether the `period` is the season's own or a whole fraction of it, as far as the span can tell."""
    order = min(max(round(season / period), 1), HARMONICS)
    return span * abs(1 / period - order / season) < SAME_CYCLE
