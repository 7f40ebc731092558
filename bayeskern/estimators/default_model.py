"""The default model: three kernels on learned warps of the columns, with a posterior over all parameters."""

import math
from dataclasses import replace
from typing import Any

from torch import Tensor

from bayeskern.data.table import float_copy, thinned
from bayeskern.data.targets import Targets
from bayeskern.engines.calibration import Calibration, best_gain, best_noise_curve
from bayeskern.engines.exact import ExactGP
from bayeskern.engines.hierarchy import Hierarchy
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.process import stacked
from bayeskern.engines.sparse import SparseGP
from bayeskern.engines.task import Task
from bayeskern.engines.trends import Trends
from bayeskern.engines.weights import WeightPosterior
from bayeskern.estimators.family import WeightedKernels
from bayeskern.kernels import RBF, Kernel, Linear, Matern
from bayeskern.kernels.adaptive import Adaptive, ColumnWarps
from bayeskern.training.schedule import Schedule

SEPARATION = 30.0  # the variance at which a classifier's f starts; at 1, classes could hardly separate
WEIGHT_ROWS = 256  # for the kernels' mean diagonals, which every step works out
POINTS_UP_TO = {300: 300, 1000: 128, 10_000: 256, math.inf: 512}  # by rows; the smallest tables use them all
# Parameters are drawn at each step, which blurs small gains. Minibatches add noise that needs more patience.
BRISK = Schedule(rate=0.12, window=25, tolerance=2e-3, plateaus=2, betas=(0.8, 0.95))
PATIENT = Schedule(rate=0.08, window=50, tolerance=5e-3, plateaus=3)
BATCH_ROWS = 1024


def default_kernels() -> list[Kernel]:
    warps = ColumnWarps()
    return [
        Adaptive(RBF(), warps, mixes=True).named("smooth"),
        Adaptive(Matern(nu=0.5), warps).named("rough"),
        Adaptive(Linear(), warps).named("linear"),
    ]


class DefaultModel(WeightedKernels):
    marks_missing, has_views = True, False

    def usual_settings(self, rows: int) -> dict[str, Any]:
        points = next(points for most, points in POINTS_UP_TO.items() if rows <= most)
        return super().usual_settings(rows) | {"n_inducing": points, "leave_one_out_rows": 0}

    def weight_posterior(self, task: Task) -> WeightPosterior:
        variance = task.variance * (SEPARATION if task.likelihood.n_classes else 1.0)
        rows, hierarchy = thinned(task.x, WEIGHT_ROWS), Hierarchy(task).to(task.x.device)
        return WeightPosterior(self.prior, len(task.kernel.parts), rows, variance, hierarchy)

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
        return Calibration(curve=best_noise_curve(float(likelihood.noise()), y.values, stacked(moments)))
