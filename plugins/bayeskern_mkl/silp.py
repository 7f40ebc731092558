"""Sonnenburg, Rätsch, Schäfer & Schölkopf (2006)."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

import bayeskern as bk
from bayeskern import checks
from bayeskern_mkl.convex import Search
from bayeskern_mkl.planes import Planes
from bayeskern_mkl.uniform import centre_of_simplex

MAX_KERNELS = 2000


@dataclass(eq=False, repr=False)
class SILP(bk.Strategy):
    """Weights on the simplex, by cutting planes. `tol` and `max_steps` are as in `LpNorm`."""

    _: KW_ONLY
    tol: float = 1e-5
    max_steps: int = 1000

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        count = len(problem.kernels)
        checks.limit(self, count, MAX_KERNELS, "kernels", "For more, use LpNorm(p=1).")
        search = Search(problem, self.tol, self.max_steps, np.max)
        point = search.at(centre_of_simplex(problem))
        planes = Planes(search, np.eye(count), np.ones(count), (0, 1))
        while search.goes_on:
            planes.add_tangent(point)
            if (weights := planes.minimum()) is None:
                break
            point = search.at(search.towards(weights))
        return search.sparse_result()
