"""The default model's terms on a column of dates, with the log-normal prior of each weight and length.

A series is short beside the number of its parameters, so these priors matter (Corani et al. 2021). They were
chosen on a fifth of the series of the M3 competition.
"""

import math
from typing import NamedTuple

from bayeskern.durations import CALENDAR
from bayeskern.estimators.clock import Clock
from bayeskern.kernels import Kernel, Linear, Matern, Periodic, RandomWalk
from bayeskern.kernels.sum import Sum
from bayeskern.parameters import Parameter, fixed

# The median of a term's variance over the target's, and the deviation of its logarithm.
LEVEL, TREND, SEASON, SMOOTH, ROUGH = (0.1, 1.8), (0.35, 1.6), (0.037, 2.2), (0.13, 1.5), (0.015, 1.9)
IDLE = 1e-8, 1.0  # older programs look up the term "linear", so it stays, with no weight to speak of
LENGTH_SPREAD, BEND_SPREAD, DRIFT_SPREAD = 0.7, 2.0, 1.0  # deviations of logarithms
BEND_LENGTH = 0.8  # of the span of the dates
SMOOTH_LENGTH, ROUGH_LENGTH = 1.75, 0.45  # of the shortest season
DRIFT_CYCLES = 33.0  # after which a season has mostly changed its shape
MONTHLY_SHAPE = 0.8  # the lengthscale within a season of 12 steps; more steps can show more detail
FEWEST_STEPS, MONTHS, MOST_STEPS = 9, 12, 52  # the steps in a season are clipped to this range


class Term(NamedTuple):
    kernel: Kernel
    prior: tuple[float, float]  # of its weight: the median, and the deviation of the logarithm


def time_terms(clock: Clock) -> dict[str, Term]:
    """The terms by name. Outside a series they are plainer, since the other terms read the dates too."""
    terms = _fluctuations(clock) if clock.is_series else {}
    line_and_bends = [Linear(), Matern(1.5, _around(BEND_LENGTH * clock.span))]
    trend = Sum(line_and_bends, [fixed(1.0), _around(1.0, BEND_SPREAD)]) if clock.is_series else Linear()
    terms["level"], terms["trend"] = Term(RandomWalk(), LEVEL), Term(trend, TREND)
    for name, period in clock.seasons.items():
        terms[name] = Term(_season(clock, period, is_known=name in CALENDAR), SEASON)
    return {
        name: term._replace(kernel=term.kernel.on(clock.column).named(name)) for name, term in terms.items()
    }


def _fluctuations(clock: Clock) -> dict[str, Term]:
    """The short-lived terms. If the dates are the only column, these take the usual terms' names."""
    smooth = Term(Matern(1.5, _around(SMOOTH_LENGTH * clock.cycle)), SMOOTH)
    rough = Term(Matern(0.5, _around(ROUGH_LENGTH * clock.cycle)), ROUGH)
    if clock.is_alone:
        return {"smooth": smooth, "rough": rough, "linear": Term(Linear(), IDLE)}
    return {"smooth in time": smooth, "rough in time": rough}


def _season(clock: Clock, period: float, is_known: bool) -> Kernel:
    """A periodic kernel. In a series, the shape of its cycle may slowly change."""
    steps = min(max(period / clock.step, FEWEST_STEPS), MOST_STEPS)
    wave = Periodic(fixed(period) if is_known else period, _around(MONTHLY_SHAPE * math.sqrt(MONTHS / steps)))
    return wave * Matern(0.5, _around(DRIFT_CYCLES * period, DRIFT_SPREAD)) if clock.is_series else wave


def _around(median: float, spread: float = LENGTH_SPREAD) -> Parameter:
    """A parameter whose log-normal prior, under `SeriesPriors`, has this median and spread."""
    parameter = Parameter(median)
    parameter.start_at(median, unit=spread)
    return parameter
