"""Choosing and building each kind of inference, for GPs and Bayesian MKL alike."""

import warnings
from typing import Any

import torch
from sklearn.base import is_regressor
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from bayeskern import checks
from bayeskern.engines.base import Model
from bayeskern.engines.basis import Features, Points
from bayeskern.engines.exact import ExactGP
from bayeskern.engines.iterative import IterativeGP
from bayeskern.engines.iterative_posterior import TOLERANCE, IterativePosterior
from bayeskern.engines.shallow import ShallowModel, better_start
from bayeskern.engines.sparse import SparseGP
from bayeskern.engines.weights import WeightPosterior
from bayeskern.estimators import limits, settings
from bayeskern.estimators.bayesian import RUN_ARGUMENTS, BayesianEstimator, Task
from bayeskern.kernels.sum import Sum

INFERENCES = ("auto", "exact", "iterative", "sparse", "features")
MAX_EXACT_ROWS = 20_000  # three matrices of this size take 10 GB


class ShallowEstimator(BayesianEstimator):
    inference: str
    likelihood: str
    n_inducing: int | None
    n_features: int | None
    dtype: Any
    _exact_rows: int  # up to which "auto" is exact
    _free_arguments = (*RUN_ARGUMENTS, "inference", "n_inducing", "n_features", "dtype")

    def _resume(self, task: Task, last: Model) -> tuple[str, Model]:
        """The old inducing points or features stay, unless new ones suit the table better, as after drift."""
        assert isinstance(last, ShallowModel)
        if self.max_steps != 0:
            last.revive(task.x)
        inference, fresh = self._build(task)
        if not (isinstance(last, SparseGP) and isinstance(fresh, SparseGP)):
            return inference, fresh
        old, new = ((type(m.basis), m.basis.size, m.dtype) for m in (last, fresh))
        return inference, better_start(
            [last, fresh.to(task.x.device)], task.x, task.y
        ) if old == new else fresh

    def _start(self, task: Task) -> tuple[Sum, WeightPosterior | None]:
        return self._cold_start(task) if task.last is None else (task.last.kernel, task.last.weight_posterior)

    def _cold_start(self, task: Task) -> tuple[Sum, WeightPosterior | None]:
        return task.kernel._initialised_at(task.x, task.variance), None

    def _usual_points(self, task: Task) -> int:
        return 128 if task.rows <= 1000 else 256

    def _build(self, task: Task) -> tuple[str, Model]:
        n_inducing = settings.count("n_inducing", self.n_inducing, default=self._usual_points(task))
        n_features = settings.count("n_features", self.n_features, default=256)
        dtype = settings.dtype(self.dtype, default=torch.float64)
        inference = self._choose_inference(task)
        kernel, weight_posterior = self._start(task)
        if inference == "exact":
            return inference, ExactGP(kernel, task.likelihood, task.mean, weight_posterior)
        if inference == "iterative":
            seed, is_warm = int(task.sampler.generator.integers(2**31)), task.last is not None
            return inference, IterativeGP(kernel, task.likelihood, task.mean, weight_posterior, seed, is_warm)
        outputs = task.likelihood.n_outputs
        if inference == "sparse":
            if len(task.x) ** 2 * outputs > limits.MAX_VALUES:  # or the rows themselves are few enough
                limits.basis_size("n_inducing", n_inducing, outputs)
            basis: Any = Points.inducing(kernel, task.x, n_inducing, task.sampler)
        else:
            basis = Features(
                kernel, task.x, limits.basis_size("n_features", n_features, outputs), task.sampler
            )
            if basis.size**2 * outputs > limits.MAX_VALUES:
                raise ValueError(
                    f"This kernel has {basis.size:,} features, which would not fit in memory. "
                    "Use inference='sparse'."
                )
        limits.batch(self.batch_size, task.rows, basis.size * outputs)
        return inference, SparseGP(kernel, task.likelihood, task.mean, weight_posterior, basis, dtype)

    def _choose_inference(self, task: Task) -> str:
        inference = checks.choice("inference", self.inference, INFERENCES)
        rows, conjugate = task.rows, task.likelihood.conjugate
        size = rows * task.likelihood.n_outputs**0.5  # of one matrix as large as those of all target columns
        if inference == "auto":
            is_small = rows <= self._exact_rows and size <= 2 * self._exact_rows
            inference = "exact" if conjugate and is_small else "sparse"
        if inference in ("exact", "iterative") and not conjugate:
            job = f"fit likelihood={self.likelihood!r}" if is_regressor(self) else "classify"
            raise ValueError(
                f"inference={inference!r} needs Gaussian noise, so it cannot {job}. Use 'sparse'."
            )
        if inference == "exact" and size > MAX_EXACT_ROWS:
            limit = int(MAX_EXACT_ROWS * rows / size)
            raise ValueError(
                f"inference='exact' takes at most {limit:,} rows; X has {rows:,}. "
                "Use 'sparse', or 'iterative' for the same model without its matrix."
            )
        return inference

    def _keep(self, model: Model, x: Tensor, y: Tensor) -> None:
        super()._keep(model, x, y)
        self.__dict__.pop("log_marginal_likelihood_", None)
        posterior, solver = self._posterior, self._posterior.solver_report
        if solver and not solver["residual"] < 2 * TOLERANCE:
            warnings.warn(
                f"Conjugate gradients stopped at a relative residual of {solver['residual']:.2g} after "
                f"{solver['iterations']} iterations, short of their tolerance, so predictions may be poor. "
                "A larger fixed noise_variance makes the system easier.",
                ConvergenceWarning,
                stacklevel=5,
            )
        if isinstance(posterior, IterativePosterior) and model.weight_posterior is None:
            self.log_marginal_likelihood_ = posterior.log_densities[0]  # saves a second solve
        elif isinstance(model, ExactGP):
            self.log_marginal_likelihood_ = float(model.log_marginal(self.kernel_.weights, x, y))
