"""The default model's trees: scikit-learn's gradient boosting, cross-fitted, and copied into tensors.

Trees that had seen a row's target would seem far better than they are. So each row gets a value from trees
that were grown on the other folds, and the model weighs them by how they do on rows that are new.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor

from bayeskern.engines.forest import Encoding, Forest, Nodes, row_keys
from bayeskern.linalg.geometry import spread

FOLDS, FOLDS_OF_MANY, MANY_ROWS = 5, 3, 50_000  # a table of many rows gets fewer folds
MOST_ROWS = 250_000  # that trees are grown on
RATE, DEPTH, FEWEST_IN_LEAF, RIDGE, COLUMN_SHARE = 0.12, 10, 10, 1.0, 0.35
FEWEST_LEAVES, MOST_LEAVES = 6, 63
LEAVES_BY_ROOT = 0.4  # between those limits, a tree has this many leaves times √rows
LEAVES_FOR_CLASSES = 16  # at most, since a label holds less information than a number
FEWEST_ROUNDS, MOST_ROUNDS = 60, 200
ROUNDS_BY_ROOT = 1.2  # between those limits, there are this many rounds times √rows
SPARE_ROUNDS = 1.5  # later folds stop at this multiple of the first fold's best number of rounds
LEAST_VARIANCE = 1e-3  # between categories, over that within them
TREE_SECONDS, CELL_SECONDS = 2e-3, 2e-8  # the time to grow a tree: fixed, and for each cell of the table
TIE = 1e-9  # of a column's range; added to thresholds, so that a tie falls the same way in any units


class Sample(NamedTuple):
    """`y` holds class indices if there are `classes`, and otherwise numbers."""

    x: Tensor
    y: np.ndarray
    weights: np.ndarray
    classes: int


def cross_fitted(sample: Sample, categories: Sequence[int]) -> Forest | None:
    """The trees of all the folds; or `None`, if leaving a fold out would lose a class or all variation."""
    from threadpoolctl import threadpool_limits

    keys, first, of_row = np.unique(row_keys(sample.x).numpy(), return_index=True, return_inverse=True)
    folds = _folds(sample, first)[of_row]
    if any(len(np.unique(sample.y[folds != fold])) < max(sample.classes, 2) for fold in np.unique(folds)):
        return None
    centre, scale = (0.0, 1.0) if sample.classes else (sample.y.mean(), sample.y.std())
    sample = sample if sample.classes else sample._replace(y=(sample.y - centre) / scale)
    encoding, inputs = _encoded(sample, list(categories), folds)
    with threadpool_limits(1, "openmp"):  # threads slow small trees down, above all on a busy machine
        by_fold = _grown(sample, inputs.numpy(), folds)
    held_out, base = inputs.new_empty(len(inputs), len(by_fold[0][0])), torch.tensor(centre + _base(sample))
    for fold, rounds in enumerate(by_fold):
        held_out[folds == fold] = base + scale * _side_by_side(rounds, inputs).total(inputs[folds == fold])
    nodes = _side_by_side([trees for rounds in by_fold for trees in rounds], inputs)
    nodes.values.mul_(scale / len(by_fold))
    ranges = torch.stack([*sample.x.aminmax(dim=0), spread(sample.x)])
    ranges[2, list(categories)] = torch.inf  # codes have no distances
    return Forest(nodes, encoding, base, torch.tensor(keys), held_out[first], ranges)


def seconds_to_grow(rows: int, columns: int, outputs: int) -> float:
    """A rough estimate of the time that `cross_fitted` takes on one core."""
    return _fold_count(rows) * _rounds(rows) * outputs * (TREE_SECONDS + CELL_SECONDS * rows * columns)


def _fold_count(rows: int) -> int:
    return FOLDS if rows < MANY_ROWS else FOLDS_OF_MANY


def _rounds(rows: int) -> int:
    return int(np.clip(ROUNDS_BY_ROOT * math.sqrt(rows), FEWEST_ROUNDS, MOST_ROUNDS))


def _base(sample: Sample) -> np.ndarray:
    """Where boosting starts: the mean, or the logits of the classes' frequencies."""
    if not sample.classes:
        return np.average(sample.y, weights=sample.weights, keepdims=True)
    logs = np.log(np.bincount(sample.y, sample.weights))
    return np.diff(logs) if sample.classes == 2 else logs - logs.mean()


def _folds(sample: Sample, distinct: np.ndarray) -> np.ndarray:
    """The fold of each `distinct` row, so that equal rows share one. Each class is spread evenly."""
    shuffled = distinct.argsort()[np.random.default_rng(0).permutation(len(distinct))]
    labels = sample.y[distinct][shuffled] if sample.classes else np.zeros(len(distinct))
    _, firsts, of_row = np.unique(labels, return_index=True, return_inverse=True)
    order = shuffled[firsts[of_row].argsort(kind="stable")]
    return order.argsort() % _fold_count(len(sample.y))


