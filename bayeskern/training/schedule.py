"""When a stochastic fit slows down, and when it has converged."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from bayeskern.training.run import Run


@dataclass(frozen=True)
class Recipe:
    """What a model asks of the stochastic optimiser."""

    rate: float
    window: int  # the fewest steps over which the loss is averaged
    tolerance: float  # nats for each row
    least_gain: float = 0.2  # the tolerance in nats, however few the rows
    warm_up: int = 0  # steps over which the divergence's weight rises to 1
    stalls: int = 4  # windows without a gain, after which the fit ends
    betas: tuple[float, float] = (0.9, 0.99)  # Adam's


class Schedule:
    """Compares the mean loss of successive windows, each a quarter of all steps so far.

    A window that gains less than the tolerance cuts the rate; a few such windows end the fit. A fit that
    nears one of its limits slows down as well, so that it does not end on a noisy step.
    """

    CUT, GROWTH = 0.3, 0.25
    LANDING = 0.5  # the part of a limit over which the rate falls

    def __init__(self, recipe: Recipe, run: Run, rows: int) -> None:
        self._recipe, self._run = recipe, run
        self._tolerance = max(recipe.tolerance * rows, recipe.least_gain)
        self._stalls = 0
        self._window_start = len(run.losses)
        self._previous: float | None = None

    @property
    def pace(self) -> float:
        """The fraction of the starting rate to use now."""
        return min(self._cut, self._landing) * self.CUT**self._run.rollbacks

    @property
    def divergence_weight(self) -> float:
        run, warm_up = self._run, self._recipe.warm_up
        return min(1.0, max(run.steps / warm_up, run.spent / (1 - self.LANDING))) if warm_up else 1.0

    def has_converged(self) -> bool:
        window = self._run.losses[self._window_start :]
        if len(window) < max(self._recipe.window, self.GROWTH * self._window_start):
            return False
        mean = fmean(window)
        slowed_by_limit = self._landing < self._cut
        if self._previous is not None and self._previous - mean < self._tolerance and not slowed_by_limit:
            self._stalls += 1
        self._window_start = len(self._run.losses)
        self._previous = mean if self.divergence_weight == 1 else None
        return self._stalls == self._recipe.stalls

    def progress(self) -> dict[str, Any]:
        """The attributes that change during a fit."""
        return {name: value for name, value in vars(self).items() if name not in ("_recipe", "_run")}

    @property
    def _cut(self) -> float:
        return self.CUT**self._stalls

    @property
    def _landing(self) -> float:
        return max(0.01, (1 - self._run.spent) / self.LANDING)


class HeldOutSchedule(Schedule):
    """Stalls when the held-out loss has set no record for half as many steps as the last record took.

    That loss jumps about while a network learns, so successive windows would stall far too soon.
    """

    LEAST_PATIENCE = 50

    def __init__(self, recipe: Recipe, run: Run, rows: int) -> None:
        super().__init__(recipe, run, rows)
        self._record, self._record_step, self._waiting_since = math.inf, 0, 0

    def has_converged(self) -> bool:
        assert self._run.held_out_loss is not None
        loss, steps = self._run.held_out_loss(), self._run.steps
        patience = max(self.LEAST_PATIENCE, self._recipe.window, self._record_step / 2)
        if loss < self._record - self._recipe.tolerance:
            self._record, self._record_step, self._waiting_since = loss, steps, steps
        elif steps - self._waiting_since >= patience and self._cut <= self._landing:
            self._stalls, self._waiting_since = self._stalls + 1, steps
        return self._stalls == self._recipe.stalls
