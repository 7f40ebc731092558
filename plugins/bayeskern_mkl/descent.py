"""Projected gradient descent, with Barzilai-Borwein steps and Armijo's line search."""

from collections.abc import Callable

import numpy as np

import bayeskern as bk
from bayeskern import checks

Objective = Callable[[np.ndarray], tuple[float, Callable[[], np.ndarray]]]
"""A point's value, and a function for its gradient there, which a rejected step never pays for."""

SUFFICIENT = 1e-4  # Armijo's condition: the share of the predicted fall that a step must achieve
BACKTRACKS = 20
PATIENCE = 5
GROWTH = 4  # of the rate, where the curvature is not positive
LEAST_SHARE = 0.1  # a failed step keeps at least this share of its length
ROUNDING = 1e-13  # of the value


def descend(
    problem: bk.Problem,
    objective: Objective,
    start: np.ndarray,
    project: Callable[[np.ndarray], np.ndarray],
    *,
    tol: float,
    max_steps: int,
    reach: float,
) -> np.ndarray:
    """A local minimum over the convex set that `project` maps to. Every recorded step lowers the value.

    It has converged once `PATIENCE` steps together gain less than `tol` of the value, or no step gains at
    all. No coordinate moves further than `reach` in a step, or than half of that in the first.
    """
    tol, max_steps = checks.number("tol", tol), checks.count("max_steps", max_steps)
    x = project(start)
    value, gradient_there = objective(x)
    gradient, values = gradient_there(), [value]
    problem.record(value)
    rate, converged = reach / 2 / (np.abs(gradient).max(initial=0) or 1.0), False
    while not converged and len(values) <= max_steps:
        step = project(x - rate * gradient) - x
        step *= reach / max(reach, np.abs(step).max(initial=0))
        found = _line_search(objective, x, step, value, gradient @ step)
        if found is None:
            converged = True
            break
        step, value, new_gradient = found
        curvature = step @ (new_gradient - gradient)
        rate = step @ step / curvature if curvature > 0 else GROWTH * rate
        x, gradient = x + step, new_gradient
        values.append(value)
        problem.record(value)
        converged = len(values) > PATIENCE and values[-1 - PATIENCE] - value <= tol * abs(value)
    problem.report(converged=converged, objective=value)
    return x


def _line_search(
    objective: Objective, x: np.ndarray, step: np.ndarray, value: float, slope: float
) -> tuple[np.ndarray, float, np.ndarray] | None:
    for _ in range(BACKTRACKS):
        if not slope < -ROUNDING * abs(value):
            break
        trial, gradient_there = objective(x + step)
        if trial <= value + SUFFICIENT * slope:
            return step, trial, gradient_there()
        shrink = backtracked(slope, trial - value)
        step, slope = shrink * step, shrink * slope
    return None


def backtracked(slope: float, rise: float) -> float:
    """The share of a failed step that reaches the bottom of the parabola with this first slope and `rise`."""
    return max(LEAST_SHARE, -slope / (2 * (rise - slope)))


def onto_simplex(point: np.ndarray) -> np.ndarray:
    """The nearest point with no negative entry and a sum of one."""
    point = point - point.max()
    shifts = (np.sort(point)[::-1].cumsum() - 1) / np.arange(1, len(point) + 1)
    return (point - shifts.max()).clip(min=0)
