"""The engine's settings, and the rounds in which it trains."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import bayeskern as bk
from bayeskern.engines import Model, Run, StandIns, Targets, Task
from bayeskern_engines.vecchia.model import VecchiaGP
from bayeskern_engines.vecchia.multiscale import with_more_scales

MOST_NEIGHBOURS = 1024  # each row then factorises a matrix of 8 MB
USUAL_POINTS = 256
EARLY_ROUNDS, EARLY_SHARE = (40, 60), 0.25  # their steps, and the most that each may take of either limit
ROWS_AT_EACH_SCALE = 4096
TRAINING_TIME = 0.7  # of what is left of `max_time`; the closing passes get the rest
FEWEST_CLOSING_ROWS = 1024
CLOSING_COSTS = {True: 3.0, False: 8.0}  # of a row, in steps on it, by whether its stand-in is exact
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
        patterns = task.kernel.search_coordinates(task.x[:1]) or []
        axes = max(each.shape[1] for each in [task.x, *patterns])
        return axes <= CONTENDING_AXES and task.rows * task.x.shape[1] <= CONTENDING_CELLS

    def check(self, task: Task) -> None:
        super().check(task)
        for count in self._counts(task):
            bk.checks.limit(self, count, MOST_NEIGHBOURS, "neighbours", "Use fewer, or inference='exact'.")
        task.require_room(task.outputs * self._counts(task)[0] ** 2)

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
            bk.engines.try_shorter_lengthscales(model, x, y, run)
        super().train(model, x, y, run)
        run.max_time = limit
        model.forget_neighbours()
        model.closing_rows = bk.engines.agreed(_closing_rows(model, run))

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
        """Of the neighbours in training and in prediction."""
        training, given = bk.checks.count("n_neighbors", self.n_neighbors), self.n_prediction_neighbors
        usual = min(4 * training, MOST_NEIGHBOURS)
        prediction = usual if given is None else bk.checks.count("n_prediction_neighbors", given)
        return min(training, task.rows), min(prediction, task.rows)


def _at_each_scale(model: Any) -> tuple[Tensor, Targets]:
    """A sample of the table with about equally many rows from each doubling of the rank."""
    chances = ROWS_AT_EACH_SCALE / np.arange(1, len(model.table) + 1)
    ranks = torch.from_numpy(np.flatnonzero(np.random.default_rng(model.seed).random(len(chances)) < chances))
    return model.table.x[ranks], model.table.y[ranks]


def _closing_rows(model: Any, run: Run) -> int:
    """How many of the table's first rows the closing passes have time for."""
    if math.isinf(run.max_time) or not run.step_seconds:
        return len(model.table)
    cost = CLOSING_COSTS[StandIns.of(model.likelihood, model.table.y[:1]).are_exact]
    draws = 2 if model.hierarchy else model.most_draws if model.weight_posterior else 1
    seconds = draws * cost * run.step_seconds / (run.batch_size or model.batch_size)
    return max(int((run.max_time - run.seconds) / seconds), FEWEST_CLOSING_ROWS)
