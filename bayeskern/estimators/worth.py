"""What each kernel predicts alone, and what is lost without it.

A share says what the fit happens to use, and another kernel might have served as well. So each question gets
a small fit of its own: kernel ridge regression with new weights, judged by leaving each row out.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from bayeskern.binding import bind
from bayeskern.data.table import spread_positions
from bayeskern.data.targets import Targets
from bayeskern.engines.weak_priors import LONE_SPREAD
from bayeskern.linalg.factors import cholesky, inverse_
from bayeskern.parameters import Parameter

MOST_ROWS = 512
MOST_WORK = 2**30  # kernels × rows³
STEPS = 12  # of L-BFGS
FAINTEST, STRONGEST = -12.0, 12.0  # the logarithm of a kernel's variance over the ridge
INTERCEPT_VARIANCE = 1e4  # over the ridge, which leaves the intercept free
ROUNDING = 1e-8  # a kernel whose centred variance is a smaller share of its diagonal is constant


class Trial(NamedTuple):
    """`loss` chooses among fits. `score(rows)` is R², or a classifier's accuracy, on some of the rows."""

    loss: float
    score: Callable[[Any], float]
    log_weights: np.ndarray


def of_terms(kernel: Any, x: Tensor, y: Targets, n_classes: int) -> dict[str, np.ndarray]:
    """The columns `alone` and `lost`, for a fitted sum and its training rows."""
    count = min(MOST_ROWS, int((MOST_WORK / len(kernel.parts)) ** (1 / 3)))
    some = torch.from_numpy(spread_positions(len(x), count, np.random.default_rng(0)))
    x, y = x[some], y[some]
    targets = (torch.eye(n_classes).to(x)[y.values] if n_classes else y.columns.double()).cpu()
    has_view = np.ones((len(x), len(kernel.parts)), bool) if y.lacks is None else ~y.lacks.numpy(force=True)

    def trial(matrices: list[Tensor], start: np.ndarray, rows: Any = slice(None)) -> Trial:
        return _best_trial([K[rows][:, rows] for K in matrices], targets[rows], start, bool(n_classes))

    alone, matrices = [], []
    for term, rows in zip(kernel.parts, has_view.T, strict=True):
        # A term that the fit had no use for may have drifted to useless lengthscales.
        candidates = [_scaled(each.forward(x, x)) for each in (term, _at_start(term))]
        best, matrix = min(((trial([K], np.zeros(1), rows), K) for K in candidates), key=lambda t: t[0].loss)
        alone.append(best.score(slice(None)))
        matrices.append(matrix)
    whole = trial(matrices, np.zeros(len(matrices)))
    without = [
        trial(matrices[:k] + matrices[k + 1 :], np.delete(whole.log_weights, k)) for k in range(len(matrices))
    ]
    lost = [whole.score(rows) - rest.score(rows) for rest, rows in zip(without, has_view.T, strict=True)]
    return {"alone": np.array(alone), "lost": np.array(lost)}


def _best_trial(matrices: list[Tensor], y: Tensor, start: np.ndarray, classifies: bool) -> Trial:
    """With B = (K + I)⁻¹, the errors are By / diag B. The log weights have a weak prior around their mean."""
    n, varies = len(y), (y != y[:1]).any(0)
    if not varies.any():
        return Trial(0.0, lambda rows: 0.0, start)
    y = y[:, varies]
    centred = (y - y.mean(0)) / (1.0 if classifies else y.std(0, correction=0))
    K = torch.stack(matrices).flatten(1) if matrices else y.new_zeros(0, n * n)

    def left_out(log_weights: np.ndarray) -> tuple[Tensor, Tensor]:
        total = (torch.from_numpy(log_weights).exp() @ K).view(n, n) + INTERCEPT_VARIANCE
        B = inverse_(cholesky(total + torch.eye(n))[0])
        return B, B @ centred / B.diagonal()[:, None]

    def loss(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
        B, errors = left_out(log_weights)
        diagonal, total = B.diagonal()[:, None], errors.square().sum()
        scaled = errors / diagonal
        of_K = B @ ((scaled * errors).sum(1, keepdim=True) * B) - (B @ scaled) @ (errors * diagonal).mT
        slopes = np.exp(log_weights) * (K @ of_K.flatten() * n / total).numpy()
        pull = (log_weights - log_weights.mean()) / LONE_SPREAD
        return n / 2 * float(total.log()) + pull @ pull / 2, slopes + pull / LONE_SPREAD

    value, best = 0.0, start
    if matrices:
        bounds = [(FAINTEST, STRONGEST)] * len(start)
        found = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": STEPS, "ftol": 1e-5})
        value, best = found.fun, found.x
    errors = left_out(best)[1]
    return Trial(value, lambda rows: _score(y[rows], errors[rows], classifies), best)


def _score(y: Tensor, errors: Tensor, classifies: bool) -> float:
    """R² or accuracy, but at least a constant's. Leaving a row out biases the mean, so noise scores less."""
    if not len(y):
        return 0.0
    if classifies:
        return float(max(((y - errors).argmax(1) == y.argmax(1)).double().mean(), y.mean(0).max()))
    return max(1 - float(errors.square().mean()), 0.0)


def _at_start(term: Any) -> Any:
    """The term at its starting values."""
    learned = [part.raw for part in term.modules() if isinstance(part, Parameter) and not part.is_fixed]
    return bind(term, [(raw, torch.zeros_like(raw)) for raw in learned if raw is not None])


def _scaled(K: Tensor) -> Tensor:
    """The matrix centred, and scaled to a mean diagonal of one unless it is constant."""
    centred = K - K.mean(0) - K.mean(1, keepdim=True) + K.mean()
    variance = centred.diagonal().mean()
    return (centred / variance if variance > ROUNDING * K.diagonal().mean() else 0 * K).cpu()
