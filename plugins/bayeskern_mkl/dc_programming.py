"""Argyriou, Hauser, Micchelli & Pontil (2006)."""

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

import bayeskern as bk
from bayeskern import checks
from bayeskern.kernels import RBF
from bayeskern.mkl import Solution
from bayeskern_mkl.width_search import WidthSearch, decay

MAX_ROWS = 4000
MAX_GROUPS = 4
MAX_SOLVES = 50  # for the weights of one set of kernels
NEGLIGIBLE = 1e-9  # a smaller weight is zero
NARROW = 0.5  # of the typical distance to a nearest neighbour
WIDE = 10.0  # of the greatest distance
LAST_BOUND = 1.1  # times the best value found; the last round proves no tighter bound


@dataclass(eq=False, repr=False)
class DCProgramming(bk.Strategy):
    """The best convex mixture of all the RBF kernels whose lengthscales lie in a box.

    Each round adds the kernel that a global search finds best. `fit_report_.lengthscales` has a row for each.

    Parameters
    ----------
    lengthscales : pair or list of pairs, default=None
        The range `(low, high)` in the columns' units, or one such pair for each group. If it is left out,
        the columns are standardised, and the range comes from the distances between rows.
    groups : list of lists, default=None
        Up to four lists of columns, each with its own lengthscale. By default all the columns share one.
    tol : float, default=5e-3
        It stops once the duality gap is below this share of the objective.
    max_steps : int, default=50
        A limit on the rounds, each of which adds a kernel.
    max_cells : int, default=10000
        The most pieces into which a round may cut the box. The duality gap is valid whatever this budget is.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> strategy = bk.strategies.DCProgramming(lengthscales=(0.5, 5.0), tol=0.05)
    >>> model = bk.MKLRegressor(strategy=strategy, random_state=0).fit(X, y)
    >>> bool(model.score(X, y) > 0.9)
    True
    """

    lengthscales: Any = None
    groups: Sequence[Sequence[str | int]] | None = None
    _: KW_ONLY
    tol: float = 5e-3
    max_steps: int = 50
    max_cells: int = 10_000

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        tol, max_cells = checks.number("tol", self.tol), checks.count("max_cells", self.max_cells)
        checks.limit(self, len(problem.y), MAX_ROWS, "rows", "Use a sample, or LpNorm on a grid of kernels.")
        views = [problem.coordinates(group, self.lengthscales is None) for group in self._groups()]
        distances = torch.stack([_squared_distances(view.x) for view in views])
        dimensions = [view.x.shape[1] for view in views]
        box = 0.5 / self._ranges(distances) ** 2
        high, low = map(tuple, box.T.tolist())

        typical = 1 / (len(views) * distances.mean((1, 2)).cpu().numpy()).clip(min=1e-300)
        atoms, weights, lower = [tuple(typical.clip(low, high).tolist())], np.ones(1), -math.inf
        for rounds_left in reversed(range(checks.count("max_steps", self.max_steps))):
            weights, solution = _mix(problem, [decay(atom, distances) for atom in atoms], weights, tol / 4)
            atoms = [atom for atom, weight in zip(atoms, weights, strict=True) if weight]
            weights = weights[weights > 0]
            problem.record(solution.objective)

            # J(K') ≥ linear − cᵀK'c ≥ linear − max h for every mixture K'.
            # A kernel is added for half the tolerance: a maximum just under the whole would be slow to prove.
            held, slack = solution.linear - solution.objective, tol * abs(solution.objective)
            search = WidthSearch(solution.coefficients, distances, dimensions)
            for atom in atoms:
                search.climb(atom, low, high)
            if rounds_left:
                ceiling = search.bound(low, high, held + slack, held + slack / 2, max_cells)
            else:
                ceiling = search.bound(
                    low, high, max(held + slack, LAST_BOUND * search.best[0]), math.inf, max_cells
                )
            lower = max(lower, solution.linear - ceiling)
            if search.best[0] <= held + slack / 2 or solution.objective - lower <= slack or not rounds_left:
                break
            search.climb(search.best[1], low, high)
            atoms, weights = [*atoms, search.best[1]], np.r_[weights, 0]

        gap, lengthscales = max(solution.objective - lower, 0.0), np.sqrt(0.5 / np.array(atoms))
        problem.report(
            converged=gap <= slack,
            stopped_by="max_cells" if rounds_left else "max_steps",
            duality_gap=gap,
            lengthscales=lengthscales,
        )
        kernels = [
            reduce(operator.mul, (view.kernel(RBF(length)) for view, length in zip(views, row, strict=True)))
            for row in lengthscales.tolist()
        ]
        return problem.with_kernels(kernels).combination(weights)

    def _groups(self) -> list[Any]:
        if self.groups is None:
            return [None]
        if not len(self.groups) or any(np.ndim(group) != 1 or not len(group) for group in self.groups):
            raise ValueError(
                f"groups must hold lists of columns, such as [[0, 1], [2]]; got {self.groups!r}."
            )
        checks.limit(self, len(self.groups), MAX_GROUPS, "groups", "Merge some, or use GMKL.")
        return list(self.groups)

    def _ranges(self, distances: Tensor) -> np.ndarray:
        """The least and the greatest lengthscale of each group."""
        if self.lengthscales is None:
            return np.array([_range_of(squares) for squares in distances])
        given = np.array(self.lengthscales, dtype=object)
        if given.shape not in [(2,), (len(distances), 2)]:
            raise ValueError(
                f"lengthscales must be (low, high), or such a pair for each group; got {self.lengthscales!r}."
            )
        for low, high in given.reshape(-1, 2):
            checks.number(
                "The high lengthscale", high, checks.number("The low lengthscale", low), closed=True
            )
        return np.broadcast_to(given.astype(float), (len(distances), 2))


def _squared_distances(x: Tensor) -> Tensor:
    return torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist").square_()


def _range_of(squares: Tensor) -> tuple[float, float]:
    if not squares.any():
        return 1.0, 1.0
    nearest = squares.where(squares > 0, torch.inf).amin(1).median()
    return NARROW * math.sqrt(nearest), WIDE * math.sqrt(squares.max())


def _mix(
    problem: bk.Problem, grams: list[Tensor], start: np.ndarray, tol: float
) -> tuple[np.ndarray, Solution]:
    """The best weights for these matrices, to within a relative gap of `tol`, and the solution there."""
    stack, trials = torch.stack(grams), []

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.where(point > NEGLIGIBLE, point, 0)
        weights /= weights.sum()
        solution = problem.solve(torch.tensordot(stack.new_tensor(weights), stack, 1))
        c = solution.coefficients
        q = (c * (stack @ c)).sum((1, 2)).cpu().numpy()
        trials.append((weights, solution))
        if q.max() - weights @ q <= tol * abs(solution.objective) or len(trials) == MAX_SOLVES:
            raise StopIteration
        unit = abs(trials[0][1].objective)
        return solution.objective / unit, (weights @ q - q) / unit

    simplex = {"type": "eq", "fun": lambda point: point.sum() - 1, "jac": np.ones_like}
    with suppress(StopIteration):
        minimize(
            objective,
            start,
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * len(start),
            constraints=simplex,
            tol=1e-14,
        )
    return min(trials, key=lambda trial: trial[1].objective)
