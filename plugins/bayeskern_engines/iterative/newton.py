"""A quasi-Newton fit in few steps, for an ELBO whose gradient is costly and slightly noisy.

It starts from the curvature on a sample of the rows and corrects it by BFGS. It searches no line and judges a
step by the gradients at its ends, since an estimated loss is noisier than they are.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import brentq

from bayeskern.engines import Objective, Run

NUDGE = 1e-3  # for finite differences; parameters are on a unit scale
RADIUS, MAX_RADIUS = 1.0, 2.0  # of the trust region, at the start and at most
LEAST_RATIO = 0.2  # of a step's measured curvature to the expected one, below which BFGS is damped
LEAST_CURVATURE = 1e-3
RESERVE = 3  # steps' worth of time: the next one, and what follows the fit


def newton(
    full: Objective, sample: Objective, run: Run, tolerance: float, is_allowed: Callable[[], bool]
) -> None:
    """Minimise `full` until a step promises less than `tolerance` nats for each row.

    The `sample` has the same parameters. `is_allowed` judges them as they stand, before a step is evaluated.
    """
    point, radius = full.point(), RADIUS
    with run.interruptible():
        curvature = _curvature(sample, point, run)
        if run.goes_on():
            begun = run.seconds
            loss, gradient = full(point)
            run.record([loss])
        while run.goes_on():
            step = _trusted_step(curvature, gradient, radius)
            full.assign(point + step)
            if math.hypot(*step) > NUDGE and not is_allowed():
                radius = math.hypot(*step) / 2
                continue
            promised = -(gradient + curvature @ step / 2) @ step
            if promised < tolerance:
                point, run.stopped_by = point + step, "convergence"
                break
            if run.seconds + RESERVE * (run.seconds - begun) > run.max_time:
                run.stopped_by = "max_time"
                break
            begun, run.steps = run.seconds, run.steps + 1
            try:
                loss, next_gradient = full(point + step)
            except torch.linalg.LinAlgError:
                run.rollbacks, radius = run.rollbacks + 1, math.hypot(*step) / 4
                continue
            run.record([loss])
            curvature = _bfgs(curvature, step, next_gradient - gradient)
            gained = -(gradient + next_gradient) @ step / 2
            if gained > 0:
                point, gradient = point + step, next_gradient
            radius = math.hypot(*step) / 2 if gained < promised / 4 else min(2 * radius, MAX_RADIUS)
    full.assign(point)


def _curvature(objective: Objective, point: np.ndarray, run: Run) -> np.ndarray:
    """The Hessian, made positive definite. It is incomplete if the run ends first."""
    hessian, (_, gradient) = np.eye(len(point)), objective(point)
    for column, direction in enumerate(np.eye(len(point))):
        if run.goes_on():
            hessian[column] = (objective(point + NUDGE * direction)[1] - gradient) / NUDGE
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return vectors * np.maximum(np.abs(values), LEAST_CURVATURE) @ vectors.T


def _trusted_step(curvature: np.ndarray, gradient: np.ndarray, radius: float) -> np.ndarray:
    """The quadratic model's minimum within a ball."""

    def step(damping: float) -> np.ndarray:
        return -np.linalg.solve(curvature + damping * np.eye(len(gradient)), gradient)

    if math.hypot(*step(0)) <= radius:
        return step(0)
    return step(brentq(lambda d: math.hypot(*step(d)) - radius, 0, 2 * math.hypot(*gradient) / radius))


def _bfgs(curvature: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """With Powell's damping, which keeps the matrix positive definite."""
    expected = curvature @ step
    if (ratio := step @ change / (step @ expected)) < LEAST_RATIO:
        change = expected + (1 - LEAST_RATIO) / (1 - ratio) * (change - expected)
    return (
        curvature
        + np.outer(change, change) / (step @ change)
        - np.outer(expected, expected) / (step @ expected)
    )
