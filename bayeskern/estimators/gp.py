"""Gaussian processes."""

from typing import Any

from bayeskern.estimators.classifier import BayesianClassifier
from bayeskern.estimators.one_kernel import OneKernel
from bayeskern.estimators.regressor import BayesianRegressor
from bayeskern.estimators.shallow import ShallowEstimator
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.stationary import Matern


class _GP(OneKernel, ShallowEstimator):
    _exact_rows = 3000

    def _default_kernel(self) -> Kernel:
        return Matern(nu=2.5)


class GPRegressor(_GP, BayesianRegressor):
    """Gaussian process regression, with point estimates of the kernel's parameters.

    Args:
        kernel: a kernel or its name; by default Matérn 5/2 with a lengthscale for each column.
        inference: `"exact"`, `"iterative"` (the exact GP without storing its matrix), `"sparse"` or
            `"features"`. `"auto"` is exact for Gaussian noise up to 3,000 rows, and otherwise sparse.
        n_inducing: for `"sparse"`; by default 128, or 256 above 1,000 rows.
        n_features: for `"features"`; by default 256.
        likelihood: `"gaussian"` (or `"auto"`), `"student_t"` for outliers, or `"poisson"` for counts.
        noise_variance: its starting value, `fixed(v)` or a `Parameter`; by default a tenth of y's variance.
            An array gives each row's known variance, as in `fit`. For `"student_t"` it is a squared scale.
        mean: `"constant"` (learned), `"zero"`, or a torch module of the raw columns.
        max_steps: a limit on optimiser steps; 0 keeps the starting values.
        max_time: a limit in seconds.
        batch_size: rows in a minibatch. Exact and iterative inference use them all.
        dtype: `"float32"` or `"float64"`, for minibatch training. By default it is float64, and in a
            deep GP float32. All else, outputs too, is float64.
        device: `"auto"` uses CUDA when there is one.
        random_state: an integer makes the fit repeatable.
        warm_start: whether `fit` starts from the last fit's parameters. Give it all the rows so far.
        checkpoint: a file in which `fit` keeps its progress. Run again, a killed fit resumes from it.
        distributed: `"auto"` shares the fit among the processes of a `torchrun` job; `False` fits alone.
        verbose: whether to show progress; `"auto"` does on a terminal or in a notebook.

    Attributes:
        kernel_: the fitted copy of the kernel, a sum of one or more terms.
        kernel_names_, kernel_weights_: those terms' names and weights.
        noise_variance_: in y's units squared; counts have none.
        log_marginal_likelihood_: after exact or iterative inference.
        fit_report_: whether the fit converged, its losses, its time and any jitter.
        model_: a module whose `model` and `guide` are Pyro programs.
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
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


class GPClassifier(_GP, BayesianClassifier):
    """Gaussian process classification, for two or more classes.

    Args:
        inference: `"sparse"` (which `"auto"` means) or `"features"`.
        likelihood: `"bernoulli"` (probit) or `"softmax"`; `"auto"` chooses by the number of classes.

    The other arguments are `GPRegressor`'s.
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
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
