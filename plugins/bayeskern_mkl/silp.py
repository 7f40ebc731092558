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
    """Weights on the simplex, by cutting planes.

    Parameters
    ----------
    tol : float, default=1e-5
        It stops once the duality gap is below this share of the objective.
    max_steps : int, default=1000
        A limit on how many times the machine is solved.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> kernels = [bk.kernels.RBF().on(0), bk.kernels.RBF().on(1)]
    >>> model = bk.MKLRegressor(kernels, bk.strategies.SILP()).fit(X, y)
    >>> model.kernel_weights_.round(1).tolist()
    [1.0, 0.0]
    """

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
