"""Kernel ridge regression with a learned kernel."""

from typing import Any

import numpy as np
import torch
from sklearn.base import RegressorMixin

from bayeskern import checks
from bayeskern.data.targets import numeric_target
from bayeskern.estimators.mkl import MKLEstimator
from bayeskern.mkl.machine import Machine
from bayeskern.mkl.ridge import Ridge


class MKLRegressor(RegressorMixin, MKLEstimator):
    """Kernel ridge regression whose kernel a strategy learns. For intervals, give `kernel_` to a GP.

    Args:
        kernels: a list of kernels, a dict of them by name, or a sum. A list of columns in place of a kernel
            stands for an RBF kernel on them. By default a set that is built from the table.
        strategy: an instance, or one of the names in `bayeskern.available("strategies")`.
        ridge: λ in (K + λI)⁻¹y. By default it is chosen by leave-one-out error on the starting kernel.
        fit_intercept: whether to learn a constant as well.
        normalize: scale each kernel to a mean training diagonal of one. Otherwise written weights scale them.
        cache_size: megabytes of kernel matrices to keep. The rest are recomputed in blocks at each step.
        device, random_state, verbose: as in `GPRegressor`.

    Attributes:
        kernel_: the learned kernel, a sum of one or more terms.
        kernel_names_, kernel_weights_: those terms' names and weights.
        fit_report_: whether the strategy converged, its objective and any duality gap.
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
        targets = numeric_target(y).to(device)[:, None]
        return Ridge(targets, ridge, checks.flag("fit_intercept", self.fit_intercept))

    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each row."""
        return self._scores(X)[:, 0]
