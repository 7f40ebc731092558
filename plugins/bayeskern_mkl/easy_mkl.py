"""Aiolli & Donini (2015)."""

from dataclasses import dataclass

import numpy as np
import torch

import bayeskern as bk
from bayeskern import checks


@dataclass(eq=False, repr=False)
class EasyMKL(bk.Strategy):
    """Each weight is the squared distance, under its kernel, between a point of each class's convex hull.

    Parameters
    ----------
    lam : float, default=0.1
        Near 0 the two points are the nearest pair under the plain sum of the kernels; at 1 they are the
        classes' means.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = abs(X[:, 0]) > 0.7  # only the first column matters
    >>> kernels = [bk.kernels.RBF().on(0), bk.kernels.RBF().on(1)]
    >>> model = bk.MKLClassifier(kernels, bk.strategies.EasyMKL()).fit(X, y)
    >>> model.kernel_weights_.round(1).tolist()
    [0.8, 0.2]
    """

    tasks = ("classification",)
    lam: float = 0.1

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        lam, y = checks.number("lam", self.lam, high=1), problem.y
        gram = problem.gram(np.full(len(problem.kernels), 1 - lam))
        # The γ that minimises γᵀY((1 − λ)K + λI)Yγ is the hard-margin SVM's α, scaled to sum to 1 in a class.
        solution = bk.mkl.SVM(y, C=1.0, loss="squared_hinge").solve(gram / lam)
        c = 2 * solution.coefficients / solution.coefficients.abs().sum(0)
        image = gram @ c + lam * c
        objective = float((c * image).sum())
        nearest = sum(torch.where(y == side, y * image, torch.inf).amin(0) for side in (-1, 1))
        gap = max(2 * (objective - float(torch.as_tensor(nearest).sum())), 0.0)
        problem.report(converged=solution.converged, objective=objective, duality_gap=gap)
        distances = problem.quadratic_forms(c)
        weights = distances if distances.any() else np.ones(len(distances))
        return problem.combination(weights / weights.sum())
