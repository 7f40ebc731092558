"""Bayesian multiple kernel learning: a GP with a posterior over the weights of its kernels."""

import math
from typing import Any

from bayeskern.estimators import settings
from bayeskern.estimators.bayesian import Task
from bayeskern.estimators.classifier import BayesianClassifier
from bayeskern.estimators.many_kernels import ManyKernels
from bayeskern.estimators.regressor import BayesianRegressor
from bayeskern.estimators.shallow import ShallowEstimator
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.discrete import Categorical
from bayeskern.kernels.dot_product import Linear
from bayeskern.kernels.stationary import Matern
from bayeskern.kernels.sum import Sum
from bayeskern.models.weights import PRIORS, WeightPosterior
from bayeskern.parameters import Parameter, fixed
from bayeskern.priors import Prior
from bayeskern.table import Column


class _BayesianMKL(ManyKernels, ShallowEstimator):
    prior: str
    _exact_rows = 1000

    def _default_kernels(self, columns: tuple[Column, ...]) -> list[Kernel]:
        shapes = [Matern(nu=2.5).named("smooth"), Matern(nu=0.5).named("rough"), Linear().named("linear")]
        return shapes + [Categorical().on(column.name) for column in columns if column.levels is not None]

    def _cold_start(self, task: Task) -> tuple[Sum, WeightPosterior]:
        prior = settings.choice("prior", self.prior, PRIORS)
        kernel = task.kernel.started(task.x, task.variance)
        kernel = kernel.with_weights(
            fixed(1.0) for _ in kernel.parts
        )  # the posterior's draws take their place
        if self.kernels is None:
            _keep_near_start(kernel)
        return kernel, WeightPosterior(prior, len(kernel.parts), task.x, task.variance)


class BayesianMKLRegressor(_BayesianMKL, BayesianRegressor):
    """Regression that averages over a posterior on kernel weights. `summary()` gives each kernel's share.

    Args:
        kernels: a list of kernels, a dict of them by name, or a sum; weights written into them are ignored.
            By default a smooth, a rough and a linear kernel, and one for each text column.
        prior: `"dirichlet"`, `"lognormal"` or `"horseshoe"`.
        inference: as in `GPRegressor`, but `"auto"` is exact only up to 1,000 rows.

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
        distributed: bool | str = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())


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
        distributed: bool | str = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())


def _keep_near_start(kernel: Kernel) -> None:
    """A log-normal prior with its mode at each starting value: so many free lengthscales would overfit."""
    for parameter in kernel.modules():
        if isinstance(parameter, Parameter) and not parameter.is_fixed:
            loc = (parameter.start.log() + 1).tolist()
            parameter.prior = Prior("LogNormal", {"loc": loc, "scale": 1.0}, 0.0, math.inf)
