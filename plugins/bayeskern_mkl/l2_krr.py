"""Cortes, Mohri & Rostamizadeh (2009), "L2 regularization for learning kernels"."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

import bayeskern as bk
from bayeskern import checks
from bayeskern_mkl.convex import Search, norm
from bayeskern_mkl.uniform import centre_of_simplex

TOLERANCE = {"regression": 1e-11, "classification": 1e-7}  # the gap is quadratic in the weights' error
FIRST_STEP, SHORTEST_STEP = 0.5, 1e-6  # as shares of the way to the fixed-point update
BACKTRACKING = 4  # the divisor of a step that fails
MOST_SHORTENING = 8  # the largest divisor of one that succeeds


@dataclass(eq=False, repr=False)
class L2KRR(bk.Strategy):
    """Weights μ ≥ 0 within `radius` of `mu0`. The optimum is the fixed point of μ = μ₀ + radius × q/|q|.

    Parameters
    ----------
    mu0 : float, sequence or dict, default=None
        The centre μ₀ of the allowed weights: one number, or one for each kernel, in order or by name. By
        default it is the plain average.
    radius : float, default=1.0
        The largest distance |μ − μ₀|.
    tol : float, default=None
        It stops once the duality gap is below this share of the objective. By default it is near the
        machine's accuracy.
    max_steps : int, default=200
        A limit on how many times the machine is solved.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> kernels = [bk.kernels.RBF().on(0), bk.kernels.RBF().on(1)]
    >>> model = bk.MKLRegressor(kernels, bk.strategies.L2KRR()).fit(X, y)
    >>> model.kernel_weights_.round(1).tolist()
    [1.5, 0.5]
    """

    mu0: Any = None
    radius: float = 1.0
    _: KW_ONLY
    tol: float | None = None
    max_steps: int = 200

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        mu0, radius = ball(problem, self.mu0, self.radius)
        tol = TOLERANCE[problem.task] if self.tol is None else self.tol
        search = Search(problem, tol, self.max_steps, lambda q: mu0 @ q + radius * norm(q, 2))
        u, step = _unit(np.ones(len(mu0))), FIRST_STEP
        point = search.at(mu0 + radius * u)
        while search.goes_on and step > SHORTEST_STEP:
            residual = _unit(point.q) - u
            moved = _unit(u + step * residual)
            trial = search.at(mu0 + radius * moved)
            if trial is search.best:
                # A secant step: the plain iteration can cycle, and a fixed damping is slow.
                change = residual - (_unit(trial.q) - moved)
                secant = (moved - u) @ change / (change @ change or 1.0)
                step = float(np.clip(secant, step / MOST_SHORTENING, 1.0))
                u, point = moved, trial
            else:
                step /= BACKTRACKING
        return search.result() if point.q.any() else search.result(mu0)


def ball(problem: bk.Problem, mu0: Any, radius: Any) -> tuple[np.ndarray, float]:
    """The checked centre and radius."""
    count = len(problem.kernels)
    if isinstance(mu0, Mapping | pd.Series) and any(isinstance(name, str) for name in dict(mu0)):
        if set(dict(mu0)) != set(problem.names):
            raise ValueError(f"mu0 has the names {list(dict(mu0))}, but the kernels are {problem.names}.")
        mu0 = [mu0[name] for name in problem.names]
    if np.shape(mu0) not in [(), (count,)]:
        raise ValueError(f"mu0 must be one number, or one for each of the {count} kernels; got {mu0!r}.")
    entries = centre_of_simplex(problem) if mu0 is None else np.broadcast_to(mu0, count)
    centre = [checks.number("Each entry of mu0", entry, closed=True) for entry in entries.tolist()]
    return np.array(centre), checks.number("radius", radius, closed=True)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (norm(vector, 2) or 1.0)
