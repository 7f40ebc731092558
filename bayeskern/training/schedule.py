"""When a stochastic fit slows down, and when it has converged."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from bayeskern.training.run import Run


@dataclass(frozen=True)
class Schedule:
    """What a model asks of SVI. Each plateau of the loss cuts the learning rate, and the last ends the fit.

    Parameters
    ----------
    rate, betas : float, and pair of floats
        Adam's learning rate at the start, and its decay rates.
    window : int
        The fewest steps over which the loss is averaged.
    tolerance, least_gain : float
        A window is a plateau if it gains less than `tolerance` nats for each row, or `least_gain` in all.
    plateaus : int
        How many of them end the fit.
    warm_up : int
        Steps over which the weight of the KL divergence rises to 1.
    natural_rates : pair of floats
        The step of a natural gradient on a minibatch, and on the whole table.

    Examples
    --------
    >>> bk.engines.Schedule(rate=0.03, window=250).plateaus
    4
    """

    rate: float = 0.08
    window: int = 25
    tolerance: float = 2e-3
    least_gain: float = 0.2
    plateaus: int = 4
    warm_up: int = 0
    betas: tuple[float, float] = (0.9, 0.99)
    natural_rates: tuple[float, float] = (0.25, 0.5)


class Monitor:
    """Compares the mean loss of successive windows, each a quarter of all steps so far.

    A fit that nears one of its limits slows down as well, so that it does not end on a noisy step.
    """

    CUT = 0.3  # the factor on the learning rate at each plateau, and at each rollback
    GROWTH = 0.25  # a window's least length, as a share of all earlier steps
    LANDING, LEAST_FACTOR = 0.5, 0.01  # over this last share of a limit, the rate falls to this factor

    def __init__(self, schedule: Schedule, run: Run, rows: int) -> None:
        self._schedule, self._run = schedule, run
        self._tolerance = max(schedule.tolerance * rows, schedule.least_gain)
        self._plateaus = 0
        self._window_start = len(run.losses)
        self._previous: float | None = None

    @property
    def rate_factor(self) -> float:
        """The fraction of the starting learning rate to use now."""
        return min(self._cut, self._landing) * self.CUT**self._run.rollbacks

    @property
    def kl_weight(self) -> float:
        run, warm_up = self._run, self._schedule.warm_up
        return min(1.0, max(run.steps / warm_up, run.spent / (1 - self.LANDING))) if warm_up else 1.0

    def has_converged(self) -> bool:
        window = self._run.losses[self._window_start :]
        if len(window) < max(self._schedule.window, self.GROWTH * self._window_start):
            return False
        mean = fmean(window)
        slowed_by_limit = self._landing < self._cut
        if self._previous is not None and self._previous - mean < self._tolerance and not slowed_by_limit:
            self._plateaus += 1
        self._window_start = len(self._run.losses)
        self._previous = mean if self.kl_weight == 1 else None
        return self._plateaus == self._schedule.plateaus

    def progress(self) -> dict[str, Any]:
        """The attributes that change during a fit."""
        return {name: value for name, value in vars(self).items() if name not in ("_schedule", "_run")}

    @property
    def _cut(self) -> float:
        return self.CUT**self._plateaus

    @property
    def _landing(self) -> float:
        return max(self.LEAST_FACTOR, (1 - self._run.spent) / self.LANDING)


class HeldOutMonitor(Monitor):
    """Finds a plateau once the best held-out loss has stood for half as many steps as it took to reach.

    That loss jumps about while a network learns, so successive windows would find a plateau far too soon.
    """

    LEAST_PATIENCE = 50

    def __init__(self, schedule: Schedule, run: Run, rows: int) -> None:
        super().__init__(schedule, run, rows)
        self._record, self._record_step, self._waiting_since = math.inf, 0, 0

    def has_converged(self) -> bool:
        assert self._run.held_out_loss is not None
        loss, steps = self._run.held_out_loss(), self._run.steps
        patience = max(self.LEAST_PATIENCE, self._schedule.window, self._record_step / 2)
        if loss < self._record - self._schedule.tolerance:
            self._record, self._record_step, self._waiting_since = loss, steps, steps
        elif steps - self._waiting_since >= patience and self._cut <= self._landing:
            self._plateaus, self._waiting_since = self._plateaus + 1, steps
        return self._plateaus == self._schedule.plateaus
