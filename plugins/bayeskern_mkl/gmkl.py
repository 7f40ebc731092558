"""Generalised multiple kernel learning, of Varma & Babu (2009)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

import bayeskern as bk
from bayeskern_mkl import checks
from bayeskern_mkl.descent import descend
from bayeskern_mkl.family import MAX_ROWS, Family


@dataclass(eq=False, repr=False)
class GMKL(bk.Strategy):
    """x"""

    product: str = "gaussian"
    degree: int = 2
    penalty: float = 1.0
    tol: float = 1e-4
    max_iter: int = 200

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        checks.limit(self, len(problem.y), MAX_ROWS, "rows", "Learn the kernel on a sample.")
        coordinates = problem.coordinates()
        variances = coordinates.x.square().mean(0)
        mu = variances / (2 * variances.sum().clamp_min(1))
        def matrix(x, z):
            if self.product == "polynomial":
                return (1 + (mu * x) @ z.mT) ** self.degree
            return (2 * (mu * x) @ z.mT - (x.square() @ mu)[:, None] - z.square() @ mu).exp()
        family = Family(matrix, coordinates.x, [mu])
        J, g = family.objective(problem, family.start)
        sigma = self.penalty * 2 * family.start @ np.abs(g()) if self.penalty > 0 else -self.penalty * 2 * J

        def objective(point):
            value, gradient = family.objective(problem, point)
            return value + sigma * point.sum(), lambda: gradient() + sigma

        best = descend(problem, objective, family.start, lambda p: p.clip(min=0), tol=self.tol, max_iter=self.max_iter, reach=1/8)
        problem.report(column_weights=dict(enumerate(best)))
        kept = np.flatnonzero(best>0)
        if not len(kept): return bk.kernels.Constant()
        k = bk.kernels.RBF((2*best[kept])**-.5) if self.product=="gaussian" else bk.kernels.Polynomial(self.degree,best[kept],1.0,0.0)
        return coordinates.kernel(k.on(kept))
