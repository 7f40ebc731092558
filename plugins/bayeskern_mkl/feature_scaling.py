"""Grandvalet & Canu (2002)."""

from bisect import bisect
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
import pandas as pd
from torch import Tensor

import bayeskern as bk
from bayeskern import checks
from bayeskern_mkl.descent import Objective, descend, onto_simplex
from bayeskern_mkl.family import MAX_ROWS, Family, with_isotropic_rbf, with_ridge_checked
from bayeskern_mkl.uniform import centre_of_simplex

TINY = 1e-10  # under the root, so that a scale of zero has a gradient in its square
NO_EFFECT = 1e-12  # of the steepest slope; a column with less, such as a constant one, gets no weight
REACH = 0.25  # of the sum of the squared scales, which one of them may move in a step


@dataclass(eq=False, repr=False)
class FeatureScaling(bk.Strategy):
    """k(μ∘x, μ∘z), where k is the mean of the kernels, or an RBF kernel if none are given.

    It minimises the machine's objective over the numeric columns' scales μ ≥ 0, whose mean square stays one.
    So the columns compete, and the weakest are dropped. `fit_report_.column_weights` holds μ.

    Parameters
    ----------
    prune : float, default=0.05
        The share by which dropping columns may raise the objective. A column of noise always lowers it a
        little.
    tol : float, default=1e-4
        It stops once five steps together lower the objective by less than this share.
    max_steps : int, default=200
        A limit on the number of steps.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> strategy = bk.strategies.FeatureScaling()
    >>> model = bk.MKLRegressor(strategy=strategy, random_state=0).fit(X, y)
    >>> int(np.argmax(model.fit_report_.column_weights))
    0
    """

    prune: float = 0.05
    _: KW_ONLY
    tol: float = 1e-4
    max_steps: int = 200

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        return with_ridge_checked(self._learn, problem)

    def _learn(self, problem: bk.Problem) -> bk.Kernel:
        checks.limit(self, len(problem.y), MAX_ROWS, "rows", "Learn the kernel on a sample.")
        prune = checks.number("prune", self.prune, closed=True)
        names = problem.numeric_columns
        if not problem.kernels_given:
            problem = with_isotropic_rbf(problem)
        weights = centre_of_simplex(problem)
        kernel, squares = problem.combination(weights), problem.y.new_ones(len(names))

        def matrix(x: Tensor, z: Tensor) -> Tensor:
            return problem.stretched(kernel, (squares + TINY).sqrt()).forward(x, z)

        family = Family(matrix, problem.x, [squares])
        objective = partial(family.objective, problem)
        slopes = np.abs(objective(family.start)[1]())
        live = slopes > NO_EFFECT * slopes.max(initial=0)

        def project(point: np.ndarray) -> np.ndarray:
            result = np.zeros(len(point))
            if live.any():
                result[live] = live.sum() * onto_simplex(point[live] / live.sum())
            return result

        reach = max(1, REACH * live.sum())
        best = descend(
            problem, objective, family.start, project, tol=self.tol, max_steps=self.max_steps, reach=reach
        )
        best = _pruned(objective, best, prune)
        problem.report(objective=objective(best)[0])
        scales = problem.y.new_tensor(np.sqrt(best.clip(min=0)))
        problem.report(column_weights=pd.Series(scales.tolist(), names))
        stretched = [problem.stretched(kernel, scales) for kernel in problem.kernels]
        return problem.with_kernels(stretched).combination(weights)


def _pruned(objective: Objective, squares: np.ndarray, share: float) -> np.ndarray:
    """Set as many of the smallest scales to zero as the objective allows. The rest grow to keep the sum."""
    value, used = objective(squares)[0], np.argsort(squares)[(squares == 0).sum() :]

    def without(count: int) -> np.ndarray:
        kept = np.where(np.isin(np.arange(len(squares)), used[:count]), 0, squares)
        return kept * squares.sum() / (kept.sum() or 1.0)

    limit = value + share * abs(value)
    return without(bisect(range(1, len(used)), limit, key=lambda count: objective(without(count))[0]))
