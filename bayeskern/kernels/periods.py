"""Starting periods from the targets. The likelihood has many optima, so the start matters."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import thinned
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.stationary import Periodic
from bayeskern.linalg.geometry import spread
from bayeskern.linalg.periodogram import Cycle, cycles, likeliest_period
from bayeskern.parameters import Parameter

ROUGH = 1.8  # the factor by which a given period may be off; at 2, a harmonic would take its place
WITHIN_REACH = 0.25  # cycles of drift across the data, which the optimiser corrects by itself
IMPLAUSIBLE = 4.5  # nats below a prior's peak, as at three deviations
MOST_SERIES, SCANNED_ROWS = 3, 1024
OUTLYING = 3.0  # times the range of the middle four fifths of the targets
MULTIPLES = 1, 2, 3, 4  # of a faint cycle, which are tried as periods
FEW_CYCLES = np.linspace(0.8, 4, 17)  # in the whole series; so few make no clear peak, and are tried too
PRIOR_GRID, LONGEST_SPANS = 512, 4  # a prior's peak is sought among so many periods, up to so many spans


def start_periods(
    kernel: Kernel, y: Any, initialise: Callable[[Any], Any], moves_given: bool = False
) -> None:
    """Before `initialise(kernel)`: start each left-out period at a cycle of `y`, and each rough one too.

    `y` holds numbers, or class indices if it is of integers. No two kernels take the same cycle.
    """
    periodic = [part for part in kernel.modules() if isinstance(part, Periodic)]
    periods = [part.parameter("period") for part in periodic]
    if not any(not p.is_set or (moves_given and not p.is_fixed) for p in periods):
        return
    series, free = series_of(torch.as_tensor(y)), dict[bytes, list[Cycle]]()
    pairs = zip(periods, _inputs(kernel, initialise), strict=True)
    for period, x in sorted(pairs, key=lambda pair: not pair[0].is_set):  # given periods choose first
        if x is None or len(x) != len(series) or (period.is_set and period.start.numel() != x.shape[1]):
            continue
        starts = (period.value.detach() if period.is_set else 2 * spread(x)).flatten().tolist()
        for column, t in enumerate(x.numpy(force=True).T):
            if t.tobytes() not in free:
                free[t.tobytes()] = cycles_of(t, series)
            found = free[t.tobytes()]
            if period.is_set:
                starts[column] = _nearest(starts[column], float(np.ptp(t)), found)
            else:
                starts[column] = _clearest(period, t, series, found, x.shape[1] == 1) or starts[column]
        if not period.is_set:
            period.start_at(x.new_tensor(starts))
        elif moves_given and not period.is_fixed:
            start = period.start.new_tensor(starts).view_as(period.start)
            period._move_to(start if period._within_prior(start) else period.value.detach())


def series_of(y: Tensor) -> np.ndarray:
    """A few columns of numbers, with any outliers pulled in; or the indicators of a few classes."""
    if not y.is_floating_point():
        y = torch.nn.functional.one_hot(y.flatten().long())[:, 1:]
    series = y.reshape(len(y), -1)[:, :MOST_SERIES].double().numpy(force=True)
    low, high = np.quantile(series, [0.1, 0.9], axis=0)
    reach = np.where(high > low, OUTLYING * (high - low), np.inf)
    return series.clip(low - reach, high + reach)


def cycles_of(t: np.ndarray, series: np.ndarray) -> list[Cycle]:
    """The cycles of all the `series`, the clearest first, and each once."""
    found = list[Cycle]()
    for cycle in sorted((cycle for y in series.T for cycle in cycles(t, y)), key=lambda cycle: cycle.chance):
        if all(np.ptp(t) * abs(1 / cycle.period - 1 / other.period) > 1 for other in found):
            found.append(cycle)
    return found


def _nearest(given: float, span: float, free: list[Cycle]) -> float:
    """The start for a given period. A clear cycle near it is taken from `free`."""
    near = [cycle for cycle in free if cycle.is_significant and 1 / ROUGH < cycle.period / given < ROUGH]
    if not near:
        return given
    free.remove(cycle := min(near, key=lambda cycle: abs(np.log(cycle.period / given))))
    return given if span * abs(1 / cycle.period - 1 / given) < WITHIN_REACH else cycle.period


def _clearest(
    period: Parameter, t: np.ndarray, series: np.ndarray, free: list[Cycle], is_alone: bool
) -> float | None:
    """The start for a left-out period: the clearest cycle in `free`, which is taken from it.

    Without a clear one, a lone column gets its likeliest period. One of several gets `None`.
    """
    for cycle in free:
        if cycle.is_significant and _plausible(period, t, [cycle.period]):
            free.remove(cycle)
            return cycle.period
    if not (is_alone and np.ptp(t)):
        return None
    multiples = [times * cycle.period for cycle in free for times in MULTIPLES]
    candidates = _plausible(period, t, [*multiples, *(np.ptp(t) / FEW_CYCLES)])
    return likeliest_period(thinned(t, SCANNED_ROWS), thinned(series[:, 0], SCANNED_ROWS), candidates)


def _plausible(period: Parameter, t: np.ndarray, candidates: list[float]) -> list[float]:
    """The candidates that the prior allows. Its density is that of the logarithm, free of units."""
    if (prior := period.prior) is None:
        return candidates
    values = np.r_[candidates, np.ptp(t) * np.geomspace(1 / len(t), LONGEST_SPANS, PRIOR_GRID)]
    is_inside = (values > prior.low) & (values < prior.high)
    inside, densities = torch.from_numpy(values[is_inside]), np.full(len(values), -np.inf)
    if len(inside):
        densities[is_inside] = (prior.over(inside).base_dist.log_prob(inside) + inside.log()).numpy()  # type: ignore[attr-defined]
    least = densities.max() - IMPLAUSIBLE
    return [value for value, density in zip(candidates, densities, strict=False) if density > least]


def _inputs(kernel: Kernel, initialise: Callable[[Any], Any]) -> list[Tensor | None]:
    """The rows that reach each periodic kernel, through any `.on` or warp, in a trial on a copy."""
    twin, seen = copy.deepcopy(kernel), dict[Periodic, Tensor]()
    periodic = [part for part in twin.modules() if isinstance(part, Periodic)]

    def record(part: Periodic, x: Tensor) -> None:
        type(part).initialize(part, seen.setdefault(part, x.detach()))

    for part in periodic:
        vars(part)["initialize"] = partial(record, part)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # the real start will give them
        initialise(twin)
    return [seen.get(part) for part in periodic]
