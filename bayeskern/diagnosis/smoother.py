"""A second opinion on the noise of a series or a map.

On a grid, no close pair of rows shows the noise, and a kernel that is rougher than the function takes it for
detail. Leave-one-out looks sound all the same, because its gaps are twice those of any new row.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

WINDOW_ROWS = 200  # around the middle of the table
LENGTHSCALES = np.geomspace(1.5, 12, 7)  # in distances between neighbouring rows
RIDGES = np.geomspace(1e-5, 1, 16)  # the noise's variance over the function's


class Smoother(NamedTuple):
    """The positions of the `rows` that it saw, its mean squared leave-one-out error there, and its noise."""

    rows: np.ndarray
    squared: float
    noise: float


def best_smoother(x: np.ndarray, y: np.ndarray) -> Smoother:
    """The GP with an RBF kernel that has the greatest marginal likelihood, among a few."""
    x = (x - np.median(x, 0)) / np.where(x.std(0) > 0, x.std(0), 1.0)
    rows = np.argsort((x**2).sum(1), kind="stable")[:WINDOW_ROWS]
    distances, y = cdist(x[rows], x[rows]), y[rows] - y[rows].mean()
    spacing = np.median(np.where(distances > 0, distances, np.inf).min(1))
    best, least = Smoother(rows, np.inf, 0.0), np.inf
    for lengthscale in spacing * LENGTHSCALES:
        eigenvalues, U = np.linalg.eigh(np.exp(-((distances / lengthscale) ** 2) / 2))
        for ridge in RIDGES:
            alpha = U @ (U.T @ y / (eigenvalues + ridge))
            variance = max(y @ alpha / len(y), np.finfo(float).tiny)
            if (loss := len(y) * np.log(variance) + np.log(eigenvalues + ridge).sum()) < least:
                errors = alpha / (U**2 @ (1 / (eigenvalues + ridge)))
                best, least = Smoother(rows, np.mean(errors**2), ridge * variance), loss
    return best
