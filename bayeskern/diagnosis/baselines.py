"""A constant, ridge regression and nearest neighbours, each with the setting that predicts best.

They heed the rows' weights, and learn counts as rates. Censored rows leave no baselines at all.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from bayeskern.data.table import spread_positions
from bayeskern.data.targets import Targets
from bayeskern.diagnosis.features import Layout
from bayeskern.diagnosis.fit import Fit
from bayeskern.diagnosis.neighbours import nearest, serial_correlation

MOST_ROWS, MOST_VALUES = 2**15, 2**21  # of the table, from which the baselines learn
RIDGES = np.array([1e-6, 1e-3, 1e-2, 1e-1, 1.0, 10.0])  # times the number of rows
SHARPNESSES = np.array([2.0, 4.0, 8.0, 16.0, 32.0])  # factors that turn scores of classes into logits
NEIGHBOURS = np.array([1, 2, 4, 8, 16, 32])
DIRECTIONS = 4  # in the space of many targets, along which a column's relevance is judged
FAINT = 1e-15  # a divisor in place of zero, where one row has all the weight

# By baseline: (squared or absolute, rows, columns of y). Until one is chosen, settings come before these.
Losses = dict[str, np.ndarray]


def losses(y: np.ndarray, guesses: np.ndarray, classifies: bool) -> np.ndarray:
    """The squared and the absolute errors. A classifier's are its Brier scores and its mistakes."""
    errors = guesses - y
    if not classifies:
        return np.stack([errors**2, abs(errors)], -3)
    return np.stack([(errors**2).sum(-1), guesses.argmax(-1) != y.argmax(-1)], -2)[..., None]


def left_out(fit: Fit, x: Tensor, y: Targets, positions: np.ndarray) -> Losses:
    """The baselines' losses at these rows of a table, each predicted from the others."""
    layout = Layout.of(fit.read_columns, fit.columns)
    pool = np.concatenate([positions, np.setdiff1d(_pool(fit, layout, len(x)), positions)])
    targets = y[torch.from_numpy(pool)]
    found = _each_setting(fit, layout, layout.values(x, pool), [targets], len(pool), slice(len(positions)))
    return best([found], targets[: len(positions)])


def held_out(fit: Fit, x: Tensor, y: Targets, new_x: Tensor, new_y: Targets) -> Losses:
    """The baselines' losses at new rows, for each setting."""
    layout = Layout.of(fit.read_columns, fit.columns)
    pool = _pool(fit, layout, len(x))
    values = np.vstack([layout.values(x, pool), layout.values(new_x, np.arange(len(new_x)))])
    targets = [y[torch.from_numpy(pool)], new_y]
    return _each_setting(fit, layout, values, targets, len(pool), slice(len(pool), None))


def best(parts: Sequence[Losses], y: Targets) -> Losses:
    """The parts' losses joined, with each baseline at its best setting for each column of their `y`."""
    joined = {name: np.concatenate([part[name] for part in parts], 2) for name in parts[0]}
    return {
        name: np.take_along_axis(each, (weights_of(y) * each[:, 0]).sum(1).argmin(0)[None, None, None], 0)[0]
        for name, each in joined.items()
    }


def weights_of(y: Targets) -> np.ndarray:
    return np.ones(y.columns.shape) if y.weights is None else y.weights.numpy(force=True)


