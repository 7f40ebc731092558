"""Bayesian multiple kernel learning: a GP with a posterior over the weights of its kernels."""

import math
from collections.abc import Mapping
from typing import Any, Self

from bayeskern.estimators import settings
from bayeskern.estimators.base import Task
from bayeskern.estimators.classifier import BayesianClassifier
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


class _BayesianMKL(ShallowEstimator):
    kernels: Any
    prior: str
    _exact_rows = 1000

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """As in scikit-learn; `kernels__NAME__lengthscale` reaches into a dict, or a list by position."""
        listed = self._listed_kernels() if deep else {}
        nested = {prefix + name: v for prefix, k in listed.items() for name, v in k.get_params().items()}
        return super().get_params(deep) | nested

    def set_params(self, **params: Any) -> Self:
        self.kernels = params.pop("kernels", self.kernels)
        for prefix, kernel in self._listed_kernels().items():
            if own := {k.removeprefix(prefix): params.pop(k) for k in list(params) if k.startswith(prefix)}:
                kernel.set_params(**own)
        if not isinstance(self.kernels, Kernel) and (
            lost := [k for k in params if k.startswith("kernels__")]
        ):
            raise ValueError(f"Unknown setting {lost[0]!r}; there are {sorted(self.get_params())}.")
        return super().set_params(**params)

    def _listed_kernels(self) -> dict[str, Kernel]:
        kernels = dict(enumerate(self.kernels)) if isinstance(self.kernels, list | tuple) else self.kernels
        items = kernels.items() if isinstance(kernels, Mapping) else ()
        return {f"kernels__{key}__": kernel for key, kernel in items if isinstance(kernel, Kernel)}

    def _kernel(self, columns: tuple[Column, ...]) -> Kernel:
        if self.kernels is None:
            return Sum(_default_kernels(columns))
        if isinstance(self.kernels, Mapping):
            terms = [settings.kernel(kernel).named(str(name)) for name, kernel in self.kernels.items()]
        elif isinstance(self.kernels, list | tuple):
            terms = [settings.kernel(kernel) for kernel in self.kernels]
        else:
            return settings.kernel(self.kernels)
        if not terms:
            raise ValueError("kernels is empty. Give at least one kernel, or None for the default set.")
        return Sum([k.parts[0] if isinstance(k, Sum) and len(k.parts) == 1 else k for k in terms])

    def _start(self, task: Task) -> tuple[Sum, WeightPosterior]:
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
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())


def _default_kernels(columns: tuple[Column, ...]) -> list[Kernel]:
    shapes = [Matern(nu=2.5).named("smooth"), Matern(nu=0.5).named("rough"), Linear().named("linear")]
    return shapes + [
        Categorical().on(column.name if isinstance(column.name, str) else position)
        for position, column in enumerate(columns)
        if column.levels is not None
    ]


def _keep_near_start(kernel: Kernel) -> None:
    """A log-normal prior with its mode at each starting value: so many free lengthscales would overfit."""
    for parameter in kernel.modules():
        if isinstance(parameter, Parameter) and not parameter.is_fixed:
            loc = (parameter.start.log() + 1).tolist()
            parameter.prior = Prior("LogNormal", {"loc": loc, "scale": 1.0}, 0.0, math.inf)
