"""The engine's settings, and the rounds in which it trains."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import bayeskern as bk
from bayeskern.engines import Model, Run, Targets, Task
from bayeskern_engines.vecchia.model import VecchiaGP
from bayeskern_engines.vecchia.multiscale import with_more_scales

MOST_NEIGHBOURS = 1024  # each row then factorises a matrix of 8 MB
USUAL_POINTS = 256
PREDICTION_FACTOR = 4  # a new row has so many times as many neighbours as a training row
EARLY_ROUNDS, EARLY_SHARE = (40, 60), 0.25  # their steps, and the most that each may take of either limit
ROWS_AT_EACH_SCALE = 4096
TRAINING_TIME = 0.7  # of what is left of `max_time`; the closing passes get the rest
SCAN_TIME = 0.2  # of the training's
SECONDS_FOR_EACH_DRAW = 1.5  # of the closing time; each draw builds its own trees and features
# Beyond these, "auto" keeps to inducing points: neighbours would cost too much time or memory.
CONTENDING_OUTPUTS, CONTENDING_AXES, CONTENDING_CELLS = 4, 128, 2**26


class Vecchia(bk.Engine):
    """Conditions each row on its nearest neighbours, and so keeps the detail of a table of any size.

    It takes any kernel and any likelihood. A global part, on inducing points, carries what neighbours miss.

    Parameters
    ----------
    n_neighbors : int, default=24
        The earlier rows on which each is conditioned in training. With all of them, it is the exact GP.
    n_prediction_neighbors : int, optional
        The rows on which a new one is conditioned; by default, four times as many.
    n_inducing : int, optional
        The most points in the global part; by default 128, or 256 above 1,000 rows.
    guide, optimizer, loss : optional
        Pyro objects, as for `Sparse`.

    Examples
    --------
    >>> model = bk.GPRegressor(inference="vecchia", max_steps=5).fit([[0], [1], [2]], [0.0, 0.8, 0.9])
    """

    streams = True

    def __init__(
        self,
        n_neighbors: int = 24,
        *,
        n_prediction_neighbors: int | None = None,
        n_inducing: int | None = None,
        guide: Any = None,
        optimizer: Any = None,
        loss: Any = None,
    ) -> None:
        self.n_neighbors, self.n_prediction_neighbors = n_neighbors, n_prediction_neighbors
        self.n_inducing = n_inducing
        self.guide, self.optimizer, self.loss = guide, optimizer, loss

    @classmethod
    @torch.no_grad()
    def contends(cls, task: Task) -> bool:
        if task.layers is not None or task.outputs > CONTENDING_OUTPUTS:
            return False
        patterns = [] if task.learns_on_blocks else task.kernel.search_coordinates(task.x[:1]) or []
        axes = max(each.shape[1] for each in [task.x, *patterns])
        return axes <= CONTENDING_AXES and task.rows * task.x.shape[1] <= CONTENDING_CELLS

    def check(self, task: Task) -> None:
        super().check(task)
        training, prediction = self._counts(task)
        for count in (training, prediction):
            bk.checks.limit(self, count, MOST_NEIGHBOURS, "neighbours", "Use fewer, or inference='exact'.")
        _require_batches(task.kernel, task.x[:2])
        task.require_room(task.outputs * training**2)

    def build(self, task: Task) -> Model:
        if task.is_kernel_left_out and task.rows > task.exact_rows:
            task = replace(task, kernel=with_more_scales(task.kernel))
        if not task.asks_for_points:
            task = replace(task, n_inducing=min(task.n_inducing, USUAL_POINTS))
        return VecchiaGP(task, *self._counts(task))

    def train(self, model: Any, x: Tensor, y: Targets, run: Run) -> None:
        limit = run.max_time
        run.max_time = run.seconds + TRAINING_TIME * (limit - run.seconds)
        model.hold(x, y)
        if run.max_steps and not (run.is_guarded or model.is_warm):
            bk.engines.try_shorter_lengthscales(model, x, y, run.aside(0, SCAN_TIME * run.max_time))
        super().train(model, x, y, run)
        run.max_time = limit
        model.forget_neighbours()
        model.closing_seconds = bk.engines.agreed(max(limit - run.seconds, 0.0))
        model.most_draws = int(min(model.most_draws, 1 + model.closing_seconds / SECONDS_FOR_EACH_DRAW))

    def optimise(self, model: Any, x: Tensor, y: Targets, run: Run) -> None:
        """Neighbours are chosen again after each early round, by the kernel as it has been learned.

        Only a table's first rows have distant neighbours, and tell of the kernel's long range. So the early
        rounds see as many rows of each scale, before the last sees them all alike.
        """
        is_plain = len(x) == len(model.table) and not (run.is_guarded or self.guide or self.optimizer)
        for steps in EARLY_ROUNDS if is_plain else ():
            seconds = EARLY_SHARE * (run.max_time - run.seconds)
            if not (steps := min(steps, int(EARLY_SHARE * run.max_steps))) or not run.goes_on():
                break
            super().optimise(model, *_at_each_scale(model), early := run.aside(steps, seconds))
            run.steps += early.steps
            run.record(early.losses)
            model.forget_neighbours()
        super().optimise(model, x, y, run)

    def _counts(self, task: Task) -> tuple[int, int]:
        """The numbers of neighbours in training and in prediction."""
        training, given = bk.checks.count("n_neighbors", self.n_neighbors), self.n_prediction_neighbors
        usual = min(PREDICTION_FACTOR * training, MOST_NEIGHBOURS)
        prediction = usual if given is None else bk.checks.count("n_prediction_neighbors", given)
        return min(training, task.rows), min(prediction, task.rows)


def _require_batches(kernel: Any, x: Tensor) -> None:
    batch = x.expand(5, -1, -1)
    cure = "Test it with bayeskern.testing.check_kernel, or use inference='sparse'."
    try:
        shape = kernel.forward(batch, batch).shape
    except (RuntimeError, ValueError, IndexError) as error:
        raise ValueError(f"inference='vecchia' needs a kernel whose forward takes batches. {cure}") from error
    if shape != (len(batch), len(x), len(x)):
        raise ValueError(f"The kernel's forward gives the wrong shape for a batch of tables. {cure}")


def _at_each_scale(model: Any) -> tuple[Tensor, Targets]:
    """A sample of the table with about equally many rows from each doubling of the rank."""
    chances = ROWS_AT_EACH_SCALE / np.arange(1, len(model.table) + 1)
    ranks = torch.from_numpy(np.flatnonzero(np.random.default_rng(model.seed).random(len(chances)) < chances))
    return model.table.x[ranks], model.table.y[ranks]
