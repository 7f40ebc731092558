"""A constant, ridge regression and nearest neighbours, each with the setting that predicts best."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from bayeskern.data.table import spread_positions
from bayeskern.diagnosis.features import Layout
from bayeskern.diagnosis.fit import Fit
from bayeskern.diagnosis.neighbours import nearest, serial_correlation

MOST_ROWS, MOST_VALUES = 2**15, 2**21  # of the table, from which the baselines learn
RIDGES = np.array([1e-6, 1e-3, 1e-2, 1e-1, 1.0, 10.0])  # for each row
SHARPNESSES = np.array([2.0, 4.0, 8.0, 16.0, 32.0])  # factors that turn scores of classes into logits
NEIGHBOURS = np.array([1, 2, 4, 8, 16, 32])
DIRECTIONS = 4  # in the space of many targets, along which a column's relevance is judged

# By baseline: (squared or absolute, rows, columns of y). Until one is chosen, settings come before these.
Losses = dict[str, np.ndarray]


def losses(y: np.ndarray, guesses: np.ndarray, classifies: bool) -> np.ndarray:
    """The squared and the absolute errors. A classifier's are its Brier scores and its mistakes."""
    errors = guesses - y
    if not classifies:
        return np.stack([errors**2, abs(errors)], -3)
    return np.stack([(errors**2).sum(-1), guesses.argmax(-1) != y.argmax(-1)], -2)[..., None]


def left_out(fit: Fit, x: Tensor, y: Tensor, positions: np.ndarray) -> Losses:
    """At these rows of a table, each predicted from the others."""
    layout = Layout.of(fit.read_columns, fit.columns)
    pool = np.concatenate([positions, np.setdiff1d(_pool(fit, layout, len(x)), positions)])
    values, targets = layout.values(x, pool), _as_matrix(fit, y[torch.from_numpy(pool)])
    return best([_each_setting(fit, layout, values, targets, len(pool), slice(len(positions)))])


def held_out(fit: Fit, x: Tensor, y: Tensor, new_x: Tensor, new_y: Tensor) -> Losses:
    """At new rows, for each setting."""
    layout = Layout.of(fit.read_columns, fit.columns)
    pool = _pool(fit, layout, len(x))
    values = np.vstack([layout.values(x, pool), layout.values(new_x, np.arange(len(new_x)))])
    targets = np.vstack([_as_matrix(fit, y[torch.from_numpy(pool)]), _as_matrix(fit, new_y)])
    return _each_setting(fit, layout, values, targets, len(pool), slice(len(pool), None))


def best(parts: Sequence[Losses]) -> Losses:
    """Over the rows of all the parts, each column's setting with the least squared error."""
    joined = {name: np.concatenate([part[name] for part in parts], 2) for name in parts[0]}
    return {
        name: np.take_along_axis(each, each[:, 0].mean(1).argmin(0)[None, None, None], 0)[0]
        for name, each in joined.items()
    }


def _pool(fit: Fit, layout: Layout, rows: int) -> np.ndarray:
    width = layout.width + (fit.likelihood.n_classes or fit.likelihood._columns)
    return spread_positions(rows, min(MOST_ROWS, MOST_VALUES // width), np.random.default_rng(1))


def _as_matrix(fit: Fit, y: Tensor) -> np.ndarray:
    values, classes = y.numpy(force=True), fit.likelihood.n_classes
    return np.eye(classes)[values] if classes else values.reshape(len(y), -1)


def _each_setting(
    fit: Fit, layout: Layout, values: np.ndarray, y: np.ndarray, known: int, asked: slice
) -> Losses:
    """The first `known` rows teach. If those that are `asked` about are among them, each is left out."""
    classifies, leaves_out = bool(fit.likelihood.n_classes), not asked.start
    mean = y[:known].mean(0)
    centred = y - mean
    # Without its own label, a row's class would always seem the rarer one.
    own_part = centred[asked] / (known - 1) * (not classifies) if leaves_out else 0 * centred[asked]
    guesses = {"constant": mean - own_part[None]}
    if layout.width:
        features, sources = layout.coordinates(values, known)
        linear = mean + _ridge(features[:known], centred[:known], features[asked], leaves_out)
        if classifies:
            linear = softmax(np.multiply.outer(SHARPNESSES, linear), -1).reshape(-1, *linear.shape[1:])
        views = [features]
        if (weights := _relevance(values[:known], centred[:known])[sources]).min() < weights.max():
            views.append(features[:, weights > 0] * weights[weights > 0] ** 0.5)
        local = [_neighbours(view[:known], y[:known], view[asked], leaves_out) for view in views]
        guesses |= {"linear": linear, "neighbours": np.concatenate([local[0], local[-1]])}
    return {name: losses(y[asked], each, classifies) for name, each in guesses.items()}


def _ridge(x: np.ndarray, y: np.ndarray, queries: np.ndarray, leaves_out: bool) -> np.ndarray:
    """For centred `x` and `y`. Leaving a row out divides its residual by one less its leverage."""
    if x.shape[1] > len(x):  # only the span of the rows counts
        span = np.linalg.qr(x.T)[0]
        x, queries = x @ span, queries @ span
    spectrum, axes = np.linalg.eigh(x.T @ x)
    along, inverse = queries @ axes, 1 / (spectrum + len(x) * RIDGES[:, None])
    fitted = along @ (inverse[..., None] * (axes.T @ (x.T @ y)))
    if not leaves_out:
        return fitted
    own, leverage = y[: len(queries)], 1 / len(x) + inverse @ (along**2).T
    return own - (own - fitted) / (1 - leverage[..., None])


def _neighbours(x: np.ndarray, y: np.ndarray, queries: np.ndarray, leaves_out: bool) -> np.ndarray:
    found = nearest(queries, x, NEIGHBOURS[-1], leaves_out)
    counts = NEIGHBOURS.clip(max=found.shape[1])
    return y[found.T].cumsum(0)[counts - 1] / counts[:, None, None]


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
