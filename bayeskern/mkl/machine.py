"""`Machine`: the inner problem, which fits a predictor for one kernel matrix."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

FOLDS = 5
TUNING_ROWS = 2000  # on which C or the ridge is chosen
ROUNDING = 1e-12


@dataclass
class Solution:
    """A fitted predictor, f = (Kc + intercept)/margin.

    Parameters
    ----------
    coefficients, intercept : Tensor
        The coefficients c, with a column for each output, and each output's constant.
    objective : float
        J(K) = max over c of linear(c) − cᵀKc, summed over the outputs: twice an SVM's dual, or
        yᵀ(K + λI)⁻¹y. So J is convex in K, and its gradient is −ccᵀ.
    linear : float, default=0.0
        The value of linear(c). For every other matrix K', J(K') ≥ `linear` − cᵀK'c.
    margin : Tensor or float, default=1.0
        The divisor of the scores, which differs from one in a ν-SVM.
    converged : bool, default=True
        Whether the solver reached its tolerance.

    Examples
    --------
    >>> import torch, bayeskern as bk
    >>> bk.mkl.Solution(torch.ones(2, 1), torch.ones(1), objective=0.0).scores(torch.eye(2)).tolist()
    [[2.0], [2.0]]
    """

    coefficients: Tensor
    intercept: Tensor
    objective: float
    linear: float = 0.0
    margin: Tensor | float = 1.0
    converged: bool = True

    def scores(self, gram: Tensor) -> Tensor:
        return (gram @ self.coefficients + self.intercept) / self.margin


class Dual(NamedTuple):
    """linear(c) = 2⟨gain, c⟩ − ⟨ridge, c²⟩, over lower ≤ c ≤ upper.

    Each column of c sums to zero if `balanced`, and has yᵀc = `total` if that is given.
    """

    gain: Tensor
    ridge: Tensor
    lower: Tensor
    upper: Tensor
    balanced: bool = True
    total: float | None = None

    def linear(self, c: Tensor) -> float:
        return float((c * (2 * self.gain - self.ridge * c)).sum())

    def solution(self, gram: Tensor, c: Tensor, intercept: Tensor, **details: Any) -> Solution:
        linear = self.linear(c)
        return Solution(c, intercept, linear - float((c * (gram @ c)).sum()), linear, **details)


class Machine:
    """The base of the predictors that are fitted to one kernel matrix. A subclass defines `solve` and `dual`.

    Parameters
    ----------
    y : Tensor
        A column for each output: the target, or ±1 for each class against the rest.

    Examples
    --------
    >>> import bayeskern as bk
    >>> class KernelAverage(bk.mkl.Machine):
    ...     def solve(self, gram, rows=slice(None)):
    ...         return bk.mkl.Solution(self.y[rows] / len(gram), self.y.new_zeros(1), objective=0.0)
    """

    def __init__(self, y: Tensor) -> None:
        self.y = y

    def solve(self, gram: Tensor, rows: Any = slice(None)) -> Solution:
        """Fit `y[rows]`, whose kernel matrix is `gram`. Cross-validation passes the rows of a fold."""
        raise NotImplementedError

    def dual(self, rows: Any = slice(None)) -> Dual:
        raise NotImplementedError

    @property
    def settings(self) -> dict[str, Any]:
        """What the fit's report says about this machine."""
        return {}


def class_of(y: Tensor) -> Tensor:
    return y.argmax(1) if y.shape[1] > 1 else (y[:, 0] > 0).long()


def rank_in_class(y: Tensor) -> np.ndarray:
    """Each row's place among those of its class. Folds that are cut by it keep the classes' proportions."""
    members = torch.nn.functional.one_hot(class_of(y))
    return ((members.cumsum(0) - 1) * members).sum(1).cpu().numpy()


def held_out_scores(machine: Machine, gram: Tensor, rows: np.ndarray) -> Tensor:
    """A classifier's cross-validated scores on `rows` of the training matrix."""
    folds, scores = rank_in_class(machine.y[rows]) % FOLDS, torch.zeros_like(machine.y[rows])
    for fold in np.unique(folds):
        train, test = rows[folds != fold], rows[folds == fold]
        if len(train):
            solution = machine.solve(submatrix(gram, train, train), train)
            scores[folds == fold] = solution.scores(submatrix(gram, test, train))
    return scores


def submatrix(gram: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    return gram[torch.from_numpy(rows)[:, None], torch.from_numpy(columns)]


def feature_variance(gram: Tensor) -> float:
    """The rows' variance in feature space: the scale against which C and the ridge are measured."""
    size = float(gram.diagonal().mean())
    variance = size - float(gram.mean())
    return variance if variance > ROUNDING * size else size or 1.0
