"""Bayesian multiple kernel learning: a GP with a posterior over the weights of its kernels."""

import math
from dataclasses import replace
from typing import Any

from sklearn.base import is_classifier
from torch import Tensor

from bayeskern import checks
from bayeskern.data.missing import Gaps
from bayeskern.data.table import Column, Table, float_copy, thinned
from bayeskern.engines.base import Model
from bayeskern.engines.derived import Adjusted, Averaged
from bayeskern.engines.exact import ExactGP
from bayeskern.engines.hierarchy import Hierarchy
from bayeskern.engines.iterative import IterativeGP
from bayeskern.engines.posterior import Posterior, stacked
from bayeskern.engines.recalibration import best_gain, best_noise_curve
from bayeskern.engines.sparse import SparseGP
from bayeskern.engines.weights import PRIORS, WeightPosterior
from bayeskern.estimators import inputs
from bayeskern.estimators.bayesian import Task
from bayeskern.estimators.classifier import BayesianClassifier
from bayeskern.estimators.many_kernels import ManyKernels
from bayeskern.estimators.regressor import BayesianRegressor
from bayeskern.estimators.shallow import ShallowEstimator
from bayeskern.kernels.adaptive import Adaptive, ColumnWarps
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.dot_product import Linear
from bayeskern.kernels.stationary import RBF, Matern
from bayeskern.kernels.sum import Sum
from bayeskern.likelihoods import Gaussian
from bayeskern.parameters import fixed
from bayeskern.training.schedule import Recipe

SEPARATION = 30.0  # the variance at which a classifier's f starts; at 1, classes could hardly separate
WEIGHT_ROWS = 256  # for the default kernels' mean diagonals, which every step works out
LEFT_OUT_ROWS = 8192
POINTS_UP_TO = {300: 300, 1000: 128, 10_000: 256, math.inf: 512}  # by rows; the smallest tables use them all
# Parameters are drawn at each step, which blurs small gains. Minibatches add noise that needs more patience.
BRISK = Recipe(rate=0.12, window=25, tolerance=2e-3, stalls=2, betas=(0.8, 0.95))
PATIENT = Recipe(rate=0.08, window=50, tolerance=5e-3, stalls=3)


class _BayesianMKL(ManyKernels, ShallowEstimator):
    """Without `kernels` it is the default model, in which all of the kernel's parameters have a posterior."""

    prior: str
    _exact_rows = 2000

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.kernels is None
        return tags

    def _training_table(self, X: Any, is_warm: bool) -> Table:
        if self.kernels is not None:
            self._gaps = None
            return super()._training_table(X, is_warm)
        table = inputs.training_table(self, X, with_gaps=True)
        gaps = Gaps.of(table)
        self._gaps = self._gaps if is_warm and self._gaps and self._gaps.covers(gaps) else gaps
        return self._gaps.filled(table)

    def _default_kernels(self, columns: tuple[Column, ...]) -> list[Kernel]:
        warps = ColumnWarps()
        return [
            Adaptive(RBF(), warps, mixes=True).named("smooth"),
            Adaptive(Matern(nu=0.5), warps).named("rough"),
            Adaptive(Linear(), warps).named("linear"),
        ]

    def _cold_start(self, task: Task) -> tuple[Sum, WeightPosterior]:
        prior = checks.choice("prior", self.prior, PRIORS)
        kernel = task.kernel._initialised_at(task.x, task.variance)
        kernel = kernel._with_weights(fixed(1.0) for _ in kernel.parts)  # the draws take their place
        if self.kernels is not None:
            return kernel, WeightPosterior(prior, len(kernel.parts), task.x, task.variance)
        variance = task.variance * (SEPARATION if is_classifier(self) else 1.0)
        rows = thinned(task.x, WEIGHT_ROWS)
        return kernel, WeightPosterior(
            prior, len(kernel.parts), rows, variance, Hierarchy(kernel).to(rows.device)
        )

    def _usual_points(self, task: Task) -> int:
        if self.kernels is not None:
            return super()._usual_points(task)
        return next(points for rows, points in POINTS_UP_TO.items() if task.rows <= rows)

    def _build(self, task: Task) -> tuple[str, Model]:
        inference, model = super()._build(task)
        if model.hierarchy is not None:
            is_whole = inference == "exact" or task.rows <= SparseGP.batch_size
            model.recipe = replace(BRISK, least_gain=min(0.04 * task.rows, 40.0)) if is_whole else PATIENT
        return inference, model

    def _posterior_of(self, model: Model, x: Tensor, y: Tensor) -> Posterior:
        if model.hierarchy is None:
            return super()._posterior_of(model, x, y)
        if isinstance(model, SparseGP):
            posterior = Averaged(model, model.basis.size, x[:0].clone(), y[:0].clone())
        else:
            posterior = Averaged(model, len(x), x, y)
        if isinstance(model, IterativeGP) or (isinstance(model, ExactGP) and len(x) > LEFT_OUT_ROWS):
            return posterior
        return self._recalibrated(posterior, float_copy(thinned(x, LEFT_OUT_ROWS)), thinned(y, LEFT_OUT_ROWS))

    def _recalibrated(self, posterior: Posterior, x: Tensor, y: Tensor) -> Posterior:
        raise NotImplementedError


