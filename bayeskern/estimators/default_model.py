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
from bayeskern.estimators.boosting import MOST_ROWS, seconds_to_grow
from bayeskern.estimators.contest import has_detail
from bayeskern.estimators.corrections import corrections
from bayeskern.estimators.family import Family, WeightedKernels
from bayeskern.estimators.skew import power_likelihood
from bayeskern.kernels import RBF, Kernel
from bayeskern.kernels.adaptive import Adaptive, ColumnWarps, Effects, Local, Rough
from bayeskern.kernels.groups import FEW_CATEGORIES, Groups
from bayeskern.kernels.sum import Sum
from bayeskern.likelihoods import Likelihood
from bayeskern.training.run import Run
from bayeskern.training.schedule import Schedule

USUAL_TERMS = 3  # smooth, rough and linear
SEPARATION = 30.0  # the variance at which a classifier's f starts; at 1, classes could hardly separate
POINTS_UP_TO = {300: 300, 1000: 128, 10_000: 256, math.inf: 512}  # by rows; the smallest tables use them all
POINTS_WITHOUT_DETAIL = 128  # the trees see to such a table's thresholds
BATCH_ROWS, EXACT_ROWS = 1024, 3000
ROWS_WITH_DRAWS = 4000  # with more, the posterior is so narrow that its centre will do
TRAINING_TIME = 0.5  # of what is left of `max_time`, where a pass over the neighbours must follow
FEWEST_STEPS = 100  # a fit that is allowed fewer is a trial, and grows no trees

# Parameters are drawn at each step, which blurs small gains. Minibatches add noise that needs more patience.
BRISK = Schedule(rate=0.12, window=25, tolerance=2e-3, plateaus=2, betas=(0.8, 0.95))
PATIENT = Schedule(rate=0.08, window=50, tolerance=5e-3, plateaus=3)
WITHOUT_DETAIL = replace(BRISK, tolerance=0.01, plateaus=3)
ON_BLOCKS = replace(BRISK, tolerance=0.03, plateaus=3)
ON_MANY_BLOCKS = replace(ON_BLOCKS, window=50)

# A block's rows are too far apart to show so little noise, so such a table ends with steps on all its rows.
QUIET = 1e-3  # of the target's variance
CLOSING, CLOSING_STEPS, CLOSING_ROWS = replace(BRISK, rate=0.08), 50, 2000


def default_kernels(columns: Sequence[Column] = (), without: Sequence[int] = ()) -> list[Kernel]:
    """The terms that need no targets. They ignore the columns at the positions `without`."""
    warps = ColumnWarps(columns, without)
    counts = {at: len(column.levels or ()) for at, column in enumerate(columns) if at not in without}
    many = {at: count for at, count in counts.items() if count > FEW_CATEGORIES}
    return [
        Adaptive(RBF(), warps, mixes=True).named("smooth"),
        Adaptive(Rough(), warps).named("rough"),
        Effects(warps).named("linear"),
        *([Groups(many).named("groups")] if many else []),
    ]


@dataclass(frozen=True)
class DefaultModel(WeightedKernels):
    grows_trees: bool = True
    marks_missing, reads_free_text, has_views, pilot_thrift = True, True, False, 2

    def usual_settings(self, rows: int) -> dict[str, Any]:
        points = next(points for most, points in POINTS_UP_TO.items() if rows <= most)
        return super().usual_settings(rows) | {
            "n_inducing": points,
            "leave_one_out_rows": 0,
            "exact_rows": EXACT_ROWS,
        }

    @property
    def prior_entries(self) -> int:
        return getattr(self.prior, "batch_shape", torch.Size()).numel()

    def kernels(self, estimator: Any, data: Any) -> list[Kernel]:
        """A prior with an entry for each of the three usual terms leaves no place for the groups."""
        (whole,) = map(Sum._of, super().kernels(estimator, data))
        return [Sum(whole.parts[:USUAL_TERMS]) if self.prior_entries == USUAL_TERMS else whole]

    def transform(self, data: Any) -> Likelihood | None:
        return power_likelihood(data.table, data.y)

    def initialised(self, task: Task) -> Task:
        """A long table shows finer detail than the other terms can find."""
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
        """Blocks may learn the parameters. Then the engine takes no steps, and only fits f to the rows."""
        if not task.learns_on_blocks or isinstance(model, SparseGP):
            run.schedule = WITHOUT_DETAIL if task.lacks_detail else run.schedule
            return engine.train(model, x, y, run)
        if is_split := block_count(len(x)) > 1:
            run.schedule = ON_BLOCKS if len(x) <= task.exact_rows else ON_MANY_BLOCKS
        limit, share = run.max_time, 1.0 if type(model) is ExactGP else TRAINING_TIME
        run.max_time = run.seconds + share * (limit - run.seconds)
        Blocks(self.block_coordinates).train(model, x, y, run)
        run.max_time = limit
        if is_split and type(model) is ExactGP and len(x) <= CLOSING_ROWS and _is_quiet(model, task):
            _close_on_all_rows(engine, model, x, y, run)
        if len(x) > ROWS_WITH_DRAWS:
            model._most_pairs = 0
        return engine.train(model, x, y, run.aside(0, max(run.max_time - run.seconds, math.ulp(0))))

    def block_coordinates(self, kernel: Any, x: Tensor) -> Tensor:
        return local_coordinates(kernel, x)

    def schedule(self, model: Model, rows: int) -> Schedule:
        is_free_of_noise = type(model) is ExactGP or rows <= BATCH_ROWS
        return replace(BRISK, least_gain=min(max(0.04 * rows, 1.0), 40.0)) if is_free_of_noise else PATIENT

    def in_time(self, run: Run, data: Any) -> Family:
        rows, columns = data.table.values.shape
        seconds = seconds_to_grow(min(rows, MOST_ROWS), columns, outputs=1)
        is_trial = run.is_interrupted or run.max_steps < FEWEST_STEPS
        return replace(self, grows_trees=False) if is_trial or seconds > run.seconds_to_spare else self

    def calibration(self, posterior: Posterior, x: Tensor, y: Targets, most_rows: int) -> Calibration:
        return corrections(posterior, x, y, most_rows, self.grows_trees)


@torch.no_grad()
def _is_quiet(model: Model, task: Task) -> bool:
    return model.likelihood._latent_noise() < QUIET * task.variance


def _close_on_all_rows(engine: Engine, model: Model, x: Tensor, y: Targets, run: Run) -> None:
    if run.stopped_by == "convergence" and (seconds := run.max_time - run.seconds) > 0:
        closing = run.aside(min(CLOSING_STEPS, run.max_steps - run.steps), seconds)
        closing.schedule = CLOSING
        engine.optimise(model, x, y, closing)
        run.steps += closing.steps
        run.record(closing.losses)
