"""Rakotomamonjy, Bach, Canu & Grandvalet (2008)."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

import bayeskern as bk
from bayeskern_mkl.convex import Point, Search
from bayeskern_mkl.descent import backtracked
from bayeskern_mkl.uniform import centre_of_simplex

LINE_STEPS = 12


@dataclass(eq=False, repr=False)
class SimpleMKL(bk.Strategy):
    """Weights on the simplex, by reduced gradient descent.

    Parameters
    ----------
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
    >>> model = bk.MKLRegressor(kernels, bk.strategies.SimpleMKL()).fit(X, y)
    >>> model.kernel_weights_.round(1).tolist()
    [1.0, 0.0]
    """

    _: KW_ONLY
    tol: float = 1e-4
    max_steps: int = 2000

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        search = Search(problem, self.tol, self.max_steps, np.max)
        point, length = search.at(centre_of_simplex(problem)), math.inf
        while search.goes_on:
            before = point
            point = _along(search, point, _direction(point.q, point.weights), length)
            if point is before:
                break
            # The step that the curvature just met suggests, after Barzilai and Borwein.
            moved = point.weights - before.weights
            curvature = moved @ (before.q - point.q)
            length = moved @ moved / curvature if curvature > 0 else math.inf
        return search.sparse_result()


def _direction(q: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Minus the reduced gradient: the largest weight takes up the others' changes."""
    largest = weights.argmax()
    direction = np.where((weights > 0) | (q > q[largest]), q - q[largest], 0)
    direction[largest] = -direction.sum()
    return direction


def _along(search: Search, point: Point, direction: np.ndarray, length: float) -> Point:
    """Go from face to face of the simplex while J falls, and then search the last stretch."""
    q, backtracks = point.q, 0
    while search.goes_on and (slope := -point.q @ direction) < 0 and backtracks < LINE_STEPS:
        room = np.divide(point.weights, -direction, out=np.full(len(q), np.inf), where=direction < 0)
        step = min(length, room.min())
        weights = np.where(room <= step, 0, point.weights + step * direction)
        trial = search.at(weights / weights.sum())
        if trial.objective >= point.objective:
            length = step * backtracked(slope * step, trial.objective - point.objective)
            backtracks += 1
        elif step == length:
            return trial
        else:
            point, direction, length = trial, _direction(q, trial.weights), length - step
    return point