class BayesianMKLRegressor(_BayesianMKL, BayesianRegressor):
    """Regression that averages over a posterior on kernel weights.

    `summary()` gives each kernel's and column's share.

    Args:
        kernels: a list of kernels, a dict of them by name, or a sum; weights written into them are ignored.
            Left out, it is the default model: a smooth, a rough and a linear kernel on learned warps of the
            columns, with a posterior over all their parameters. That model takes missing values in X.
        prior: `"dirichlet"`, `"lognormal"` or `"horseshoe"`.
        inference: as in `GPRegressor`, but `"auto"` is exact only up to 2,000 rows.
        n_inducing: as in `GPRegressor`; the default model takes from 128 to 512, by the number of rows.

    The other arguments are `GPRegressor`'s.
    """

    def __init__(
        self,
        kernels: Any = None,
        *,
        prior: str = "dirichlet",
        inference: str = "auto",
        n_inducing: int | None = None,
        n_features: int | None = None,
        likelihood: str = "auto",
        noise_variance: Any = None,
        mean: Any = "constant",
        max_steps: int | None = None,
        max_time: float | None = None,
        batch_size: int | None = None,
        dtype: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        warm_start: bool = False,
        checkpoint: Any = None,
        distributed: bool | str = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())

    def _keep(self, model: Model, x: Tensor, y: Tensor) -> None:
        super()._keep(model, x, y)
        if isinstance(self._posterior, Adjusted) and self._posterior.curve:
            self.noise_variance_ = float(self._posterior.curve.average)

    def _recalibrated(self, posterior: Posterior, x: Tensor, y: Tensor) -> Posterior:
        model = posterior.model
        if not isinstance(model.likelihood, Gaussian) or self.noise_variance is not None or y.ndim > 1:
            return posterior
        noise = float(model.likelihood.noise_variance.value)
        # The parameters have seen every row. A draw's errors make up for that, where a draw has its own fit.
        models = [draw.model for draw in posterior.draws] if isinstance(model, ExactGP) else [model]
        return Adjusted(
            posterior, curve=best_noise_curve(noise, y, stacked(m.leave_one_out(x, y) for m in models))
        )


class BayesianMKLClassifier(_BayesianMKL, BayesianClassifier):
    """Bayesian MKL for classes. The arguments are `BayesianMKLRegressor`'s and `GPClassifier`'s."""

    def __init__(
        self,
        kernels: Any = None,
        *,
        prior: str = "dirichlet",
        inference: str = "auto",
        n_inducing: int | None = None,
        n_features: int | None = None,
        likelihood: str = "auto",
        max_steps: int | None = None,
        max_time: float | None = None,
        batch_size: int | None = None,
        dtype: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        warm_start: bool = False,
        checkpoint: Any = None,
        distributed: bool | str = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())

    def _recalibrated(self, posterior: Posterior, x: Tensor, y: Tensor) -> Posterior:
        left_out = stacked(draw.model.leave_one_out(x, y) for draw in posterior.draws)
        return Adjusted(posterior, gain=best_gain(posterior.model.likelihood, y, left_out))
