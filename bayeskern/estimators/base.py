"""What all estimators share: arguments kept as given, and a fit that is all or nothing."""

import copy
import warnings
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from bayeskern.estimators import settings


class Estimator(BaseEstimator):
    device: Any
    random_state: Any
    verbose: bool | str

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments as they are, which is all that scikit-learn allows it to do."""
        self.__dict__.update({name: arguments[name] for name in self._get_param_names()})

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to a table as it is: no scaling or encoding is needed. A failed fit changes nothing."""
        worker = copy.copy(self)
        worker.__dict__.update(copy.deepcopy(self.get_params(deep=False)))
        worker._fit(X, y, settings.seed(getattr(self, "random_state", 0)))
        worker.__dict__.update(self.get_params(deep=False))
        self.__dict__ = worker.__dict__
        report = getattr(self, "fit_report_", None)
        if report and not report.converged and getattr(self, report.stopped_by, None) is None:
            warnings.warn(
                f"{report} Predictions may be poor; see fit_report_.", ConvergenceWarning, stacklevel=2
            )
        return self

    def _fit(self, X: Any, y: Any, seed: int) -> None:
        """Fit a private copy of the estimator, and set its `kernel_` and, if it iterates, `fit_report_`."""
        raise NotImplementedError

    def __sklearn_clone__(self) -> Self:
        # One copy of all the arguments keeps shared parameters shared.
        return type(self)(**copy.deepcopy(self.get_params(deep=False)))

    def __sklearn_is_fitted__(self) -> bool:
        return "kernel_" in vars(self)
