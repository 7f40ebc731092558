"""The radius-margin bound of Chapelle, Vapnik, Bousquet & Mukherjee (2002)."""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

import bayeskern as bk
from bayeskern import checks
from bayeskern.mkl import SVM, Solution
from bayeskern_mkl.family import MAX_ROWS
from bayeskern_mkl.hard_margin import minimize


@dataclass(eq=False, repr=False)
class RadiusMargin(bk.Strategy):
    """Minimise R²|w|²/rows over the kernels' parameters, their weights and, unless it was given, C.

    The bound is for the squared hinge, which becomes the SVM's loss. With no kernels it tunes one RBF width.

    Parameters
    ----------
    tol : float, default=1e-4
        It stops once five steps together lower the bound by less than this share.
    max_steps : int, default=200
        A limit on the number of steps.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = abs(X[:, 0]) > 0.7  # only the first column matters
    >>> strategy = bk.strategies.RadiusMargin(tol=0.01)
    >>> model = bk.MKLClassifier(strategy=strategy, random_state=0).fit(X, y)
    >>> bool(model.score(X, y) > 0.9)
    True
    """

    tasks = ("classification",)
    _: KW_ONLY
    tol: float = 1e-4
    max_steps: int = 200

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        checks.limit(self, len(problem.y), MAX_ROWS, "rows", "Learn the kernel on a sample.")
        return minimize(problem, radius_margin, self.tol, self.max_steps)


def radius_margin(gram: Tensor, solution: Solution, svm: SVM) -> Tensor:
    """Both factors are maxima, so their gradients are those at a fixed c and β."""
    c = solution.coefficients
    squared_norm = (c * (2 * svm.y - gram @ c)).sum()
    beta = _centre_of_ball(gram.detach(), svm.tolerance)
    squared_radius = beta @ gram.diagonal() - beta @ gram @ beta
    return squared_radius * squared_norm / c.numel()


def _centre_of_ball(gram: Tensor, tolerance: float) -> Tensor:
    """The β on the simplex that maximises Σ βᵢKᵢᵢ − βᵀKβ.

    That is ½βᵀDβ for the squared distances D, which is the one-class SVM's problem for the matrix −D.
    """
    from sklearn.svm import OneClassSVM  # slow to import

    distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    svm = OneClassSVM(kernel="precomputed", nu=1 / len(gram), tol=tolerance)
    svm.fit((-distances / distances.max()).cpu().numpy())
    beta = torch.zeros_like(gram[0])
    beta[svm.support_] = gram.new_tensor(svm.dual_coef_[0])
    return beta
