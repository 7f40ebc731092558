"""Cortes, Mohri & Rostamizadeh (2009), "Learning non-linear combinations of kernels"."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

import bayeskern as bk
from bayeskern_mkl.descent import descend
from bayeskern_mkl.l2_krr import ball


@dataclass(eq=False, repr=False)
class PolynomialCombination(bk.Strategy):
    """(Σ μₖkₖ)², which holds the product of every two kernels, with μ in `L2KRR`'s set. It is not convex.

    Parameters
    ----------
    mu0 : float, sequence or dict, default=None
        The centre μ₀ of the allowed weights: one number, or one for each kernel, in order or by name. By
        default it is the plain average.
    radius : float, default=1.0
        The largest distance |μ − μ₀|.
    tol : float, default=1e-6
        It stops once a few steps gain less than this share of the objective.
    max_steps : int, default=200
        A limit on the number of steps.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> kernels = [bk.kernels.RBF().on(0), bk.kernels.RBF().on(1)]
    >>> model = bk.MKLRegressor(kernels, bk.strategies.PolynomialCombination()).fit(X, y)
    >>> bool(model.score(X, y) > 0.9)
    True
    """

    mu0: Any = None
    radius: float = 1.0
    _: KW_ONLY
    tol: float = 1e-6
    max_steps: int = 200

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        mu0, radius = ball(problem, self.mu0, self.radius)

        def objective(u: np.ndarray) -> tuple[float, Callable[[], np.ndarray]]:
            gram = problem.gram(mu0 + radius * u)
            solution = problem.solve(gram.square())
            c = solution.coefficients
            return solution.objective, lambda: -2 * radius * problem.inner_products(c @ c.mT * gram)

        def project(u: np.ndarray) -> np.ndarray:
            u = u.clip(min=0)  # J falls with every weight, so none goes below μ₀
            return u / max(1.0, float(np.linalg.norm(u)))

        start = np.ones(len(mu0))
        u = descend(problem, objective, start, project, tol=self.tol, max_steps=self.max_steps, reach=1.0)
        problem.report(inner_weights=pd.Series(mu0 + radius * u, problem.names))
        return (problem.combination(mu0 + radius * u) ** 2).named("squared sum")
