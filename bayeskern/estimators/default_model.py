"""The default model: three kernels on learned warps of the columns, with a posterior over all parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bayeskern.data.table import Column, Table, float_copy, thinned
from bayeskern.data.targets import Targets
from bayeskern.engines.blocks import BLOCK_ROWS, Blocks
from bayeskern.engines.calibration import Calibration, best_gain, best_noise_curve
from bayeskern.engines.engine import Engine
from bayeskern.engines.exact import ExactGP
from bayeskern.engines.hierarchy import Hierarchy
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.process import stacked
from bayeskern.engines.sparse import SparseGP
from bayeskern.engines.task import Task
from bayeskern.engines.trends import Trends
from bayeskern.engines.weights import WeightPosterior
from bayeskern.estimators.boosting import Sample, cross_fitted
from bayeskern.estimators.family import Family, WeightedKernels
from bayeskern.kernels import RBF, Kernel
from bayeskern.kernels.adaptive import Adaptive, ColumnWarps, Effects, Rough
from bayeskern.kernels.groups import FEW_CATEGORIES, Groups
from bayeskern.kernels.trees import Forest, Trees
from bayeskern.training.run import Run
from bayeskern.training.schedule import Schedule

SEPARATION = 30.0  # the variance at which a classifier's f starts; at 1, classes could hardly separate
POINTS_UP_TO = {300: 300, 1000: 128, 10_000: 256, math.inf: 512}  # by rows; the smallest tables use them all
# Parameters are drawn at each step, which blurs small gains. Minibatches add noise that needs more patience.
BRISK = Schedule(rate=0.12, window=25, tolerance=2e-3, plateaus=2, betas=(0.8, 0.95))
PATIENT = Schedule(rate=0.08, window=50, tolerance=5e-3, plateaus=3)
BATCH_ROWS = 1024
ON_BLOCKS = Schedule(rate=0.12, window=25, tolerance=0.03, plateaus=3, betas=(0.8, 0.95))
FEWEST_FOR_TREES, MOST_CELLS_FOR_TREES, MOST_CLASSES_FOR_TREES = 300, 2**24, 8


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
    grows_trees: bool = False
    learns_on_blocks: bool = True
    marks_missing, reads_free_text, has_views, pilot_thrift = True, True, False, 2

    def for_pilot(self) -> Family:
        return replace(self, grows_trees=False)

    def usual_settings(self, rows: int) -> dict[str, Any]:
        points = next(points for most, points in POINTS_UP_TO.items() if rows <= most)
        own = {"n_inducing": points, "leave_one_out_rows": 0, "learns_on_blocks": self.learns_on_blocks}
        return super().usual_settings(rows) | own

    def with_learned_terms(self, task: Task, data: Any) -> Task:
        old = [part for part in task.kernel.modules() if isinstance(part, Trees)]
        is_wanted = old if task.last else self.grows_trees and _suits_trees(task, data.table)
        if not is_wanted or (forest := _forest(task, data)) is None:
            return task
        for trees in old:
            trees.forest = forest
        return task if old else replace(task, kernel=task.kernel + Trees(forest).named("trees"))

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
        run.schedule = ON_BLOCKS if len(x) > BLOCK_ROWS else run.schedule
        Blocks().train(model, x, y, run)
        return engine.train(model, x, y, run.aside(0, run.max_time - run.seconds))

    def schedule(self, model: Model, rows: int) -> Schedule:
        is_free_of_noise = type(model) is ExactGP or rows <= BATCH_ROWS
        return replace(BRISK, least_gain=min(max(0.04 * rows, 1.0), 40.0)) if is_free_of_noise else PATIENT

    def calibration(self, posterior: Posterior, x: Tensor, y: Targets, most_rows: int) -> Calibration:
        (model, f), *_ = posterior.parts
        # Under any other likelihood, a wider f would move the mean of y.
        trends = Trends.of(lambda rows: f.means(rows).mean(0), x) if model.likelihood.is_linear else None
        return self._from_held_out_rows(posterior, x, y, most_rows)._replace(trends=trends)

    def _from_held_out_rows(self, posterior: Posterior, x: Tensor, y: Targets, most_rows: int) -> Calibration:
        likelihood, keeps_rows = posterior.model.likelihood, len(posterior.x) > 0
        is_plain_noise = (
            likelihood.is_conjugate(y)
            and y.weights is None
            and likelihood.get_params()["noise_variance"] is None
            and not posterior.model.weak_priors  # one curve would take the place of the noise's posterior
        )
        if (
            posterior.model.samples
            or not (likelihood.n_classes or is_plain_noise)
            or y.values.ndim > 1
            or y.known
        ):
            return Calibration()
        if not keeps_rows:
            x, y = float_copy(thinned(x, most_rows)), thinned(y, most_rows)
        # The parameters have seen every row. A draw's errors make up for that, where a draw has its own fit.
        draws = [model for model, _ in posterior.parts]
        shares_a_fit = isinstance(posterior.model, SparseGP) and not likelihood.n_classes
        models = [posterior.model.at_weights()] if shares_a_fit else draws
        moments: list[Any] = [model.leave_one_out(x, y) for model in models]
        if moments[0] is None:
            return Calibration()
        if likelihood.n_classes:
            return Calibration(gain=best_gain(likelihood, y, stacked(moments)))
        return Calibration(
            curve=best_noise_curve(
                float(likelihood.noise()), likelihood.transformed(y.columns)[:, 0], stacked(moments)
            )
        )


def _suits_trees(task: Task, table: Table) -> bool:
    likelihood, (rows, columns) = task.likelihood, table.values.shape
    is_plain = likelihood.n_classes or (likelihood.is_conjugate(task.y) and task.y.values.ndim == 1)
    is_affordable = rows * columns <= MOST_CELLS_FOR_TREES and likelihood.n_classes <= MOST_CLASSES_FOR_TREES
    return bool(is_plain and is_affordable and rows >= FEWEST_FOR_TREES and columns > 1)


def _forest(task: Task, data: Any) -> Forest | None:
    likelihood, y = task.likelihood, data.y
    values = y.values if likelihood.n_classes else likelihood.transformed(y.columns)[:, 0]
    weights = torch.ones(len(y), dtype=torch.float64) if y.weights is None else y.weights[:, 0]
    x = float_copy(data.table.values, torch.device("cpu"))
    sample = Sample(x, values.numpy(force=True), weights.numpy(force=True), likelihood.n_classes)
    forest = cross_fitted(sample, [at for at, c in enumerate(data.table.columns) if c.levels is not None])
    return forest and forest.to(data.device)
