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

    Args:
        p: at least 1.
        tol: on the duality gap, relative to the objective.
        max_steps: the most solves of the machine.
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
