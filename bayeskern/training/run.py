"""One fit's limits, its progress bar and its record."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bayeskern import progress
from bayeskern.training.checkpoint import Checkpoint
from bayeskern.training.report import FitReport
from bayeskern.workers import team

INTERRUPT, NO_REASON = "an interrupt", "an engine that gave no reason"
OVERTIME, GRACE = 0.15, 1.0  # work after training may exceed `max_time` by this share, plus these seconds
SLOWEST_PASS = 0.25  # no time is set aside for a closing pass that takes over this share of `max_time`
LEAST_TRAINING = 0.25  # the share of `max_time` that steps get, however slow the work after them


class Run:
    """One fit's limits and record, which an engine's `train` reads and fills in.

    Parameters
    ----------
    max_steps, max_time, verbose, batch_size : object
        The estimator's arguments.
    checkpoint : Checkpoint, optional
        Where the optimisers keep their progress.

    Attributes
    ----------
    steps, losses, rollbacks, details : object
        What `fit_report_` will show. `details` is a dict of further entries.
    stopped_by : str or None
        `"convergence"`, or any other reason to stop. The user is warned of one that was not asked for.
    restarts : int
        The estimator's `n_restarts`, which `Engine.train` carries out.
    is_guarded : bool
        Whether held-out rows stop a network early. Then a fit must take small steps from one start.

    Examples
    --------
    >>> bk.engines.Run(max_steps=0).goes_on()
    False
    """

    def __init__(
        self,
        max_steps: int,
        max_time: float | None = None,
        verbose: bool | str = False,
        batch_size: int | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.checkpoint, self.batch_size = checkpoint or Checkpoint(), batch_size
        self.details: dict[str, Any] = {}
        self.schedule: Any = None  # in place of the model's own
        self.restarts = 0  # from random values
        self._main = self._latest = self  # the run that this is a part of, and its own latest part
        self.max_steps, self.max_time = max_steps, max_time or math.inf
        self.steps = self.rollbacks = 0
        self.losses: list[float] = []
        self.stopped_by: str | None = None
        self.is_guarded = False
        self.held_out_loss: Callable[[], float] | None = None  # a mean; if set, it decides when to stop
        self.closing_steps = 0.0  # the work that follows training takes about as long as so many steps
        self.pass_seconds = 0.0  # the time of the shortest closing pass, if the model has one
        self._last_check: tuple[int, float] | None = None  # the evaluations and the seconds until then
        self._step_times: list[float] = []  # of the two quickest steps, in seconds
        self._start = team().now() + self.checkpoint.skipped
        self._bar = progress.bar(team().rank == 0 and verbose, desc="fit", unit=" steps")

    @property
    def seconds(self) -> float:
        return team().now() + self.checkpoint.skipped - self._start

    @property
    def spent(self) -> float:
        """The fraction used of the tighter limit."""
        # Steps end early if there would be no time for one more of them, and for all that must follow.
        # Until two steps are timed, plan for little: the first is slowed down by imports.
        to_come = 1 + min(self.closing_steps, math.inf if len(self._step_times) > 1 else 1)
        has_pass = self.pass_seconds < SLOWEST_PASS * self.max_time
        latest = self._end - to_come * self.step_seconds - has_pass * self.pass_seconds
        limit = min(max(latest, LEAST_TRAINING * self.max_time), self.max_time)
        return max(self.steps / self.max_steps if self.max_steps else 1.0, self.seconds / limit)

    @property
    def step_seconds(self) -> float:
        """The time of the quickest step so far, or zero."""
        return min(self._step_times, default=0.0)

    @property
    def seconds_to_spare(self) -> float:
        """How long optional work may still take, if the closing work is to end in time."""
        return self._end - self.closing_steps * self.step_seconds - self.seconds

    @property
    def _end(self) -> float:
        return (1 + OVERTIME) * self.max_time + GRACE

    @property
    def is_interrupted(self) -> bool:
        return self.stopped_by == INTERRUPT

    def aside(self, max_steps: int, max_time: float) -> "Run":
        """A run with its own limits and record, for a part of this one's work."""
        other = Run(max_steps, max_time, batch_size=self.batch_size)
        other.checkpoint, other.schedule, other._main = self.checkpoint, self.schedule, self
        other.restarts, self._latest = self.restarts, other
        return other

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C stops the run. It is raised if it is the second, or if there is nothing to keep yet."""
        try:
            yield
        except KeyboardInterrupt:
            self.checkpoint.suspend()
            main = self._main
            if main.is_interrupted or max(main.steps, main._latest.steps) < 2 or team().size > 1:
                raise
            self._interrupt()

    def _interrupt(self) -> None:
        self.stopped_by = INTERRUPT
        if self._main is not self:
            self._main._interrupt()

    def complete(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Do work without which the model is unusable. If a first Ctrl-C stops it, it is done again."""
        with self.interruptible():
            return work(*arguments)
        return work(*arguments)

    def goes_on(self) -> bool:
        """Whether another step may be taken. At a limit, it sets `stopped_by`."""
        self._time_steps()
        if self.stopped_by is None and self.spent >= 1:
            self.stopped_by = "max_steps" if self.steps >= self.max_steps else "max_time"
        return self.stopped_by is None

    def _time_steps(self) -> None:
        evaluations, seconds = max(self.steps, len(self.losses)), self.seconds  # a line search makes several
        earlier, begun = self._last_check or (evaluations, seconds)
        self._last_check = evaluations, seconds
        if evaluations > earlier:
            self._step_times = sorted([*self._step_times, (seconds - begun) / (evaluations - earlier)])[:2]

    def record(self, losses: list[float]) -> None:
        """Add `losses` to the report and to the progress bar."""
        self.losses += losses
        if self._bar is not None and losses:
            self._bar.set_postfix(loss=f"{losses[-1]:.5g}", refresh=False)
            self._bar.update(self.steps - self._bar.n)

    def report(self, **details: Any) -> FitReport:
        return FitReport(
            converged=self.stopped_by == "convergence",
            stopped_by=self.stopped_by,
            steps=self.steps,
            seconds=self.seconds,
            losses=np.array(self.losses),
            rollbacks=self.rollbacks,
            **self.details | details,
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
