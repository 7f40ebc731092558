"""The variance of a latent function f over some rows, divided among its terms and among its columns.

Both divisions are Shapley values. They are taken of the posterior mean, because a posterior sample also
wiggles along every column that the data say nothing about. Samples serve for the intervals.
"""

from typing import NamedTuple

import numpy as np

from bayeskern.estimators.latent import SAMPLES, Latent

PLAYERS = 24  # the most columns that are followed one by one; the rest move together
PATH_POINTS = 6144  # evaluations of the mean along the paths
PROBE_POINTS, FEWEST_PROBES = 2048, 4  # evaluations that rank the columns: in all, and for each column
PROBE_PAIRS = 4  # pairs for each row, from which those probes are drawn
JOINT_POINTS = 640  # the most points in one joint sample
TINY = 1e-300  # a divisor in place of zero


class Shares(NamedTuple):
    """Signed shares that add up to 1, or are all 0: the posterior mean's, and a row for each sample."""

    estimate: np.ndarray
    samples: np.ndarray

    def columns(self, level: float) -> dict[str, np.ndarray]:
        """The columns of `summary`. A part that offsets the others is negative, so its size is reported."""
        scale = np.where(self.estimate < 0, -1, 1) / (np.abs(self.estimate).sum() or 1.0)
        share = scale * self.estimate
        low, median, high = np.quantile(scale * self.samples, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
        # Samples of a useless part lie above zero. So the interval also covers them centred on the share.
        shift = share - median
        low, high = low + shift.clip(max=0), high + shift.clip(min=0)
        return {"share": share, "low": low.clip(0, share), "high": high.clip(share, 1)}


def of_terms(f: Latent, count: int) -> Shares:
    """Each term's cov(fₖ, f) / var f, where f = Σ fₖ. What it owes to a row's own target does not count."""
    if count == 1 or not f.mean.any():
        return Shares(np.full(count, float(f.mean.any())), np.full((SAMPLES, count), float(f.mean.any())))
    means = f.terms()
    estimate = _fractions(covariances((means - f.memorised()).mean(0)))
    samples = [
        _fractions(covariances(parts, f.generator.dirichlet(np.ones(len(f.rows)))))  # a bootstrap
        for parts in f.term_samples(means)
    ]
    return Shares(estimate, np.stack(samples))


def covariances(parts: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The covariance of each of the `parts` (terms, rows, outputs) with their sum, over weighted rows."""
    total = parts.sum(0)
    weights = np.full(len(total), 1 / len(total)) if weights is None else weights
    return np.tensordot(parts, weights[:, None] * (total - weights @ total), 2)


def of_columns(f: Latent) -> Shares:
    """Shapley effects. A path turns a row a into a row b, a column at a time and in random order.

    var f = ½ E (f(b) − f(a))², and a column's part of that is ½ E (f(b) − f(a)) × its own step in f.
    """
    n, d = f.rows.shape
    varying = np.flatnonzero((f.rows != f.rows[0]).any(0))
    if not varying.size or not f.mean.any():
        return Shares(np.zeros(d), np.zeros((SAMPLES, d)))
    player, portion = _players(f, varying)
    players = player.max() + 1
    a, b = _pairs(n, PATH_POINTS // (players + 1))
    turns = f.generator.permuted(np.tile(np.arange(players), (len(a), 1)), axis=1)

    def points(numbers: np.ndarray) -> np.ndarray:
        path, time = np.divmod(numbers, players + 1)
        return np.where(turns[path][:, player] < time[:, None], f.rows[b[path]], f.rows[a[path]])

    def parts(values: np.ndarray) -> np.ndarray:
        """From f along the first paths, (points, outputs), to (paths, players)."""
        steps = np.diff(values.reshape(-1, players + 1, values.shape[1]), axis=1)
        return np.take_along_axis(np.einsum("pto,po->pt", steps, steps.sum(1)), turns[: len(steps)], 1)

    means = f.means(len(a) * (players + 1), points)
    mean = means.mean(0)
    by_path = parts(mean)
    # A Bayesian bootstrap of the rows. The mean of two such weights varies as the sum of two usual ones does.
    weights = f.generator.gamma(1 / 4, size=(SAMPLES, n))
    resampled = _fractions((weights[:, a] + weights[:, b]) @ by_path)
    few = JOINT_POINTS // (players + 1) * (players + 1)
    errors = f.errors(points(np.arange(few)))
    sampled = np.stack([parts(means[s % len(means), :few] + error) for s, error in enumerate(errors)])
    samples = resampled + _changes(by_path, sampled)
    return Shares(_fractions(by_path.sum(0))[player] * portion.estimate, samples[:, player] * portion.samples)


def _changes(by_path: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """How each sample would change the shares over all the paths, judged from its first few paths.

    A joint sample is affordable only on those. Their separate fluctuations average out less than they would
    over all the paths, so that excess is taken from the variance. What the paths have in common stays.
    """
    few = by_path[: sampled.shape[1]]
    moved = sampled - _fractions(few.sum(0)) * sampled.sum(2, keepdims=True)
    moved /= sampled.sum((1, 2), keepdims=True).clip(min=TINY)
    changes, separate = moved.sum(1), moved.var(0).sum(0)
    variance = (changes.var(0) - separate).clip(min=0) + separate * len(few) / len(by_path)
    bias = changes.mean(0)
    return bias + (changes - bias) * np.sqrt(variance / changes.var(0).clip(min=TINY))


def _players(f: Latent, varying: np.ndarray) -> tuple[np.ndarray, Shares]:
    """Each column's player in the Shapley game, and its portion of that player's share.

    The strongest columns are players of their own, and all the others move as one.
    """
    player, portions = np.zeros(f.rows.shape[1], int), np.zeros((1 + SAMPLES, f.rows.shape[1]))
    portions[:, varying] = 1
    if len(varying) <= PLAYERS + 1:
        player[varying] = np.arange(len(varying))
    else:
        effects = _probed_effects(f, varying)
        ranking = np.argsort(-effects.sum(1), kind="stable")
        strong, weak = ranking[:PLAYERS], ranking[PLAYERS:]
        player[varying[strong]] = 1 + np.arange(PLAYERS)
        weights = f.generator.exponential(size=(1 + SAMPLES, effects.shape[1]))
        weights[0] = 1
        portions[:, varying[weak]] = _fractions(weights @ effects[weak].T)
    return player, Shares(portions[0], portions[1:])


def _probed_effects(f: Latent, columns: np.ndarray) -> np.ndarray:
    """A few estimates, for each column, of the mean squared change in f when it alone is replaced."""
    a, b = _pairs(len(f.rows), PROBE_PAIRS * len(f.rows))
    probes = max(PROBE_POINTS // len(columns), FEWEST_PROBES)
    # Only pairs that differ are tried, or so few probes would miss a rare category.
    differing = [np.flatnonzero(f.rows[a, column] != f.rows[b, column]) for column in columns]
    pair = np.concatenate([f.generator.choice(pairs, probes) for pairs in differing])
    chance = np.array([len(pairs) / len(a) for pairs in differing])

    def points(numbers: np.ndarray) -> np.ndarray:
        is_replaced = columns[numbers // probes, None] == np.arange(f.rows.shape[1])
        return np.where(is_replaced, f.rows[b[pair[numbers]]], f.rows[a[pair[numbers]]])

    changes = f.means(len(pair), points).mean(0) - f.mean[a[pair]]
    return chance[:, None] * (changes**2).sum(1).reshape(-1, probes)


def _pairs(rows: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row with the next, then with the next but one, and so on. The rows are in random order."""
    lap, a = np.divmod(np.arange(count), rows)
    return a, (a + 1 + lap % (rows - 1)) % rows


def _fractions(parts: np.ndarray) -> np.ndarray:
    total = parts.sum(-1, keepdims=True)
    return np.divide(parts, total, out=np.zeros_like(parts), where=total > 0)