def _encoded(sample: Sample, categories: list[int], folds: np.ndarray) -> tuple[Encoding, Tensor]:
    """The target encoding of the categories, and the training rows encoded by the other folds' targets."""
    x, y, weights, classes = sample
    targets = np.eye(classes)[y][:, classes == 2 :] if classes else y[:, None]
    targets = targets - np.average(targets, 0, weights)
    inputs, every_code, effects = [x[:, [at for at in range(x.shape[1]) if at not in categories]]], [], []
    for position in categories:
        codes, groups = np.unique(x[:, position].numpy(), return_inverse=True)
        own = np.empty_like(targets)
        for fold in np.unique(folds):
            is_own = folds == fold
            own[is_own] = _pooled_effects(groups, targets, weights * ~is_own)[groups[is_own]]
        every_code.append(torch.tensor(codes))
        effects.append(torch.tensor(_pooled_effects(groups, targets, weights)))
        inputs.append(torch.tensor(own))
    return Encoding(categories, every_code, effects), torch.cat(inputs, 1)


def _pooled_effects(groups: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each group's mean, shrunk as the variances between and within the groups suggest."""
    sizes = np.bincount(groups, weights)[:, None]
    sums = np.column_stack([np.bincount(groups, weights * target) for target in targets.T])
    means, count, total = sums / np.where(sizes > 0, sizes, 1), np.count_nonzero(sizes), sizes.sum()
    within = weights @ (targets - means[groups]) ** 2 / max(total - count, 1) + np.finfo(float).eps
    between = ((sums * means).sum(0) - count * within) / total
    return sums / (sizes + within / np.maximum(between, LEAST_VARIANCE * within))


def _grown(sample: Sample, inputs: np.ndarray, folds: np.ndarray) -> list[list[list[np.ndarray]]]:
    """Each fold's rounds, up to the one at which all the held-out rows do best. A round lists its trees."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    _, y, weights, classes = sample
    most_leaves = LEAVES_FOR_CLASSES if classes else MOST_LEAVES
    rounds, boosters, losses = _rounds(len(y)), [], []
    for fold in np.unique(folds):
        booster = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(
            learning_rate=RATE,
            max_iter=rounds,
            max_leaf_nodes=int(np.clip(LEAVES_BY_ROOT * math.sqrt(len(y)), FEWEST_LEAVES, most_leaves)),
            max_depth=DEPTH,
            min_samples_leaf=FEWEST_IN_LEAF,
            l2_regularization=RIDGE,
            max_features=COLUMN_SHARE,
            early_stopping=False,
            random_state=int(fold),
        )
        is_own = folds == fold
        given = None if (weights == 1).all() else weights[~is_own]
        boosters.append(booster.fit(inputs[~is_own], y[~is_own], given))
        stages = (booster.staged_decision_function if classes else booster.staged_predict)(inputs[is_own])
        losses.append([weights[is_own] @ _losses(scores, y[is_own], classes) for scores in stages])
        if not fold:
            rounds = min(math.ceil(SPARE_ROUNDS * (np.argmin(losses[0]) + 1)), rounds)
    best = np.argmin(np.sum([each[:rounds] for each in losses], 0)) + 1
    return [[[tree.nodes for tree in trees] for trees in each._predictors[:best]] for each in boosters]


def _losses(scores: np.ndarray, y: np.ndarray, classes: int) -> np.ndarray:
    """Each row's log loss, or its squared error."""
    if classes > 2:
        return logsumexp(scores, 1) - scores[np.arange(len(y)), y]
    return np.logaddexp(0, (1 - 2 * y) * scores.ravel()) if classes else (scores - y) ** 2


def _side_by_side(rounds: list[list[Any]], inputs: Tensor) -> Nodes:
    """The trees as one table of nodes, renumbered so that a node's two children are adjacent."""
    tables, roots, start = [], [], 0
    for tree in (tree for trees in rounds for tree in trees):
        forks = np.flatnonzero(tree["is_leaf"] == 0)
        order = np.append(0, np.column_stack([tree["left"][forks], tree["right"][forks]]))
        places = start + order.argsort()
        table = tree[order]
        table["left"] = np.where(table["is_leaf"], places[order], places[table["left"]])
        tables.append(table)
        roots.append(start)
        start += len(tree)
    nodes = np.concatenate(tables)
    features, ties = nodes["feature_idx"], TIE * np.ptp(inputs.numpy(), axis=0)
    return Nodes(
        torch.tensor(roots).view(len(rounds), -1),
        torch.tensor(features.astype(np.int64)),
        torch.tensor(np.where(nodes["is_leaf"], np.inf, nodes["num_threshold"] + ties[features])),
        torch.tensor(nodes["left"].astype(np.int64)),
        torch.tensor(nodes["value"].copy()),
        int(nodes["depth"].max()),
    )
