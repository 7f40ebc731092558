"""Probabilities from a classifier's scores."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from bayeskern.mkl.machine import class_of


class Calibration:
    """softmax(g(scores)), where g has one slope above zero and another below, fitted on held-out scores.

    g is increasing and keeps zero, so the most probable class is always the predicted one. The second slope
    does the work of Platt's offset, which would break that.
    """

    def __init__(self, scores: Tensor, y: Tensor, row_weights: Tensor) -> None:
        classes, weights = class_of(y).cpu().numpy(), row_weights.cpu().numpy()
        sides = _sides(scores.cpu().numpy())
        # Platt's softened targets keep the slopes finite on separable data.
        count, members = sides.shape[2], np.bincount(classes)[classes][:, None]
        targets = np.where(np.eye(count)[classes], members + 1, 1 / (count - 1)) / (members + 2)
        shares, unit = weights[:, None] / weights.sum(), np.abs(sides).max(0).max(1).mean() or 1.0

        def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(np.tensordot(slopes / unit, sides, 1), axis=1)
            residuals = shares * (np.exp(logs) - targets)
            return -(shares * targets * logs).sum(), np.tensordot(sides, residuals, 2) / unit

        result = minimize(loss, np.ones(2), jac=True, method="L-BFGS-B", bounds=[(1e-3, None)] * 2)
        self.slopes, self.loss = result.x / unit, float(result.fun)

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return log_softmax(np.tensordot(self.slopes, _sides(scores), 1), axis=1)


def _sides(scores: np.ndarray) -> np.ndarray:
    """The positive and negative parts, of shape (2, rows, classes). Of two classes, the first scores zero."""
    scores = np.c_[np.zeros(len(scores)), scores] if scores.shape[1] == 1 else scores
    return np.stack([scores.clip(min=0), scores.clip(max=0)])