def _pool(fit: Fit, layout: Layout, rows: int) -> np.ndarray:
    """The positions of the rows from which the baselines learn."""
    width = layout.width + (fit.likelihood.n_classes or fit.likelihood._columns)
    return spread_positions(rows, min(MOST_ROWS, MOST_VALUES // width), np.random.default_rng(1))


def _as_matrix(fit: Fit, y: Targets) -> np.ndarray:
    values, classes = y.values.numpy(force=True), fit.likelihood.n_classes
    return np.eye(classes)[values] if classes else values.reshape(len(y), -1)


def _each_setting(
    fit: Fit, layout: Layout, values: np.ndarray, targets: list[Targets], known: int, asked: slice
) -> Losses:
    """The losses at the `asked` rows, learned from the first `known`. A row in both is left out."""
    if any(y.censored is not None for y in targets):
        return {}
    classifies = bool(fit.likelihood.n_classes)
    y = np.vstack([_as_matrix(fit, each) for each in targets])
    sizes = np.vstack([each._sizes.numpy(force=True) for each in targets])
    rates, weights = y[:known] / sizes[:known], weights_of(targets[0]) * sizes[:known]
    # Columns of y learn together, unless their rows weigh differently.
    groups = [slice(None)] if (weights == weights[:, :1]).all() else [[at] for at in range(y.shape[1])]
    by_group = [
        _guesses(layout, values, rates[:, some], weights[:, some][:, :1], asked, classifies)
        for some in groups
    ]
    guesses = {name: np.concatenate([group[name] for group in by_group], -1) for name in by_group[0]}
    return {name: losses(y[asked], sizes[asked] * each, classifies) for name, each in guesses.items()}


def _guesses(
    layout: Layout, values: np.ndarray, y: np.ndarray, weights: np.ndarray, asked: slice, classifies: bool
) -> dict[str, np.ndarray]:
    """Each baseline's predictions, of shape (settings, asked rows, columns of y)."""
    known, leaves_out, weights = len(y), not asked.start, weights / (weights.mean() or 1.0)
    mean = (weights * y).mean(0)
    centred, constant = y - mean, np.broadcast_to(mean, (1, len(values[asked]), len(mean)))
    if leaves_out and not classifies:  # without its own label, a row's class would always seem the rarer one
        constant = constant - (weights * centred / (known - weights).clip(FAINT))[asked]
    if not layout.width:
        return {"constant": constant}
    features, sources = layout.coordinates(values, known)
    around = features - (weights * features[:known]).mean(0)
    linear = mean + _ridge(around[:known], centred, weights, around[asked], leaves_out)
    if classifies:
        linear = softmax(np.multiply.outer(SHARPNESSES, linear), -1).reshape(-1, *linear.shape[1:])
    views = [features]
    if (relevance := _relevance(values[:known], centred * (weights > 0))[sources]).min() < relevance.max():
        views.append(features[:, relevance > 0] * relevance[relevance > 0] ** 0.5)
    local = [_neighbours(view[:known], y, weights, view[asked], leaves_out) for view in views]
    return {"constant": constant, "linear": linear, "neighbours": np.concatenate([local[0], local[-1]])}


def _ridge(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, queries: np.ndarray, leaves_out: bool
) -> np.ndarray:
    """Ridge regression on centred data. Leaving a row out divides its residual by 1 − its leverage."""
    if x.shape[1] > len(x):  # only the span of the rows counts
        span = np.linalg.qr(x.T)[0]
        x, queries = x @ span, queries @ span
    spectrum, axes = np.linalg.eigh(x.T @ (weights * x))
    along, inverse = queries @ axes, 1 / (spectrum + len(x) * RIDGES[:, None])
    fitted = along @ (inverse[..., None] * (axes.T @ (x.T @ (weights * y))))
    if not leaves_out:
        return fitted
    own, leverage = y[: len(queries)], weights[: len(queries), 0] * (1 / len(x) + inverse @ (along**2).T)
    return own - (own - fitted) / (1 - leverage[..., None]).clip(FAINT)


def _neighbours(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, queries: np.ndarray, leaves_out: bool
) -> np.ndarray:
    found = nearest(queries, x, NEIGHBOURS[-1], leaves_out)
    counts = NEIGHBOURS.clip(max=found.shape[1])
    totals, shares = (part[found.T].cumsum(0)[counts - 1] for part in (weights * y, weights))
    return np.where(shares > 0, totals / shares.clip(FAINT), (weights * y).mean(0))  # all may be gaps


def _relevance(values: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """The share of y that each column explains alone; zero, if chance could give the best column as much."""
    rows, columns = values.shape
    if columns == 1 or rows == 1:
        return np.ones(columns)
    scaled = centred / np.where(centred.any(0), centred.std(0), 1.0).clip(np.finfo(float).tiny)
    if (outputs := scaled.shape[1]) > DIRECTIONS:
        scaled = scaled @ np.random.default_rng(0).standard_normal((outputs, DIRECTIONS)) / outputs**0.5
    shares = serial_correlation(scaled, values)
    return np.where(shares > (1 + math.sqrt(2 * math.log(columns))) / math.sqrt(rows), shares, 0.0)
