"""Minimising the machine's objective J(μ) over a convex set of weights, with a certificate."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import bayeskern as bk
from bayeskern import checks

ROUNDING = 1e-14
STRIDE = 0.3  # the share of the way to a new candidate that a step goes
TINY = (1e-3, 1e-5, 1e-7, 1e-10)  # shares of the largest weight, to prune below in turn


class Point(NamedTuple):
    """J(μ') ≥ linear − qᵀμ' for every μ', with equality at these weights."""

    weights: np.ndarray
    objective: float
    linear: float
    q: np.ndarray


class Search:
    """The best point so far, and the best lower bound that any point has given.

    `support(q)` is the largest qᵀμ over the set of weights, if that has a closed form.
    """

    def __init__(
        self,
        problem: bk.Problem,
        tol: float,
        max_steps: int,
        support: Callable[[np.ndarray], float] = lambda q: math.inf,
    ) -> None:
        self.problem, self.support = problem, support
        self.tol, self.steps_left = checks.number("tol", tol), checks.count("max_steps", max_steps)
        self.best = Point(np.empty(0), math.inf, 0.0, np.empty(0))
        self.lower = -math.inf

    def at(self, weights: np.ndarray) -> Point:
        solution = self.problem.solve(weights)
        point = Point(weights, solution.objective, solution.linear, self.problem.quadratic_forms(solution))
        self.problem.record(point.objective)
        self.steps_left -= 1
        self.lower = max(self.lower, point.linear - self.support(point.q))
        if point.objective - ROUNDING * abs(point.objective) <= self.best.objective:
            self.best = point
        return point

    @property
    def gap(self) -> float:
        return max(self.best.objective - self.lower, 0.0)

    @property
    def converged(self) -> bool:
        return self.gap <= self.tol * abs(self.best.objective)

    @property
    def goes_on(self) -> bool:
        return not self.converged and self.steps_left > 0

    def towards(self, weights: np.ndarray) -> np.ndarray:
        """Part of the way from the best point: cutting planes alone jump about, and converge slowly."""
        return self.best.weights + STRIDE * (weights - self.best.weights)

    def result(self, weights: np.ndarray | None = None) -> bk.Kernel:
        self.problem.report(converged=self.converged, duality_gap=self.gap)
        return self.problem.combination(self.best.weights if weights is None else weights)

    def sparse_result(self, costs: np.ndarray | float = 1.0) -> bk.Kernel:
        """On the simplex Σ costs × μ = 1: tiny weights become zero, if the gap stays within `tol`."""
        best, shares = self.best, costs * self.best.weights
        masks = (shares < share * shares.max() for share in TINY)
        for tiny in {mask.sum(): mask for mask in masks}.values():  # they are nested: one solve for each size
            if self.converged and shares[tiny].any():
                self.best = self.at(np.where(tiny, 0, best.weights) / shares[~tiny].sum())
                if self.converged:
                    break
                self.best = best
        return self.result()


def norm(values: np.ndarray, order: float) -> float:
    """|values| of a non-negative vector, in an order so high that a plain power would overflow."""
    top = values.max() or 1.0
    return float(top * np.linalg.norm(values / top, order))
