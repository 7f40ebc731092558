"""One fit's limits, its progress bar and its record."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from bayeskern import progress
from bayeskern.training.checkpoint import Checkpoint
from bayeskern.workers import team

INTERRUPT = "an interrupt"


class FitReport(Bunch):
    """How a fit went, by attribute or by key."""

    def __repr__(self) -> str:
        state = "Converged" if self.converged else f"Not converged (stopped by {self.stopped_by})"
        notes = [f"{self.inference} inference" if "inference" in self else self.strategy]
        for key in (
            "objective",
            "duality_gap",
            "residual",
            "iterations",
            "jitter",
            "noise_floor",
            "rollbacks",
        ):
            if self.get(key):
                notes.append(
                    f"{key.replace('_', ' ')} {self[key]:.{6 if key in ('objective', 'iterations') else 3}g}"
                )
        return f"{state} after {self.steps} steps and {self.seconds:.1f} s; {', '.join(notes)}."


class Run:
    def __init__(
        self, max_steps: int, max_time: float | None, verbose: bool | str, journal: Checkpoint | None = None
    ) -> None:
        self.journal = journal or Checkpoint()
        self._main = self._latest = self  # see `aside`
        self.max_steps, self.max_time = max_steps, max_time or math.inf
        self.steps = self.rollbacks = 0
        self.losses: list[float] = []
        self.stopped_by: str | None = None
        self.is_guarded = False  # then a fit takes small steps from one start, so that it can stop early
        self.held_out_loss: Callable[[], float] | None = None  # for each row; if set, it decides when to stop
        self._start = team().now() + self.journal.skipped
        self._bar = progress.bar(team().rank == 0 and verbose, desc="fit", unit=" steps")

    @property
    def seconds(self) -> float:
        return team().now() + self.journal.skipped - self._start

    @property
    def spent(self) -> float:
        """The fraction used of the tighter limit."""
        return max(self.steps / self.max_steps if self.max_steps else 1.0, self.seconds / self.max_time)

    @property
    def is_interrupted(self) -> bool:
        return self.stopped_by == INTERRUPT

    def aside(self, max_steps: int, max_time: float) -> "Run":
        """A run with its own limits and record, for a part of this one's work."""
        other = Run(max_steps, max_time, verbose=False)
        other.journal, other._main = self.journal, self
        self._latest = other
        return other

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C stops the run. It is raised if it is the second, or if there is nothing to keep yet."""
        try:
            yield
        except KeyboardInterrupt:
            self.journal.suspend()
            main = self._main
            if main.is_interrupted or max(main.steps, main._latest.steps) < 2 or team().size > 1:
                raise
            self.stopped_by = main.stopped_by = INTERRUPT

    def complete(self, work: Callable[[], None]) -> None:
        """Do what a usable model needs. After a first Ctrl-C it starts again."""
        with self.interruptible():
            return work()
        work()

    def goes_on(self) -> bool:
        if self.stopped_by is None and self.spent >= 1:
            self.stopped_by = "max_steps" if self.steps >= self.max_steps else "max_time"
        return self.stopped_by is None

    def record(self, losses: list[float]) -> None:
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
            **details,
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
