"""Lanckriet, Cristianini, Bartlett, El Ghaoui & Jordan (2004): weights that are not negative."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import bayeskern as bk
from bayeskern import checks
from bayeskern_mkl.convex import Search
from bayeskern_mkl.frobenius import traces

MAX_ROWS, MAX_KERNELS, MAX_ENTRIES = 2000, 200, 1e7
TOLERANCE = 1e-5  # of the duality gap, relative to the objective
LEAST_EIGENVALUE = 1e-12  # relative to the largest, that a kernel's factor keeps
CURE = "For more, use SimpleMKL or SILP, which reach the same optimum."


@dataclass(eq=False, repr=False)
class QCQP(bk.Strategy):
    """Maximise linear(c) − t with cᵀKₖc ≤ t for each kernel. The weights are the multipliers. Needs cvxpy.

    Parameters
    ----------
    trace : float, default=None
        The value at which Σ μₖ tr Kₖ is fixed. By default Σ μₖ = 1 instead.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> kernels = [bk.kernels.RBF().on(0), bk.kernels.RBF().on(1)]
    >>> model = bk.MKLRegressor(kernels, bk.strategies.QCQP()).fit(X, y)
    >>> model.kernel_weights_.round(1).tolist()
    [1.0, 0.0]
    """

    trace: float | None = None

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        checks.limit(self, len(problem.y), MAX_ROWS, "rows", CURE)
        checks.limit(self, len(problem.kernels), MAX_KERNELS, "kernels", CURE)
        vertices = np.ones(len(problem.kernels))
        if self.trace is not None:
            sizes = traces(problem)
            np.divide(checks.number("trace", self.trace), sizes, out=vertices, where=sizes > 0)
        search = Search(problem, TOLERANCE, 2, lambda q: (vertices * q).max())
        search.at(vertices / len(vertices))
        if search.goes_on:
            shares, c = self._solve(problem, np.diag(vertices), abs(search.best.objective))
            bound = problem.machine.dual().linear(c) - search.support(problem.quadratic_forms(c))
            search.lower = max(search.lower, bound)
            search.at(vertices * shares / shares.sum())
        return search.sparse_result(1 / vertices)

    def _solve(
        self, problem: bk.Problem, vertices: np.ndarray, unit: float
    ) -> tuple[np.ndarray, torch.Tensor]:
        """In units in which the objective and the coefficients are near one."""
        cp, dual = _cvxpy(), problem.machine.dual()
        scale = float(problem.solve(vertices.mean(0)).coefficients.abs().max())
        gain, ridge, lower, upper, y = (
            part.expand_as(problem.y).cpu().numpy()
            for part in (dual.gain, dual.ridge, dual.lower / scale, dual.upper / scale, problem.y)
        )
        c, t, quadratic, entries = cp.Variable(y.shape), cp.Variable(), [], 0
        for vertex in vertices:
            values, vectors = torch.linalg.eigh(problem.gram(vertex) * scale**2 / unit)
            kept = values >= LEAST_EIGENVALUE * values[-1]
            root = (vectors[:, kept] * values[kept].sqrt()).cpu().numpy()
            entries += root.size * y.shape[1]
            checks.limit(self, entries, MAX_ENTRIES, "entries in the kernels' factors", CURE)
            quadratic.append(cp.sum_squares(root.T @ c) <= t)
        linear = [
            side * c[at] >= side * bound[at]
            for side, bound in ((1, lower), (-1, upper))
            if (at := np.isfinite(bound)).any()
        ]
        if dual.balanced:
            linear.append(cp.sum(c, axis=0) == 0)
        if dual.total is not None:
            linear.append(cp.sum(cp.multiply(y, c), axis=0) == dual.total / scale)
        value = cp.sum(cp.multiply(2 * gain * scale / unit, c) - cp.multiply(ridge * scale**2 / unit, c**2))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")  # the duality gap tells
            cp.Problem(cp.Maximize(value - t), quadratic + linear).solve(cp.CLARABEL, accept_unknown=True)
        if c.value is None:
            raise ValueError(
                "cvxpy could not solve this QCQP. Use SimpleMKL or SILP, which have its optimum."
            )
        shares = np.array([constraint.dual_value for constraint in quadratic]).ravel().clip(min=0)
        return shares, problem.y.new_tensor(scale * c.value)


def _cvxpy() -> Any:
    try:
        import cvxpy
    except ImportError as error:
        raise ImportError(
            "QCQP needs cvxpy: pip install cvxpy. SimpleMKL and SILP reach the same optimum without it."
        ) from error
    return cvxpy
