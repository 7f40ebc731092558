"""Support vector machines, solved by libsvm."""

import copy
import math
import warnings
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from bayeskern.mkl.calibration import Calibration
from bayeskern.mkl.machine import (
    ROUNDING,
    TUNING_ROWS,
    Dual,
    Machine,
    Solution,
    feature_variance,
    held_out_scores,
    rank_in_class,
)

HARD = 1e12  # a bound on α that is never reached
MAX_ITERATIONS = 2_000_000
JUST_BELOW = 1 - 1e-9  # times the limit of ν, at which libsvm fails

# The search for C.
C_FACTOR, C_POWERS = 3.0, range(-4, 9)  # it tries these powers of the factor, over the features' variance
IMPROVED = 0.998  # it goes on while a step brings the loss below this share
TRIAL_TOLERANCE = 1e-3


class SVM(Machine):
    """One support vector machine for each column of `y`.

    Parameters
    ----------
    y : Tensor
        A column of ±1 for each class against the rest.
    C : float, default=None
        The cost of a margin error. By default it is chosen on the first matrix that is solved.
    loss : {'hinge', 'squared_hinge'}, default='hinge'
        The squared hinge is the hard margin on K + I/C.
    nu : float, default=None
        If it is given, the ν-SVM is fitted, and this takes the place of `C`.
    row_weights : Tensor, default=None
        A factor on each row's C.
    tolerance : float, default=1e-6
        The tolerance at which libsvm stops.

    Examples
    --------
    >>> import torch, bayeskern as bk
    >>> bk.mkl.SVM(torch.tensor([[1.0], [-1.0]]), C=10.0).solve(torch.eye(2)).coefficients.tolist()
    [[1.0], [-1.0]]
    """

    def __init__(
        self,
        y: Tensor,
        C: float | None = None,
        loss: str = "hinge",
        nu: float | None = None,
        row_weights: Tensor | None = None,
        tolerance: float = 1e-6,
    ) -> None:
        super().__init__(y)
        self.C, self.loss, self.nu, self.tolerance = C, loss, nu, tolerance
        self.row_weights = y.new_ones(len(y)) if row_weights is None else row_weights
        if nu is not None and nu >= (limit := self._nu_limit(slice(None))):
            raise ValueError(f"nu must be below {limit:.3g}, twice the smallest class's share; got {nu}.")

    @property
    def settings(self) -> dict[str, Any]:
        return {"C": self.C} if self.nu is None else {"nu": self.nu}

    def dual(self, rows: Any = slice(None)) -> Dual:
        y, weights = self.y[rows], self.row_weights[rows, None]
        gain, ridge, total = y, torch.zeros_like(weights), None
        if self.nu is not None:
            gain, bound = torch.zeros_like(y), weights / weights.sum()
            total = min(self.nu, JUST_BELOW * self._nu_limit(rows))  # a fold may allow less
        elif self.C is None:
            raise RuntimeError("C is chosen by the first solve, so call solve before dual.")
        elif self.loss == "hinge":
            bound = self.C * weights
        else:
            ridge, bound = 1 / (self.C * weights), torch.full_like(weights, torch.inf)
        return Dual(gain, ridge, torch.where(y < 0, -bound, 0), torch.where(y > 0, bound, 0), True, total)

    def solve(self, gram: Tensor, rows: Any = slice(None)) -> Solution:
        if self.C is None and self.nu is None:
            self.C = self._best_C(gram)
        dual = self.dual(rows)
        matrix = gram + dual.ridge[:, 0].diag() if dual.ridge.any() else gram
        weights = self.row_weights[rows].cpu().numpy()
        with config_context(assume_finite=True, skip_parameter_validation=True), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the solution carries it
            array = matrix.contiguous().numpy(force=True)
            fits = [self._libsvm(array, y, weights, dual.total) for y in self.y[rows].cpu().numpy().T]
        c, intercept, margin, converged = (
            gram.new_tensor(np.array(part)) for part in zip(*fits, strict=True)
        )
        return dual.solution(
            gram, c.mT.contiguous(), intercept, margin=margin, converged=bool(converged.all())
        )

    def _libsvm(
        self, gram: np.ndarray, y: np.ndarray, weights: np.ndarray, nu: float | None
    ) -> tuple[np.ndarray, float, float, bool]:
        c = np.zeros(len(y))
        if abs(y.sum()) == len(y):  # a fold that misses a rare class
            return c, y[0], 1.0, True
        from sklearn.svm import SVC, NuSVC  # slow to import

        options = {"kernel": "precomputed", "max_iter": MAX_ITERATIONS, "tol": self.tolerance}
        options["random_state"] = 0  # it has no effect, but None would draw from NumPy's global generator
        if nu is None:
            svm = SVC(C=self.C if self.loss == "hinge" else HARD, **options).fit(gram, y, weights)
        else:
            try:
                svm = NuSVC(nu=nu, **options).fit(gram, y, weights)
            except ValueError:
                raise ValueError(
                    f"nu={self.nu} leaves no margin on these data. Raise it, or use C."
                ) from None
        c[svm.support_] = svm.dual_coef_[0]
        margin = 1.0 if nu is None else nu / np.abs(c).sum()  # libsvm has divided by it
        return margin * c, margin * svm.intercept_[0], margin, svm.fit_status_ == 0

    def _nu_limit(self, rows: Any) -> float:
        """Twice the smallest share of a class, among the classes that these rows hold."""
        weights = self.row_weights[rows]
        imbalance = (weights @ self.y[rows]).abs() / weights.sum()
        return 1 - float(torch.where(imbalance < 1 - ROUNDING, imbalance, 0).max())

    def _best_C(self, gram: Tensor) -> float:
        """Walk over powers of 3 while the calibrated, cross-validated log loss falls."""
        rows = np.flatnonzero(rank_in_class(self.y) % math.ceil(len(gram) / TUNING_ROWS) == 0)
        trial, unit, losses = copy.copy(self), 1 / feature_variance(gram), {}
        trial.tolerance = TRIAL_TOLERANCE

        def loss(power: int) -> float:
            if power not in losses:
                trial.C = unit * C_FACTOR**power
                scores = held_out_scores(trial, gram, rows)
                losses[power] = Calibration(scores, self.y[rows], self.row_weights[rows]).loss
            return losses[power]

        best = 0
        for direction in (1, -1):
            while best + direction in C_POWERS and loss(best + direction) < IMPROVED * loss(best):
                best += direction
        return unit * C_FACTOR**best
