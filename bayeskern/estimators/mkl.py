"""The fit that `MKLClassifier` and `MKLRegressor` share: a strategy learns a kernel for a machine."""

import operator
import sys
from contextlib import closing
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from bayeskern import checks
from bayeskern.data.schema import Schema
from bayeskern.data.table import Column
from bayeskern.data.targets import target_vector
from bayeskern.estimators import settings
from bayeskern.estimators.many_kernels import ManyKernels
from bayeskern.estimators.summary import Summary
from bayeskern.kernels import RBF, Categorical, Kernel, Linear, Matern
from bayeskern.kernels.periods import start_periods
from bayeskern.kernels.sum import Sum
from bayeskern.mkl.base_kernels import base_kernels, diagonals
from bayeskern.mkl.expansion import Expansion
from bayeskern.mkl.machine import Machine, Solution
from bayeskern.mkl.problem import Problem
from bayeskern.mkl.rows import Rows
from bayeskern.training.isolation import isolated
from bayeskern.training.run import INTERRUPT, Run

MAX_ROWS = 20_000  # the combined matrix and its factor take 10 GB
MAX_ADDITIVE_COLUMNS = 32  # up to so many, the default kernels include an RBF on each column
MAX_NONLINEAR_COLUMNS = 1000  # beyond so many, they are only a linear kernel on each column
MAX_DEFAULT_COLUMNS = 20_000


class MKLEstimator(ManyKernels):
    strategy: Any
    normalize: bool
    cache_size: float
    _task: ClassVar[str]

    def _machine(self, y: np.ndarray, device: torch.device) -> Machine:
        raise NotImplementedError

    def _keep(self, problem: Problem, gram: Tensor, solution: Solution, of_base_kernels: bool) -> None:
        """Store what this task needs beyond the predictor."""

    def _default_kernels(self, columns: tuple[Column, ...]) -> list[Kernel]:
        if len(columns) > MAX_DEFAULT_COLUMNS:
            raise ValueError(
                f"The default kernels take at most {MAX_DEFAULT_COLUMNS:,} columns; X has {len(columns):,}. "
                "Select fewer, or give kernels."
            )
        wide = len(columns) > MAX_NONLINEAR_COLUMNS
        shapes = {"smooth": RBF(), "local": RBF() ** 4, "rough": Matern(nu=0.5), "linear": Linear()}
        kernels = [] if wide else [kernel.named(name) for name, kernel in shapes.items()]
        for column in columns:
            if column.levels is not None:
                kernels.append(Categorical().on(column.name))
            elif wide or 1 < len(columns) <= MAX_ADDITIVE_COLUMNS:
                kernels.append((Linear(1.0) if wide else RBF()).on(column.name))
        return kernels

    def _fit(self, X: Any, y: Any, seed: int) -> None:
        device, strategy = settings.device(self.device), settings.strategy(self.strategy, self._task)
        with isolated(seed, device), closing(Run(sys.maxsize, None, self.verbose)) as run:
            problem = self._problem(X, y, device, run)
            try:
                learned = strategy.learn(problem)
            except KeyboardInterrupt:
                if (weights := problem._best[1]) is None:
                    raise
                learned = problem.combination(weights)
                problem.report(converged=False, stopped_by=INTERRUPT)
            if not isinstance(learned, Kernel):
                raise TypeError(
                    f"{type(strategy).__name__}.learn must return a kernel, such as "
                    f"problem.combination(weights); got {type(learned).__name__}."
                )
            with torch.no_grad():
                solution = self._refit(problem, Sum._of(learned))
            details: dict[str, Any] = {"objective": solution.objective, "duality_gap": None}
            details |= problem.machine.settings | problem._details
            run.record([] if run.losses else [details["objective"]])
            run.stopped_by = details.pop("stopped_by", "the strategy's limit")
            if details.pop("converged", True):
                run.stopped_by = "convergence"
            if not solution.converged:  # then the objective is too low, and a gap from it proves nothing
                run.stopped_by = "the machine's limit: lower C, or use normalize=True"
                details["duality_gap"] = None
            self.fit_report_ = run.report(strategy=type(strategy).__name__, **details)

    def _problem(self, X: Any, y: Any, device: torch.device, run: Run) -> Problem:
        normalize = checks.flag("normalize", self.normalize)
        cache_bytes = 2**20 * checks.number("cache_size", self.cache_size, closed=True)
        if sparse.issparse(X):
            rows = self._sparse_rows(X, device, reset=True)
            self._schema = Schema(columns := tuple(map(Column, range(X.shape[1]))))
        else:
            self._schema, table = Schema.of(self, X)
            rows, columns = Rows(table.owned().values, device), table.columns
        checks.limit(self, len(rows), MAX_ROWS, "rows", f"Use a sample, or Bayesian{type(self).__name__}.")
        machine = self._machine(target_vector(self, y, len(rows)), device)
        with torch.no_grad():
            given: Any = self._kernel(columns)._resolved(columns).to(device).eval()
            start_periods(given, machine.y, lambda trial: base_kernels(trial, rows, normalize=False))
            kernels = [kernel.to(device) for kernel in base_kernels(given, rows, normalize)]

        def record(loss: float) -> None:
            run.steps += 1
            run.record([loss])

        return Problem(
            kernels,
            rows,
            columns,
            machine,
            task=self._task,
            kernels_given=self.kernels is not None,
            cache_bytes=cache_bytes,
            on_record=record,
        )

    def _refit(self, problem: Problem, kernel: Sum) -> Solution:
        """Fit the machine to the learned kernel, and set the fitted attributes."""
        parts = kernel.parts
        of_base_kernels = len(parts) == len(problem.kernels) and all(
            map(operator.is_, parts, problem.kernels)
        )
        if not of_base_kernels:
            problem._cache_bytes = 0  # the matrices are read only once more
            problem = problem.with_kernels(parts)
        self.kernel_ = kernel._with_parts(problem.kernels).to(problem.y.device)
        self.kernel_.zero_grad()
        self.kernel_names_, self.kernel_weights_ = kernel.names, kernel.weights.cpu().numpy()
        self._diagonals = diagonals(problem.kernels, problem._rows)
        gram = problem.gram(self.kernel_weights_)
        solution = problem.solve(gram)
        self._expansion = Expansion(self.kernel_, problem._rows, solution)
        self._keep(problem, gram, solution, of_base_kernels)
        return solution

    def summary(self) -> pd.DataFrame:
        """Each kernel's `share` of |weight| × mean training diagonal, largest first, and its `weight`.

        The index is ("kernel", name), as in the Bayesian estimators.
        """
        check_is_fitted(self)
        sizes = np.abs(self.kernel_weights_) * self._diagonals[0]
        columns = {"share": sizes / (sizes.sum() or 1.0), "weight": self.kernel_weights_}
        return Summary.of(kernel=(self.kernel_names_, columns))

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn; `strategy__p` also reaches a strategy that was given by name."""
        if any(name.startswith("strategy__") for name in params):
            self.strategy = settings.strategy(params.pop("strategy", self.strategy), self._task)
        return super().set_params(**params)

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        device = self._expansion.intercept.device
        if sparse.issparse(X):
            rows, columns = self._sparse_rows(X, device, reset=False), self._schema.columns
        else:
            table = self._schema.read(self, X).owned()
            rows, columns = Rows(table.values, device), table.columns
        return self._expansion.scores(rows, columns).cpu().numpy()

    def _sparse_rows(self, X: Any, device: torch.device, reset: bool) -> Rows:
        X = validate_data(self, X, reset=reset, accept_sparse="csc", dtype=np.float64)
        return Rows(sparse.csc_array(X), device)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
