"""A Gaussian model's parameters, learned from the exact likelihoods of blocks of nearby rows.

A step then costs the same on a table of any size. Most of a block's rows are neighbours under the kernel as
it has been learned so far, and tell of its detail. The rest come from anywhere, and tell of its long range.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyro
import torch
from torch import Tensor

from bayeskern.data.table import float_copy, spread_positions
from bayeskern.data.targets import Targets
from bayeskern.engines.builtin import Auto
from bayeskern.engines.engine import Engine
from bayeskern.engines.exact import ExactGP, Marginal
from bayeskern.engines.model import Model
from bayeskern.engines.task import Task
from bayeskern.kernels.adaptive import Local
from bayeskern.linalg.small_marginal import log_normal
from bayeskern.training.descent import BLOCK as STEPS
from bayeskern.training.descent import descend
from bayeskern.training.isolation import torch_seeded_generator
from bayeskern.training.run import Run
from bayeskern.training.svi import SVI
from bayeskern.workers import team

BLOCK_ROWS = 384  # roughly; a table with up to 1.5 times as many rows is one block
DISTANT_SHARE = 0.2  # of a block's rows
POOL_VALUES = 2**22  # cells in the sample of rows from which the blocks of the next `STEPS` steps are cut


def is_plain_regression(task: Task) -> bool:
    return task.likelihood.is_conjugate(task.y) and not task.likelihood._is_stacked


def suits_blocks(task: Task, engine: Engine) -> bool:
    """Whether this is a plain regression, and the user has set nothing about how it is trained."""
    if not is_plain_regression(task) or task.batch_size or engine.guide or engine.optimizer or engine.loss:
        return False
    return not task.asks_for_points if isinstance(engine, Auto) else engine.contends(task)


class Blocks(Engine):
    """It moves the parameters of another engine's model, and makes no posterior of its own.

    Rows are near each other in the `coordinates(kernel, x)`.
    """

    def __init__(self, coordinates: Callable[[Any, Tensor], Tensor]) -> None:
        self.coordinates = coordinates

    def train(self, model: Model, x: Tensor, y: Targets, run: Run) -> None:
        blocks = BlockGP(model)
        blocks.weak_priors = model.weak_priors
        super().train(blocks, x, y, run)

    def optimise(self, model: Model, x: Tensor, y: Targets, run: Run) -> None:
        schedule = self._schedule(model, run)
        blocks: Any = NearbyRows(x, y, partial(self.coordinates, model.kernel))
        descend(partial(SVI, model, len(x), schedule), blocks, schedule, run)


class BlockGP(ExactGP):
    """The likelihood is the product of the blocks' exact ones, scaled up to the whole table."""

    def generate(self, x: Tensor, y: Targets, rows: int) -> None:
        count = block_count(len(x))
        with pyro.poutine.scale(scale=rows / len(x)):
            for block in range(count):
                own = (x, y) if count == 1 else (x[block::count], y[block::count])
                pyro.sample(f"y{block}", Marginal(self, *own), obs=own[1].values)

    def log_density(self, x: Tensor, noise: Tensor, residual: Tensor) -> Tensor:
        """Unlike `log_marginal`, it never reads from the device: a failed factorisation gives NaN."""
        return log_normal(list(self.kernel._terms(x, x)), noise, residual)


class NearbyRows(Iterator[tuple[Tensor, Targets]]):
    """An endless stream of blocks. Random planes cut the rows into equal cells, so all count equally often.

    `shifts` and `places` are what a checkpoint keeps of `Minibatches`. Here they stay empty, since blocks are
    drawn afresh wherever a checkpoint can be written.
    """

    def __init__(self, X: Tensor, y: Targets, coordinates: Callable[[Tensor], Tensor]) -> None:
        self.X, self._y, self._coordinates = X, y, coordinates
        self.shifts, self.places = torch.zeros(0), []  # type: ignore[var-annotated]
        self._waiting: list[Tensor] = []

    def __next__(self) -> tuple[Tensor, Targets]:
        self._waiting = self._waiting or self._drawn()
        rows = self._waiting.pop()
        team().deal(len(rows), splits=False)
        return float_copy(self.X[rows]), self._y[rows]

    @torch.no_grad()
    def _drawn(self) -> list[Tensor]:
        if block_count(len(self.X)) == 1:
            return [torch.arange(len(self.X), device=self.X.device)] * STEPS
        most = max(POOL_VALUES // self.X.shape[1], STEPS * BLOCK_ROWS)
        places = spread_positions(len(self.X), most, torch_seeded_generator())
        pool, count = torch.from_numpy(places).to(self.X.device), block_count(len(places))
        u, blocks = self._coordinates(float_copy(self.X[pool])), []  # type: ignore[var-annotated]
        while len(blocks) < STEPS:
            order = torch.randperm(len(u), device=u.device)
            shuffled, distant = u[order], int(DISTANT_SHARE * len(u))
            shuffled[:distant] = shuffled[:distant].roll(1, 0)  # so these join distant cells
            wanted = set(torch.randperm(count)[: STEPS - len(blocks)].tolist())
            blocks += _cells(pool[order], shuffled, range(count), wanted)
        return [blocks[number] for number in torch.randperm(STEPS).tolist()]


def block_count(rows: int) -> int:
    return max(round(rows / BLOCK_ROWS), 1)


def _cells(rows: Tensor, u: Tensor, numbers: range, wanted: set[int]) -> list[Tensor]:
    """Of the cells with these `numbers`, the `wanted` ones. Each cut is across a direction of wide spread."""
    if wanted.isdisjoint(numbers):
        return []
    if len(numbers) == 1:
        return [rows]
    centred = u - u.mean(0)
    direction = centred.mT @ (centred @ torch.randn_like(u[0]))
    half = len(numbers) // 2
    sides = (centred @ direction).argsort(stable=True).tensor_split([len(rows) * half // len(numbers)])
    halves = zip(sides, (numbers[:half], numbers[half:]), strict=True)
    return [cell for side, own in halves for cell in _cells(rows[side], u[side], own, wanted)]


def local_coordinates(kernel: Any, x: Tensor) -> Tensor:
    """The search coordinates of the `Local` term, or else of the first term that has any."""
    terms = sorted(kernel.parts, key=lambda term: not any(isinstance(m, Local) for m in term.modules()))
    patterns = (u for term in terms for u in term.search_coordinates(x) or [])
    return next(patterns, x[:, :1] * 0)
