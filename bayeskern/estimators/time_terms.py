"""The default model's terms on a column of dates, with the log-normal prior of each weight and length.

A series is short beside the number of its parameters, so these priors matter (Corani et al. 2021). They were
chosen on a fifth of the series of the M3 competition.
"""

import math
from typing import NamedTuple

from bayeskern.estimators.clock import Clock
from bayeskern.kernels import Kernel, Linear, Matern, Periodic, RandomWalk
from bayeskern.kernels.sum import Sum
from bayeskern.parameters import Parameter, fixed

LENGTH_SPREAD, BEND_SPREAD, DRIFT_SPREAD = 0.7, 2.0, 1.0  # deviations of logarithms
BEND_LENGTH = 0.8  # of the span of the dates
SMOOTH_LENGTH, ROUGH_LENGTH = 1.5, 0.33  # of the shortest season
DRIFT_CYCLES = 33.0  # after which a season has mostly changed its shape
MONTHLY_SHAPE = 0.8  # the lengthscale within a season of 12 steps; more steps can show more detail
FEWEST_STEPS, MONTHS, MOST_STEPS = 9, 12, 52  # in a season, as far as that lengthscale goes


class Term(NamedTuple):
    """The prior of its variance over the target's has this `median`, and its logarithm this `spread`."""

    kernel: Kernel
    median: float
    spread: float


def time_terms(clock: Clock) -> dict[str, Term]:
    """By name. Alone, the dates are the whole table, so they take the names of its terms."""
    suffix = "" if clock.is_alone else " in time"
    terms = {
        f"smooth{suffix}": Term(Matern(1.5, _around(SMOOTH_LENGTH * clock.cycle)), 0.1, 1.5),
        f"rough{suffix}": Term(Matern(0.5, _around(ROUGH_LENGTH * clock.cycle)), 0.011, 2.0),
    }
    if clock.is_alone:  # programs may ask for it, but it leaves the slope to the trend
        terms["linear"] = Term(Linear(), 1e-8, 1.0)
    line_and_bends = [Linear(), Matern(1.5, _around(BEND_LENGTH * clock.span))]
    terms["level"] = Term(RandomWalk(), 0.135, 1.7)
    terms["trend"] = Term(Sum(line_and_bends, [fixed(1.0), _around(1.0, BEND_SPREAD)]), 0.45, 1.6)
    for name, period in clock.seasons.items():
        terms[name] = Term(_season(period, clock.step, is_known=not name.startswith("season of")), 0.037, 2.2)
    return {
        name: term._replace(kernel=term.kernel.on(clock.column).named(name)) for name, term in terms.items()
    }


def _season(period: float, step: float, is_known: bool) -> Kernel:
    """A wave of any shape, which slowly changes."""
    steps = min(max(period / step, FEWEST_STEPS), MOST_STEPS)
    shape = _around(MONTHLY_SHAPE * math.sqrt(MONTHS / steps))
    drift = Matern(0.5, _around(DRIFT_CYCLES * period, DRIFT_SPREAD))
    return Periodic(fixed(period) if is_known else period, shape) * drift


def _around(median: float, spread: float = LENGTH_SPREAD) -> Parameter:
    """`SeriesPriors` gives each value a deviation of one typical change."""
    parameter = Parameter(median)
    parameter.start_at(median, unit=spread)
    return parameter
