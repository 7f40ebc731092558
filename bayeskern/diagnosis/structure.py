"""Patterns in the residuals, which a sound model leaves none of."""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, ndtr

from bayeskern.diagnosis.examination import Examination
from bayeskern.diagnosis.features import Layout
from bayeskern.diagnosis.neighbours import nearest

FEWEST_ROWS = 10
MOST_BINS, ROWS_FOR_EACH_BIN = 8, 15
MOST_TARGETS, MOST_COLUMNS = 8, 1024
NEIGHBOURS = 2


class Pattern(NamedTuple):
    """The `share` of the residuals' variance that it explains, and the chance `p` of so much by luck."""

    kind: str
    name: str
    share: float
    p: float


def patterns(examination: Examination) -> list[Pattern]:
    """The strongest pattern of each kind, over the columns and the targets."""
    by_part = [_by_kind(part) for part in examination.parts]
    by_kind = (list(chain(*found)) for found in zip(*filter(None, by_part), strict=True))
    return [_strongest(found) for found in by_kind if found]


def _by_kind(examination: Examination) -> list[list[Pattern]]:
    """What each test finds; or nothing, if these rows cannot be tested."""
    outcomes = examination.outcomes
    if len(outcomes.y) < FEWEST_ROWS:
        return []
    # Of two classes, one tells all. Of many, the commonest tell most.
    targets = (
        np.argsort(-outcomes.y.sum(0), kind="stable")
        if examination.classifies
        else range(outcomes.y.shape[1])
    )
    chosen = list(targets[: 1 if examination.classifies and len(targets) == 2 else MOST_TARGETS])
    residuals = (outcomes.normal_scores if outcomes.has_spread else outcomes.y - outcomes.mean)[:, chosen]
    return [list(test(examination, residuals, chosen)) for test in TESTS]


def _against_columns(examination: Examination, residuals: np.ndarray, _: list[int]) -> Iterator[Pattern]:
    """The patterns along each column, including those that the kernel ignores."""
    plain = [(at, column) for at, column in enumerate(examination.fit.columns) if column.levels != ()]
    for position, column in plain[:: 1 + len(plain) // (MOST_COLUMNS + 1)]:
        values = examination.x[:, position].double().nan_to_num(-math.inf).numpy(force=True)
        is_code = column.levels is not None or examination.fit.read_columns.get(position, False)
        groups = np.unique(values, return_inverse=True)[1] if is_code else _bins(values)
        yield from (Pattern("column", str(column.name), *_between(groups, each)) for each in residuals.T)


def _against_neighbours(examination: Examination, residuals: np.ndarray, _: list[int]) -> Iterator[Pattern]:
    layout = Layout.of(examination.fit.read_columns, examination.fit.columns)
    if layout.width:
        features, _sources = layout.coordinates(
            layout.values(examination.x, np.arange(len(residuals))), len(residuals)
        )
        nearby = residuals[nearest(features, features, NEIGHBOURS, True)].mean(1)
        for own, others in zip(residuals.T, nearby.T, strict=True):
            # Neighbours are mostly mutual, so each pair is counted twice.
            yield Pattern("neighbours", "", *_alike(own, others, len(own) / 2))


def _against_order(examination: Examination, residuals: np.ndarray, _: list[int]) -> Iterator[Pattern]:
    """The correlation of successive rows. A table that is sorted by its target is not tested."""
    y = examination.outcomes.y
    steps = np.diff(y.argmax(1) if examination.classifies else y[:, 0])
    is_sorted = np.count_nonzero(steps) < 2 * y.shape[1] or (steps >= 0).all() or (steps <= 0).all()
    for each in [] if is_sorted else residuals.T:
        yield Pattern("row order", "", *_alike(each[1:], each[:-1], len(each) - 1))


def _spread(examination: Examination, residuals: np.ndarray, targets: list[int]) -> Iterator[Pattern]:
    """How the size of the residuals follows the prediction."""
    if examination.outcomes.has_spread and not examination.classifies:
        for each, mean in zip(residuals.T, examination.outcomes.mean.T[targets], strict=True):
            yield Pattern("spread", "", *_between(_bins(mean), abs(each)))


TESTS: list[Callable[[Examination, np.ndarray, list[int]], Iterator[Pattern]]] = [
    _against_columns,
    _against_neighbours,
    _against_order,
    _spread,
]


def _strongest(found: list[Pattern]) -> Pattern:
    """The most significant pattern, with Bonferroni's correction for the choice."""
    first = min(found, key=lambda pattern: (pattern.p, -pattern.share))
    return first._replace(p=min(first.p * len(found), 1.0))


def _bins(values: np.ndarray) -> np.ndarray:
    """Each value's bin, in bins of about equal counts. A few distinct values get a bin each."""
    count = min(max(len(values) // ROWS_FOR_EACH_BIN, 2), MOST_BINS)
    if len((distinct := np.unique(values, return_inverse=True))[0]) <= count:
        return distinct[1]
    edges = np.sort(values)[np.arange(1, count) * len(values) // count]
    return np.unique(edges.searchsorted(values), return_inverse=True)[1]


def _between(groups: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The analysis of variance: the groups' share, less what chance would give them, and its F-test."""
    centred, counts = values - values.mean(), np.bincount(groups)
    total, free, left = centred @ centred, len(counts) - 1, len(values) - len(counts)
    if not (total and free and left):
        return 0.0, 1.0
    between = (np.bincount(groups, centred) ** 2 / counts).sum()
    within = max(total - between, np.finfo(float).eps * total) / left
    return max(1 - within * (free + left) / total, 0.0), fdtrc(free, left, between / free / within)


def _alike(first: np.ndarray, second: np.ndarray, pairs: float) -> tuple[float, float]:
    """The squared correlation and its p-value.

    A negative one counts as none, since leave-one-out causes it.
    """
    first, second = first - first.mean(), second - second.mean()
    correlation = first @ second / (math.sqrt((first @ first) * (second @ second)) or 1.0)
    return max(correlation, 0.0) ** 2, ndtr(-correlation * math.sqrt(pairs))
