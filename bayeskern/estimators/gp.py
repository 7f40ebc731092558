"""Gaussian processes."""

from typing import Any

from bayeskern.engines import Engine
from bayeskern.estimators.classifier import BayesianClassifier
from bayeskern.estimators.one_kernel import OneKernel
from bayeskern.estimators.regressor import BayesianRegressor
from bayeskern.glossary import documented
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.stationary import Matern
from bayeskern.likelihoods import Likelihood


class _GP(OneKernel):
    def _default_kernel(self) -> Kernel:
        return Matern(nu=2.5)


@documented
class GPRegressor(_GP, BayesianRegressor):
    """Gaussian process regression, which averages over the left-out parameters if the rows are few.

    Attributes
    ----------
    kernel_, kernel_names_, kernel_weights_, likelihood_, model_, fit_report_
    noise_variance_, noise_scale_, degrees_of_freedom_, log_marginal_likelihood_, output_correlation_
    dispersion_, shape_, precision_
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> low, high = bk.GPRegressor().fit(X, np.sin(X[:, 0])).predict_interval([[1.0]])
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        inference: str | Engine = "auto",
        n_inducing: int | None = None,
        n_features: int | None = None,
        likelihood: str | Likelihood = "auto",
        noise_variance: Any = None,
        mean: Any = "constant",
        outputs: str = "independent",
        n_restarts: int = 0,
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


@documented
class GPClassifier(_GP, BayesianClassifier):
    """Gaussian process classification, for two or more classes.

    Attributes
    ----------
    kernel_, kernel_names_, kernel_weights_, likelihood_, model_, fit_report_
    classes_, thresholds_
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> bk.GPClassifier(max_steps=50).fit(X, X[:, 0] > 3).predict([[1.0], [5.0]])
    array([False,  True])
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        inference: str | Engine = "auto",
        n_inducing: int | None = None,
        n_features: int | None = None,
        likelihood: str | Likelihood = "auto",
        class_weight: Any = None,
        n_restarts: int = 0,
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
