"""A support vector machine with a learned kernel."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from bayeskern import checks
from bayeskern.data.known import class_weights
from bayeskern.data.targets import class_indices, classes_of
from bayeskern.estimators import settings
from bayeskern.estimators.mkl import MKLEstimator
from bayeskern.glossary import documented
from bayeskern.mkl.bounds import Margins
from bayeskern.mkl.calibration import Calibration
from bayeskern.mkl.machine import Machine, Solution, held_out_scores
from bayeskern.mkl.problem import Problem
from bayeskern.mkl.svm import SVM


@documented
class MKLClassifier(ClassifierMixin, MKLEstimator):
    """An SVM whose kernel a strategy learns. Several classes are one-against-rest on one kernel.

    Parameters
    ----------
    C : float
        The cost of a margin error. By default it is chosen by cross-validation on the starting kernel.
    loss : {'hinge', 'squared_hinge'}
        The SVM's loss.
    nu : float
        If it is given, the ν-SVM is fitted, and this takes the place of `C`.
    class_weight : 'balanced' or dict
        A positive weight for each label. It tilts the probabilities too.

    Attributes
    ----------
    kernel_, kernel_names_, kernel_weights_, fit_report_, classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = [[x] for x in range(20)], 10 * ["low"] + 10 * ["high"]
    >>> bk.MKLClassifier(["RBF", "Linear"]).fit(X, y).predict([[2], [17]]).tolist()
    ['low', 'high']
    """

    _task = "classification"
    C: float | None
    loss: str
    nu: float | None
    class_weight: Any

    def __init__(
        self,
        kernels: Any = None,
        strategy: Any = "LpNorm",
        *,
        C: float | None = None,
        loss: str = "hinge",
        nu: float | None = None,
        class_weight: Any = None,
        normalize: bool = True,
        cache_size: float = 1024,
        device: Any = "auto",
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())

    def _machine(self, y: np.ndarray, device: torch.device) -> Machine:
        loss = checks.choice("loss", self.loss, ["hinge", "squared_hinge"])
        C, nu = (None if v is None else checks.number(k, v) for k, v in (("C", self.C), ("nu", self.nu)))
        if nu is not None and (C is not None or loss != "hinge"):
            raise ValueError("nu takes the place of C, and needs loss='hinge'. Give one of them.")
        self.classes_ = classes_of(y)
        indices = class_indices(y, self.classes_).to(device)
        signs = 2 * torch.nn.functional.one_hot(indices).double() - 1
        weights = class_weights(self.class_weight, self.classes_.tolist(), indices.bincount().tolist())
        self._row_weights = signs.new_tensor(weights)[indices]
        return SVM(signs[:, 1:] if len(self.classes_) == 2 else signs, C, loss, nu, self._row_weights)

    def _keep(self, problem: Problem, gram: Tensor, solution: Solution, of_base_kernels: bool) -> None:
        held_out = held_out_scores(problem.machine, gram, np.arange(len(gram)))
        self._calibration = Calibration(held_out, problem.y, self._row_weights)
        values = gram @ solution.coefficients
        fit = problem.y, values, solution.intercept, (solution.coefficients * values).sum(0).clamp_min(0)
        y, scores, intercept, norms = (tensor.cpu().numpy() for tensor in fit)
        weights = self.kernel_weights_.copy()
        self._margins = Margins(y, scores, intercept, norms, of_base_kernels, weights, *self._diagonals)

    def decision_function(self, X: Any) -> np.ndarray:
        """The SVM's scores: for the second of two classes, or a column for each of more."""
        scores = self._scores(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The label with the highest score."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, a column for each of `classes_`, calibrated on cross-validated scores."""
        scores = self._scores(X)
        return self._calibration.probabilities(scores)

    def bounds(self, margin: float | None = None, p: float = 2, level: float = 0.95) -> pd.DataFrame:
        """Upper bounds on the error for new rows, each of which holds with probability `level`.

        The row `"margin"` treats the kernel as fixed beforehand. `"L1"` and `"Lp"` also pay for learning the
        base kernels' weights. A bound of one or more is marked as `vacuous`.

        Parameters
        ----------
        margin : float, default=None
            The margin ρ, for a predictor of norm one. By default the bound pays for the best on a grid.
        p : float, default=2
            The norm in the row `"Lp"`; p/(p − 1) must be whole.
        level : float, default=0.95
            The probability with which each bound holds.
        """
        check_is_fitted(self)
        margin = None if margin is None else checks.number("margin", margin)
        return self._margins.bounds(margin, checks.number("p", p), settings.level(level))
