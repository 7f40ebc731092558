"""A Gaussian model's parameters, learned from the exact likelihoods of blocks of nearby rows.

A step then costs the same on a table of any size. Most of a block's rows are neighbours under the kernel as
it has been learned so far, and tell of its detail. The rest come from anywhere, and tell of its long range.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyro
import torch
from torch import Tensor

from bayeskern.data.table import float_copy, thinned
from bayeskern.data.targets import Targets
from bayeskern.engines.builtin import Auto
from bayeskern.engines.engine import Engine
from bayeskern.engines.exact import ExactGP, Marginal
from bayeskern.engines.model import Model
from bayeskern.engines.task import Task
from bayeskern.linalg.small_marginal import log_normal
from bayeskern.training.descent import BLOCK, descend
from bayeskern.training.run import Run
from bayeskern.training.svi import SVI
from bayeskern.workers import team

BLOCK_ROWS = 500
DISTANT_SHARE = 0.2  # of a block's rows
POOL_VALUES = 2**22  # the cells of the rows among which blocks are sought, for some steps


def suits_blocks(task: Task, engine: Engine) -> bool:
    """Whether the user has left the training to us, and the targets are those of a plain regression."""
    is_plain = task.likelihood.is_conjugate(task.y) and not task.likelihood._is_stacked
    if not is_plain or task.batch_size or engine.guide or engine.optimizer or engine.loss:
        return False
    return not task.asks_for_points if isinstance(engine, Auto) else engine.contends(task)


class Blocks(Engine):
    """It moves the parameters of another engine's model, and makes no posterior of its own."""

    def train(self, model: Model, x: Tensor, y: Targets, run: Run) -> None:
        blocks = BlockGP(model)
        blocks.weak_priors = model.weak_priors
        super().train(blocks, x, y, run)

    def optimise(self, model: Model, x: Tensor, y: Targets, run: Run) -> None:
        schedule = self._schedule(model, run)
        descend(partial(SVI, model, len(x), schedule), NearbyRows(model, x, y), schedule, run)


class BlockGP(ExactGP):
    """Blocks count as independent. Their matrices are small, so a step may keep each term's."""

    def generate(self, x: Tensor, y: Targets, rows: int) -> None:
        count = math.ceil(len(x) / BLOCK_ROWS)
        with pyro.poutine.scale(scale=rows / len(x)):
            for block in range(count):
                own = (x, y) if count == 1 else (x[block::count], y[block::count])
                pyro.sample(f"y{block}", Marginal(self, *own), obs=own[1].values)

    def log_density(self, x: Tensor, noise: Tensor, residual: Tensor) -> Tensor:
        return log_normal(list(self.kernel._terms(x, x)), noise, residual)


class NearbyRows(Iterator[tuple[Tensor, Targets]]):
    """Endless blocks. Random planes halve the rows again and again, so each is as likely as any other.

    It has the attributes of `Minibatches` that a checkpoint keeps. It needs none, as it starts afresh with
    each run of steps between two checkpoints.
    """

    def __init__(self, model: Model, X: Tensor, y: Targets) -> None:
        self.model, self.X, self._y = model, X, y
        self.shifts, self.places = torch.zeros(0), []  # type: ignore[var-annotated]
        self._waiting: list[Tensor] = []

    def __next__(self) -> tuple[Tensor, Targets]:
        self._waiting = self._waiting or self._drawn()
        rows = self._waiting.pop()
        team().deal(len(rows), splits=False)
        return float_copy(self.X[rows]), self._y[rows]

    @torch.no_grad()
    def _drawn(self) -> list[Tensor]:
        rows, device = len(self.X), self.X.device
        if rows <= BLOCK_ROWS:
            return [torch.arange(rows, device=device)] * BLOCK
        pool = thinned(torch.randperm(rows, device=device), max(POOL_VALUES // self.X.shape[1], BLOCK_ROWS))
        blocks = self._cells(float_copy(self.X[pool]))
        return [pool[next(blocks)] for _ in range(BLOCK)]

    def _cells(self, x: Tensor) -> Iterator[Tensor]:
        u = _coordinates(self.model.kernel, x)
        near = round((1 - DISTANT_SHARE) * BLOCK_ROWS)
        while True:
            order, size = torch.randperm(len(x), device=x.device), len(x)
            while size > near:
                cell = u[order[:size]]
                direction = cell[0] - cell[1]
                direction = (cell - cell.mean(0)).mT @ (cell @ direction)
                order[:size] = order[
                    (cell @ (direction * torch.randn_like(x[0, 0]).sign())).argsort(stable=True)
                ]
                size = max(size // 2, near)
            others = near + torch.randperm(len(x) - near, device=x.device)[: BLOCK_ROWS - near]
            yield torch.cat([order[:near], order[others]])


def _coordinates(kernel: Any, x: Tensor) -> Tensor:
    """Those of the first term that has a local pattern."""
    patterns = (u for term in kernel.parts for u in term.search_coordinates(x) or [])
    return next(patterns, x[:, :1] * 0)
