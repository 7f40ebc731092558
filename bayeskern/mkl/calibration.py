"""Probabilities from a classifier's scores."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from torch import Tensor

from bayeskern.mkl.machine import class_of

LEAST_SLOPE = 1e-3  # so that a probability always rises with its score
JUST_BELOW = 1 - 1e-12  # breaks a tie with the predicted class


class Calibration:
    """softmax(g(scores) + offsets), fitted on held-out scores. g has one slope above zero and one below.

    The most probable class is always the predicted one. Two classes get that by having no offsets, as the
    second slope does their work. More classes need them, since rare ones all score about −1.
    """

    def __init__(self, scores: Tensor, y: Tensor, row_weights: Tensor) -> None:
        classes, weights = class_of(y).cpu().numpy(), row_weights.cpu().numpy()
        sides = _sides(scores.cpu().numpy())
        # Platt's softened targets keep the slopes finite on separable data.
        count, members = sides.shape[2], np.bincount(classes)[classes][:, None]
        targets = np.where(np.eye(count)[classes], members + 1, 1 / (count - 1)) / (members + 2)
        shares, unit = weights[:, None] / weights.sum(), np.abs(sides).max(0).max(1).mean() or 1.0

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(np.tensordot(point[:2] / unit, sides, 1) + point[2:], axis=1)
            residuals = shares * (np.exp(logs) - targets)
            gradient = np.r_[np.tensordot(sides, residuals, 2) / unit, residuals.sum(0)]
            return -(shares * targets * logs).sum(), gradient

        bounds = [(LEAST_SLOPE, None)] * 2 + [(0, 0) if count == 2 else (None, None)] * count
        result = minimize(loss, np.r_[1, 1, np.zeros(count)], jac=True, method="L-BFGS-B", bounds=bounds)
        self.slopes, self.offsets, self.loss = result.x[:2] / unit, result.x[2:], float(result.fun)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        sides = _sides(scores)
        fitted = softmax(np.tensordot(self.slopes, sides, 1) + self.offsets, axis=1)
        return _led_by(sides.sum(0).argmax(1), fitted)


def _led_by(leaders: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The nearest probabilities in which each row's leader is first: it is averaged with those above it."""
    is_leader = np.eye(probabilities.shape[1], dtype=bool)[leaders]
    order = np.argsort(np.where(is_leader, -np.inf, -probabilities), axis=1)
    means = np.take_along_axis(probabilities, order, 1).cumsum(1) / np.arange(1, order.shape[1] + 1)
    level = means.max(1, keepdims=True)
    return np.where(is_leader, level, np.minimum(probabilities, level * JUST_BELOW))


def _sides(scores: np.ndarray) -> np.ndarray:
    """The positive and negative parts, of shape (2, rows, classes). Of two classes, the first scores zero."""
    scores = np.c_[np.zeros(len(scores)), scores] if scores.shape[1] == 1 else scores
    return np.stack([scores.clip(min=0), scores.clip(max=0)])
