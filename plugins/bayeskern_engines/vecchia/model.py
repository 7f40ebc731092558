"""The Pyro program: p(y) ≈ Πᵢ p(yᵢ | the targets of the nearest earlier rows)."""

import copy
import math
from functools import cached_property
from typing import Any

import pyro
import torch
from torch import Tensor

from bayeskern.engines import Model, Schedule, StandIns, Targets, Task
from bayeskern_engines.vecchia.kriging import at_neighbours, conditional, divergence, neighbour_noise, updated
from bayeskern_engines.vecchia.process import VecchiaProcess
from bayeskern_engines.vecchia.search import Search
from bayeskern_engines.vecchia.sites import DAMPING, STEPS, best_stand_ins
from bayeskern_engines.vecchia.solution import Solution, solved_process
from bayeskern_engines.vecchia.table import OrderedTable

ROWS_IN_ALL_DRAWS, MOST_DRAWS = 16_000, 16  # the more rows, the less the draws of kernel weights differ


class VecchiaGP(Model):
    """It keeps the `table` that it was trained on, and finds the rows of a minibatch there.

    Any other row comes after all of those, so that its distribution is a prediction.
    """

    schedule, batch_size = Schedule(rate=0.08, window=50, tolerance=5e-3), 256
    saved_as = "VecchiaGP"
    table: OrderedTable

    def __init__(self, task: Task, n_neighbors: int, n_prediction_neighbors: int) -> None:
        super().__init__(task)
        self.n_neighbors, self.n_prediction_neighbors = n_neighbors, n_prediction_neighbors
        self.n_inducing, self.seed = task.n_inducing, int(task.sampler.generator.integers(2**31))
        self.most_draws = min(max(ROWS_IN_ALL_DRAWS // task.rows, 1), MOST_DRAWS)
        self.is_warm = task.last is not None
        self.hold(task.x, task.y)

    def hold(self, x: Tensor, y: Targets) -> None:
        """Take these rows as the table."""
        self.table = OrderedTable.shuffled(x, y, self.seed)
        self.closing_seconds = math.inf  # for the passes over the table, in all the draws together
        # For each posterior draw. They are costly, so they are saved with the copy that predicts.
        self.solutions: dict[int, Solution] = {}
        self.forget_neighbours()

    def forget_neighbours(self) -> None:
        """They will be chosen afresh, by the kernel as it then is."""
        vars(self).pop("search", None)

    @cached_property
    def search(self) -> Search:
        return Search(copy.deepcopy(self.kernel), self.table)

    def model(self, X: Tensor, y: Any = None, rows: int | None = None) -> None:
        _ = self.search  # here, so that the copies with sampled parameters share it
        super().model(X, y, rows)

    def generate(self, x: Tensor, y: Targets, rows: int) -> None:
        """log p(yᵢ | neighbours) is E log p(yᵢ | fᵢ) − KL(q(fᵢ) ‖ p(fᵢ | neighbours)), at the best q.

        With Gaussian noise that q is normal. For any other likelihood, a normal one gives a lower bound.
        """
        is_simulated = y.values is None
        ranks = (
            torch.full_like(x[:, 0], len(self.table)).long() if is_simulated else self.table.ranks_of(x, y)
        )
        neighbours = self.search.remembered(x, ranks, min(self.n_neighbors, len(self.table)))
        points = torch.cat([self.table.rows(neighbours), x[:, None]], 1)
        K = self.kernel.forward(points, points)
        prior_mean = self.mean(points.flatten(0, 1)).unflatten(0, points.shape[:2])
        prediction = conditional(K, *self._at_neighbours(K, neighbours, prior_mean[:, :-1]))
        if is_simulated:
            return self.observe(x, y, rows, *prediction)
        own = best_stand_ins(self.likelihood, y, prior_mean[:, -1] + prediction[0], prediction[1])
        seen = own.values - prior_mean[:, -1], own.noise
        pyro.factor("divergence", -rows / len(x) * divergence(*prediction, *seen).sum())
        return self.observe(x, y, rows, *updated(*prediction, *seen))

    def process(self, x: Tensor, y: Targets) -> VecchiaProcess:
        return self._process

    def size(self, rows: int) -> int:
        return len(self.table)

    def leave_one_out(self, x: Tensor, y: Targets) -> tuple[Tensor, Tensor]:
        mean, variance = self._process.leave_one_out(x, self.table.ranks_of(x, y, in_turn_from=0))
        return self.mean(x) + mean, variance

    @cached_property
    @torch.no_grad()
    def _process(self) -> VecchiaProcess:
        search, number = Search(self.kernel, self.table), self.draw.number
        if number in self.solutions:
            return VecchiaProcess(self, search, self.solutions[number])
        process = solved_process(self, search)
        self.solutions[number] = process.solution
        return process

    def _at_neighbours(self, K: Tensor, neighbours: Tensor, prior_mean: Tensor) -> tuple[Tensor, Tensor]:
        """The neighbours' stand-ins, fitted without the row's target, which must not predict itself."""
        y = self.table.y[neighbours.flatten()]

        def by_row(stand_ins: StandIns) -> tuple[Tensor, Tensor]:
            values, noise = (
                part.unflatten(0, neighbours.shape) for part in (stand_ins.values, stand_ins.noise)
            )
            return (values - prior_mean).mT, neighbour_noise(noise, neighbours)

        stand_ins = StandIns.of(self.likelihood, y)
        with torch.no_grad():
            for _ in range(0 if stand_ins.are_exact else STEPS):
                mean, variance = at_neighbours(K, *by_row(stand_ins))
                moments = (prior_mean + mean.mT).flatten(0, 1), variance.mT.flatten(0, 1)
                stand_ins = stand_ins.improved(self.likelihood, y, *moments, DAMPING)
        return by_row(stand_ins)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in ("search", "_process")}
