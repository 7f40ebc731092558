"""Kernel ridge regression with a learned kernel."""

from typing import Any

import numpy as np
import torch
from sklearn.base import RegressorMixin

from bayeskern import checks
from bayeskern.data.targets import numeric_target
from bayeskern.estimators.mkl import MKLEstimator
from bayeskern.glossary import documented
from bayeskern.mkl.machine import Machine
from bayeskern.mkl.ridge import Ridge


@documented
class MKLRegressor(RegressorMixin, MKLEstimator):
    """Kernel ridge regression whose kernel a strategy learns. For intervals, give `kernel_` to a GP.

    Parameters
    ----------
    ridge : float
        The penalty λ in (K + λI)⁻¹y. By default it is chosen by leave-one-out error on the starting kernel.
    fit_intercept : bool
        Whether to learn a constant as well.

    Attributes
    ----------
    kernel_, kernel_names_, kernel_weights_, fit_report_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = [[x] for x in range(20)], [2 * x for x in range(20)]
    >>> bk.MKLRegressor(["RBF", "Linear"]).fit(X, y).predict([[2.5], [10]]).round().tolist()
    [5.0, 20.0]
    """

    _task = "regression"
    ridge: float | None
    fit_intercept: bool

    def __init__(
        self,
        kernels: Any = None,
        strategy: Any = "LpNorm",
        *,
        ridge: float | None = None,
        fit_intercept: bool = True,
        normalize: bool = True,
        cache_size: float = 1024,
        device: Any = "auto",
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())

    def _machine(self, y: np.ndarray, device: torch.device) -> Machine:
        ridge = None if self.ridge is None else checks.number("ridge", self.ridge)
        targets = numeric_target(y, minds_strays=True).to(device)[:, None]
        return Ridge(targets, ridge, checks.flag("fit_intercept", self.fit_intercept))

    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each row."""
        return self._scores(X)[:, 0]
