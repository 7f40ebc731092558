"""When a stochastic fit slows down, and when it has converged."""

from dataclasses import dataclass
from statistics import fmean

from bayeskern.inference.run import Run


@dataclass(frozen=True)
class Recipe:
    """What a model asks of the stochastic optimiser."""

    rate: float
    window: int  # the fewest steps over which the loss is averaged
    tolerance: float  # nats for each row
    least_gain: float = 0.2  # the tolerance in nats, however few the rows
    warm_up: int = 0  # steps over which the divergence's weight rises to 1


class Schedule:
    """Compares the mean loss of successive windows, each a quarter of all steps so far.

    A window that gains less than the tolerance cuts the rate; the fourth such window ends the fit. A fit that
    nears one of its limits slows down as well, so that it does not end on a noisy step.
    """

    CUT, STALLS, GROWTH = 0.3, 4, 0.25
    LANDING = 0.5  # the part of a limit over which the rate falls

    def __init__(self, recipe: Recipe, run: Run, rows: int) -> None:
        self._recipe, self._run = recipe, run
        self._tolerance = max(recipe.tolerance * rows, recipe.least_gain)
        self._rows, self._stalls = rows, 0
        self._watched = list(run.losses)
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

    def has_converged(self, losses: list[float]) -> bool:
        """After a block of steps with these losses."""
        held_out = self._run.held_out_loss
        self._watched += losses if held_out is None else [self._rows * held_out()] * len(losses)
        window = self._watched[self._window_start :]
        if len(window) < max(self._recipe.window, self.GROWTH * self._window_start):
            return False
        mean = fmean(window)
        slowed_by_limit = self._landing < self._cut
        if self._previous is not None and self._previous - mean < self._tolerance and not slowed_by_limit:
            self._stalls += 1
        self._window_start = len(self._watched)
        self._previous = mean if self.divergence_weight == 1 else None
        return self._stalls == self.STALLS

    @property
    def _cut(self) -> float:
        return self.CUT**self._stalls

    @property
    def _landing(self) -> float:
        return max(0.01, (1 - self._run.spent) / self.LANDING)
