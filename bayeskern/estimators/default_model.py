"""The default model: three kernels on learned warps of the columns, with a posterior over all parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from bayeskern.data.table import SAMPLE_ROWS, Column, thinned
from bayeskern.data.targets import Targets
from bayeskern.engines.blocks import Blocks, block_count, local_coordinates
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
from bayeskern.estimators.corrections import corrections
from bayeskern.estimators.family import Family, WeightedKernels
from bayeskern.kernels import RBF, Kernel
from bayeskern.kernels.adaptive import Adaptive, ColumnWarps, Effects, Rough
from bayeskern.kernels.groups import FEW_CATEGORIES, Groups
from bayeskern.likelihoods import BoxCox, Gaussian, Likelihood
from bayeskern.training.run import Run
from bayeskern.training.schedule import Schedule

SEPARATION = 30.0  # the variance at which a classifier's f starts; at 1, classes could hardly separate
POINTS_UP_TO = {300: 300, 1000: 128, 10_000: 256, math.inf: 512}  # by rows; the smallest tables use them all
# Parameters are drawn at each step, which blurs small gains. Minibatches add noise that needs more patience.
BRISK = Schedule(rate=0.12, window=25, tolerance=2e-3, plateaus=2, betas=(0.8, 0.95))
PATIENT = Schedule(rate=0.08, window=50, tolerance=5e-3, plateaus=3)
BATCH_ROWS = 1024
ON_BLOCKS = Schedule(rate=0.12, window=25, tolerance=0.03, plateaus=3, betas=(0.8, 0.95))
ROWS_WITH_DRAWS = 4000  # with more, the posterior is so narrow that its centre will do
FEWEST_STEPS = 100  # a fit that is allowed fewer is a trial, and grows no trees
FEWEST_FOR_POWER, FEWEST_VALUES_FOR_POWER, LEAST_SKEW = (
    50,
    10,
    0.5,
)  # rows, distinct targets, and their skewness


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
    learns_on_blocks: bool = True
    marks_missing, reads_free_text, has_views, pilot_thrift = True, True, False, 2

    def usual_settings(self, rows: int) -> dict[str, Any]:
        points = next(points for most, points in POINTS_UP_TO.items() if rows <= most)
        own = {"n_inducing": points, "leave_one_out_rows": 0, "learns_on_blocks": self.learns_on_blocks}
        return super().usual_settings(rows) | own

    def likelihood(self, usual: Likelihood, y: Targets, is_left_out: bool) -> Likelihood:
        return BoxCox() if is_left_out and type(usual) is Gaussian and _is_skewed(y) else usual

    def weight_posterior(self, task: Task) -> WeightPosterior:
        variance = task.variance * (SEPARATION if task.likelihood.n_classes else 1.0)
        hierarchy = Hierarchy(task).to(task.x.device)
        weights = WeightPosterior(self.prior, len(task.kernel.parts), task.x, variance, hierarchy)
        if not task.likelihood._is_stacked:
            weights.hold_diagonals(task.kernel)
        return weights

    def train(self, engine: Engine, model: Model, x: Tensor, y: Targets, run: Run, task: Task) -> None:
        if not task.learns_on_blocks or isinstance(model, SparseGP):
            return engine.train(model, x, y, run)
        run.schedule = ON_BLOCKS if block_count(len(x)) > 1 else run.schedule
        Blocks(self.block_coordinates).train(model, x, y, run)
        if len(x) > ROWS_WITH_DRAWS:
            model._most_pairs = 0
        return engine.train(model, x, y, run.aside(0, run.max_time - run.seconds))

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


def _is_skewed(y: Targets) -> bool:
    """Whether it is one column of positive values or counts, with a long tail to the right."""
    if y.values.ndim > 1 or y.censored is not None or len(y) < FEWEST_FOR_POWER or y.values.min() < 0:
        return False
    if len(thinned(y.values, SAMPLE_ROWS).unique()) < FEWEST_VALUES_FOR_POWER:
        return False
    z = (y.values - y.values.mean()) / y.values.std()
    return bool((z**3).mean() > LEAST_SKEW)
