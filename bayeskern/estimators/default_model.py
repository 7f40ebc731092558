"""The default model: kernels on learned warps of the columns, with a posterior over all parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.data.targets import Targets
from bayeskern.engines.blocks import Blocks, block_count, is_plain_regression, local_coordinates, suits_blocks
from bayeskern.engines.calibration import Calibration
from bayeskern.engines.engine import Engine
from bayeskern.engines.exact import ExactGP
from bayeskern.engines.hierarchy import Hierarchy
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.sparse import SparseGP
from bayeskern.engines.task import Task
from bayeskern.engines.weights import WeightPosterior
from bayeskern.estimators import skew
from bayeskern.estimators.boosting import MOST_ROWS, seconds_to_grow
from bayeskern.estimators.contest import has_detail
from bayeskern.estimators.corrections import corrections
from bayeskern.estimators.family import Family, WeightedKernels
from bayeskern.estimators.training_data import Data
from bayeskern.kernels import RBF, Kernel
from bayeskern.kernels.adaptive import Adaptive, Effects, Local, Rough
from bayeskern.kernels.column_warps import ColumnWarps
from bayeskern.kernels.groups import FEW_CATEGORIES, Groups
from bayeskern.kernels.sum import Sum
from bayeskern.likelihoods import Likelihood
from bayeskern.training.run import Run
from bayeskern.training.schedule import Schedule

USUAL_TERMS = 3  # smooth, rough and linear
SEPARATION = 30.0  # the variance at which a classifier's f starts; at 1, classes could hardly separate
POINTS_UP_TO = {300: 300, 1000: 128, 10_000: 256, math.inf: 512}  # inducing points, by the number of rows
POINTS_WITHOUT_DETAIL = 128  # for classes without local detail, whose sharp boundaries the trees fit
BATCH_ROWS, EXACT_ROWS = 1024, 3000
ROWS_WITH_DRAWS = 4000  # with more, the posterior is so narrow that its centre will do
TRAINING_TIME = 0.5  # the share of the time left that blocks may take, if an approximate engine must follow
FEWEST_STEPS = 100  # with a smaller `max_steps`, the user wants a quick look and gets no trees

# Sampling the parameters makes the loss noisy. Minibatches add more noise, and so need longer windows.
BRISK = Schedule(rate=0.12, window=25, tolerance=2e-3, plateaus=2, betas=(0.8, 0.95))
PATIENT = Schedule(rate=0.08, window=50, tolerance=5e-3, plateaus=3)
WITHOUT_DETAIL = replace(BRISK, tolerance=0.01, plateaus=3)
ON_BLOCKS = replace(BRISK, tolerance=0.03, plateaus=3)
ON_MANY_BLOCKS = replace(ON_BLOCKS, window=50)
GAIN_FOR_EACH_ROW, LEAST_GAIN, MOST_GAIN = 0.04, 1.0, 40.0  # nats below which a window is a plateau

# A block's rows are too far apart to measure very low noise, so such a fit ends with steps on all the rows.
LOW_NOISE = 1e-3  # of the target's variance
CLOSING, CLOSING_STEPS, CLOSING_ROWS = replace(BRISK, rate=0.08), 50, 2000


def default_kernels(columns: Sequence[Column]) -> list[Kernel]:
    """The terms that can be chosen without a look at the targets."""
    warps = ColumnWarps(columns)
    return terms_on(columns, warps, warps)


def terms_on(columns: Sequence[Column], warps: ColumnWarps, linear_warps: ColumnWarps) -> list[Kernel]:
    """The smooth, rough and linear terms, and one for any column of many categories that the warps read."""
    counts = {at: len(column.levels or ()) for at, column in enumerate(columns) if at not in warps.without}
    many = {at: count for at, count in counts.items() if count > FEW_CATEGORIES}
    return [
        Adaptive(RBF(), warps, mixes=True).named("smooth"),
        Adaptive(Rough(), warps).named("rough"),
        Effects(linear_warps).named("linear"),
        *([Groups(many).named("groups")] if many else []),
    ]


@dataclass(frozen=True)
class DefaultModel(WeightedKernels):
    grows_trees: bool = True
    marks_missing = True
    reads_free_text = True
    has_views = False
    pilot_divisor = 2

    def usual_settings(self, rows: int) -> dict[str, Any]:
        points = next(points for most, points in POINTS_UP_TO.items() if rows <= most)
        return super().usual_settings(rows) | {
            "n_inducing": points,
            "leave_one_out_rows": 0,
            "exact_rows": EXACT_ROWS,
        }

    @property
    def prior_entries(self) -> int:
        """How many kernels the prior has separate entries for; 1 if it treats them all alike."""
        return getattr(self.prior, "batch_shape", torch.Size()).numel()

    def kernels(self, estimator: Any, data: Data) -> list[Kernel]:
        """A prior with an entry for each of the three usual terms leaves no place for the groups."""
        (whole,) = map(Sum._of, super().kernels(estimator, data))
        return [Sum(whole.parts[:USUAL_TERMS]) if self.prior_entries == USUAL_TERMS else whole]

    def power_likelihood(self, data: Data) -> Likelihood | None:
        return skew.power_likelihood(data.table, data.y)

    def initialised(self, task: Task) -> Task:
        """A long table also gets a short-range term, for detail that the other terms would not find."""
        warps = [part for part in task.kernel.modules() if isinstance(part, ColumnWarps)]
        if warps and self.prior_entries == 1 and task.rows > task.exact_rows and is_plain_regression(task):
            task = replace(task, kernel=task.kernel + Local(warps[0]).named("local"))
        return super().initialised(task)

    def planned(self, task: Task, engine: Engine) -> Task:
        is_long = task.rows > BATCH_ROWS
        if task.likelihood.n_classes and is_long and not task.asks_for_points and not has_detail(task):
            return replace(task, lacks_detail=True, n_inducing=min(task.n_inducing, POINTS_WITHOUT_DETAIL))
        return replace(task, learns_on_blocks=suits_blocks(task, engine))

    def weight_posterior(self, task: Task) -> WeightPosterior:
        return self._weight_posterior(task, self.prior, Hierarchy(task))

    def _weight_posterior(self, task: Task, prior: Any, hierarchy: Hierarchy) -> WeightPosterior:
        variance = task.variance * (SEPARATION if task.likelihood.n_classes else 1.0)
        weights = WeightPosterior(
            prior, len(task.kernel.parts), task.x, variance, hierarchy.to(task.x.device)
        )
        if not task.likelihood._is_stacked:
            weights.hold_diagonals(task.kernel)
        return weights

    def train(self, engine: Engine, model: Model, x: Tensor, y: Targets, run: Run, task: Task) -> None:
        """If blocks of rows learn the parameters, the engine takes no steps and only conditions f."""
        if not task.learns_on_blocks or isinstance(model, SparseGP):
            run.schedule = WITHOUT_DETAIL if task.lacks_detail else run.schedule
            return engine.train(model, x, y, run)
        if is_split := block_count(len(x)) > 1:
            run.schedule = ON_BLOCKS if len(x) <= task.exact_rows else ON_MANY_BLOCKS
        limit, share = run.max_time, 1.0 if type(model) is ExactGP else TRAINING_TIME
        run.max_time = run.seconds + share * (limit - run.seconds)
        Blocks(self.block_coordinates).train(model, x, y, run)
        run.max_time = limit
        if is_split and type(model) is ExactGP and len(x) <= CLOSING_ROWS and _has_low_noise(model, task):
            _finish_on_all_rows(engine, model, x, y, run)
        if len(x) > ROWS_WITH_DRAWS:
            model._predict_without_draws()
        seconds_left = max(run.max_time - run.seconds, math.ulp(0))  # a limit must be positive
        return engine.train(model, x, y, run.aside(0, seconds_left))

    def block_coordinates(self, kernel: Any, x: Tensor) -> Tensor:
        return local_coordinates(kernel, x)

    def schedule(self, model: Model, rows: int) -> Schedule:
        uses_all_rows = type(model) is ExactGP or rows <= BATCH_ROWS
        least_gain = min(max(GAIN_FOR_EACH_ROW * rows, LEAST_GAIN), MOST_GAIN)
        return replace(BRISK, least_gain=least_gain) if uses_all_rows else PATIENT

    def within_time(self, run: Run, data: Data) -> Family:
        rows, columns = data.table.values.shape
        seconds = seconds_to_grow(min(rows, MOST_ROWS), columns, outputs=1)
        is_trial = run.is_interrupted or run.max_steps < FEWEST_STEPS
        return replace(self, grows_trees=False) if is_trial or seconds > run.seconds_to_spare else self

    def calibration(self, posterior: Posterior, x: Tensor, y: Targets, most_rows: int) -> Calibration:
        return corrections(posterior, x, y, most_rows, self.grows_trees)


@torch.no_grad()
def _has_low_noise(model: Model, task: Task) -> bool:
    return model.likelihood._latent_noise() < LOW_NOISE * task.variance


def _finish_on_all_rows(engine: Engine, model: Model, x: Tensor, y: Targets, run: Run) -> None:
    if run.stopped_by == "convergence" and (seconds := run.max_time - run.seconds) > 0:
        closing = run.aside(min(CLOSING_STEPS, run.max_steps - run.steps), seconds)
        closing.schedule = CLOSING
        engine.optimise(model, x, y, closing)
        run.steps += closing.steps
        run.record(closing.losses)
