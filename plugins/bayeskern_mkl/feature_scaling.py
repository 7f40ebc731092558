"""Grandvalet & Canu (2002)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

import bayeskern as bk
from bayeskern_mkl import checks
from bayeskern_mkl.descent import descend, onto_simplex
from bayeskern_mkl.family import MAX_ROWS, Family, isotropic_rbf

TINY = 1e-10  # under the root, so that a scale of zero has a gradient in its square


@dataclass(eq=False, repr=False)
class FeatureScaling(bk.Strategy):
    """k(μ∘x, μ∘z), where k is the mean of the kernels, or an RBF kernel if none are given.

    It minimises the machine's objective over the numeric columns' scales μ ≥ 0, whose mean square stays one.
    So the columns compete, and a useless one reaches zero. `fit_report_.column_weights` holds μ.

    Args:
        tol: it stops once five steps together lower the objective by less than this share.
        max_iter: the most steps.
    """

    tol: float = 1e-4
    max_iter: int = 200

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        checks.limit(self, len(problem.y), MAX_ROWS, "rows", "Learn the kernel on a sample.")
        names = problem.numeric_columns
        if not problem.kernels_given:
            coordinates = problem.coordinates()
            problem = problem.with_kernels([coordinates.kernel(isotropic_rbf(coordinates.x))])
        weights = np.full(len(problem.kernels), 1 / len(problem.kernels))
        kernel, squares = problem.combination(weights), problem.y.new_ones(len(names))

        def matrix(x: Tensor, z: Tensor) -> Tensor:
            return problem.stretched(kernel, (squares + TINY).sqrt()).forward(x, z)

        family = Family(matrix, problem.x, [squares])
        objective = partial(family.objective, problem)
        slopes = np.abs(objective(family.start)[1]())
        live = slopes > 1e-12 * slopes.max(initial=0)

        def project(point: np.ndarray) -> np.ndarray:
            result = np.zeros(len(point))
            if live.any():
                result[live] = live.sum() * onto_simplex(point[live] / live.sum())
            return result

        best = descend(
            problem,
            objective,
            family.start,
            project,
            tol=self.tol,
            max_iter=self.max_iter,
            reach=max(1, live.sum() / 4),
        )
        scales = problem.y.new_tensor(np.sqrt(best.clip(min=0)))
        problem.report(column_weights=dict(zip(names, scales.tolist(), strict=True)))
        return problem.with_kernels([problem.stretched(k, scales) for k in problem.kernels]).combination(
            weights
        )
