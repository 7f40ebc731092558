"""Lanckriet, Cristianini, Bartlett, El Ghaoui & Jordan (2004): signed weights."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy.linalg import eigh

import bayeskern as bk
from bayeskern import checks
from bayeskern_mkl.convex import Search
from bayeskern_mkl.frobenius import inner_products, traces
from bayeskern_mkl.planes import Planes

MAX_ROWS, MAX_KERNELS = 2000, 200
SLACK = 1e-9  # how far below zero an eigenvalue may lie, relative to the mean diagonal
DEPENDENT = 1e-10  # combinations of the matrices with a smaller squared norm are left out
CUTS = 8  # the most negative eigenvalues that give a constraint in one round


@dataclass(eq=False, repr=False)
class SDP(bk.Strategy):
    """Weights of any sign whose matrix has a fixed trace, and is positive semi-definite on the training rows.

    Cutting planes solve the semi-definite programme: each v with vᵀKv < 0 gives a linear constraint.

    Parameters
    ----------
    trace : float, default=None
        The trace of the combined matrix; by default the mean of the kernels' traces.
    tol : float, default=1e-4
        It stops once the duality gap is below this share of the objective.
    max_steps : int, default=500
        A limit on how many times the machine is solved.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> kernels = [bk.kernels.RBF().on(0), bk.kernels.RBF().on(1)]
    >>> model = bk.MKLRegressor(kernels, bk.strategies.SDP()).fit(X, y)
    >>> int(model.kernel_weights_.argmax())
    0
    """

    trace: float | None = None
    _: KW_ONLY
    tol: float = 1e-4
    max_steps: int = 500

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        size, cure = len(problem.y), "For more, use SimpleMKL, whose weights are not negative."
        checks.limit(self, size, MAX_ROWS, "rows", cure)
        checks.limit(self, len(problem.kernels), MAX_KERNELS, "kernels", cure)
        search, sizes = Search(problem, self.tol, self.max_steps), traces(problem)
        trace = sizes.mean() if self.trace is None else checks.number("trace", self.trace)
        scales = np.divide(trace, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        centre = scales / max(np.count_nonzero(sizes), 1)
        point, slack = search.at(centre), SLACK * trace / size
        if not point.q.any():
            search.lower = point.objective
            return search.result()

        def matrix(weights: np.ndarray) -> np.ndarray:
            return problem.gram(weights).cpu().numpy() + slack * np.eye(size)

        # In an orthonormal basis of the matrices no coordinate exceeds |K| ≤ tr K, which bounds the LP.
        values, vectors = np.linalg.eigh(inner_products(self, problem, False) * np.outer(scales, scales))
        kept = values > DEPENDENT * values[-1]
        basis = trace * scales[:, None] * vectors[:, kept] / np.sqrt(values[kept])
        planes, inside = Planes(search, basis, sizes @ basis / trace, (-1, 1)), matrix(centre)
        while search.goes_on:
            planes.add_tangent(point)
            if (weights := planes.minimum()) is None:
                break
            weights = search.towards(weights)
            values, vectors = eigh(matrix(weights), inside, subset_by_index=(0, min(CUTS, size) - 1))
            for v in vectors.T[values < 0]:
                planes.add_constraint(problem.quadratic_forms(problem.y.new_tensor(v)), -slack * v @ v)
            point = search.at(centre + (weights - centre) / (1 - min(values[0], 0)))  # back to the boundary
        return search.result()
