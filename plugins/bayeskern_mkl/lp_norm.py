"""Kloft, Brefeld, Sonnenburg & Zien (2011)."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

import bayeskern as bk
from bayeskern import checks
from bayeskern_mkl.convex import Search, norm

FLOOR = 1e-12  # relative to the largest weight: a zero could never revive


@dataclass(eq=False, repr=False)
class LpNorm(bk.Strategy):
    """Weights μ ≥ 0 with |μ|ₚ ≤ 1. p = 1 selects kernels, and a large p nears their plain sum.

    Parameters
    ----------
    p : float, default=2.0
        The order of the norm, which is at least 1.
    tol : float, default=1e-4
        It stops once the duality gap is below this share of the objective.
    max_steps : int, default=2000
        A limit on how many times the machine is solved.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> kernels = [bk.kernels.RBF().on(0), bk.kernels.RBF().on(1)]
    >>> model = bk.MKLRegressor(kernels, bk.strategies.LpNorm(p=1)).fit(X, y)
    >>> model.kernel_weights_.round(1).tolist()
    [1.0, 0.0]
    """

    p: float = 2.0
    _: KW_ONLY
    tol: float = 1e-4
    max_steps: int = 2000

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        p = self.p if self.p == math.inf else checks.number("p", self.p, 1, closed=True)
        conjugate = math.inf if p == 1 else 1 / (1 - 1 / p)
        search = Search(problem, self.tol, self.max_steps, lambda q: norm(q, conjugate))
        ones = np.ones(len(problem.kernels))
        search.at(ones / norm(ones, p))
        previous, run = np.zeros(len(ones)), 0
        while search.goes_on:
            # μ ∝ (μ²q)^(1/(p + 1)) never raises J. Nesterov's momentum in log μ is added while it pays.
            logs = (2 * np.log(search.best.weights) + np.log(search.best.q.clip(min=1e-300))) / (p + 1)
            logs -= np.log(norm(np.exp(logs - logs.max()), p)) + logs.max()
            pushed = logs + run / (run + 3) * (logs - previous).clip(-1, 1)
            weights = np.exp(pushed - pushed.max()).clip(min=FLOOR)
            if search.at(weights / norm(weights, p)) is search.best:
                previous, run = logs, run + 1
            elif run:
                run = 0
            else:
                break
        return search.sparse_result() if p == 1 else search.result()
