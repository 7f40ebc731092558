"""The variance of a latent function f over some rows, divided among its terms and among its columns.

Both divisions are Shapley values. They are taken of the posterior mean, because a posterior sample also
wiggles along every column that the data say nothing about. Samples serve for the intervals.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayeskern.engines.posterior import Posterior
from bayeskern.estimators import terms
from bayeskern.linalg.factors import symmetric_root

SAMPLES = 512
PLAYERS = 24  # columns that are followed one by one; the rest move together
PATH_POINTS, PROBE_POINTS = 6144, 2048  # evaluations of the mean: along paths, and to rank columns
JOINT_POINTS, JOINT_DRAWS = 640, 4  # the side of a covariance matrix, and how many of them are factorised
TERM_DRAWS = 16  # the same for the terms, whose weights differ from draw to draw
TINY = 1e-300


class Shares(NamedTuple):
    """Signed shares that add up to 1, or are all 0: the posterior mean's, and a row for each sample."""

    estimate: np.ndarray
    samples: np.ndarray

    def columns(self, level: float) -> dict[str, np.ndarray]:
        """A part that offsets the others has a negative value, but it matters, so its size is reported."""
        scale = np.where(self.estimate < 0, -1, 1) / (np.abs(self.estimate).sum() or 1.0)
        share = scale * self.estimate
        low, median, high = np.quantile(scale * self.samples, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
        # Wiggle lifts the samples of a useless part off zero. So cover them also when centred on the share.
        shift = share - median
        low, high = low + shift.clip(max=0), high + shift.clip(min=0)
        return {"share": share, "low": low.clip(0, share), "high": high.clip(share, 1)}


@torch.enable_grad()
def _moves_the_mean(likelihood: Any, f: Tensor) -> np.ndarray:
    """Which latent functions do, as one that sets only the noise does not."""
    f = f.clone().requires_grad_()
    (slopes,) = torch.autograd.grad(likelihood.distribution(likelihood._latent(f, f)[0]).mean.sum(), f)
    return slopes.any(0).numpy(force=True)


class Latent:
    """A posterior as NumPy arrays (..., rows, outputs), in units that let outputs' variances be added."""

    def __init__(self, posterior: Posterior, rows: Tensor, has_classes: bool) -> None:
        self.posterior, self.rows = posterior, rows.numpy(force=True)
        self.generator = np.random.default_rng(0)
        self._chunk = min(max(2**23 // posterior.width, 16), 512)
        means = torch.cat([posterior.means(x) for x in self._chunks(len(rows), self.rows.__getitem__)], 1)
        mean, outputs = means.mean(0).numpy(force=True), means.shape[2]
        variances = posterior.marginals(self._tensor(self.rows[:16]))[1].numpy(force=True)
        # What is left of a constant target is rounding, or is lost in the posterior's own deviation.
        varies = mean.std(0) > 1e-12 * np.abs(mean).max(0) + 1e-3 * np.sqrt(variances.mean((0, 1)))
        if not has_classes and posterior.model.likelihood.n_latent > 1:
            varies &= _moves_the_mean(posterior.model.likelihood, means.mean(0))
        if has_classes and outputs > 1:  # one unit for all, and a softmax ignores what they have in common
            self._units = (np.eye(outputs) - 1 / outputs) * varies.any()
        else:
            self._units = np.diag(varies / np.where(varies, mean.std(0), 1))
        self.mean = mean @ self._units

    def means(self, count: int, points: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Each draw's mean at `count` points, which are made from their numbers, a few at a time."""
        means = torch.cat([self.posterior.means(x) for x in self._chunks(count, points)], 1)
        return means.numpy(force=True) @ self._units

    def terms(self) -> np.ndarray:
        """The terms' means at the rows: (draws, terms, rows, outputs)."""
        chunks = self._chunks(len(self.rows), self.rows.__getitem__)
        means = [torch.stack([mean for mean, _ in self.posterior.components(x)], 1) for x in chunks]
        return torch.cat(means, 2).numpy(force=True) @ self._units

    def memorised(self) -> np.ndarray | float:
        """The part of `terms` that each row owes to its own target."""
        own = terms.memorised(self.posterior, self._tensor(self.rows))
        return self._for_each_term(own) if isinstance(own, Tensor) else own

    def term_samples(self, means: np.ndarray) -> Iterator[np.ndarray]:
        """Joint samples (terms, rows, outputs) around the `means`, from each of the first draws in turn."""
        if self.posterior.model.is_deep:  # its terms have no prior on the rows, so they divide errors evenly
            for s, error in enumerate(self.errors(self.rows)):
                yield means[s % len(means)] + error / means.shape[1]
            return
        count = SAMPLES // min(len(means), TERM_DRAWS)
        by_draw = terms.errors(self.posterior, self._tensor(self.rows), count, self.generator)
        for mean, errors in zip(means[:TERM_DRAWS], by_draw, strict=False):
            yield from mean + self._for_each_term(errors)

    def _for_each_term(self, of_kernels: Tensor) -> np.ndarray:
        """(any, terms, rows, outputs), with zeros for any trees."""
        trees = int(self.posterior.calibration.trees is not None)
        return np.pad(of_kernels.numpy(force=True), [(0, 0), (0, trees), (0, 0), (0, 0)]) @ self._units

    def errors(self, points: np.ndarray) -> np.ndarray:
        """Joint samples of f less its mean, from each of the first draws in turn."""
        count = min(self.posterior.draws, JOINT_DRAWS)
        errors = np.empty((SAMPLES, len(points), len(self._units)))
        for draw, (_, covariances) in enumerate(islice(self.posterior.joint(self._tensor(points)), count)):
            for output, covariance in enumerate(covariances):
                own = errors[draw::count, :, output]
                own[:] = self.generator.standard_normal(own.shape) @ _root(covariance).T
        return errors @ self._units

    def _chunks(self, count: int, points: Callable[[np.ndarray], np.ndarray]) -> Iterator[Tensor]:
        for start in range(0, count, self._chunk):
            yield self._tensor(points(np.arange(start, min(start + self._chunk, count))))

    def _tensor(self, points: np.ndarray) -> Tensor:
        return torch.tensor(points, device=self.posterior.device)


def of_terms(f: Latent, count: int) -> Shares:
    """cov(fₖ, f) / var f, where f = Σ fₖ. A term earns nothing by remembering a row's own noise."""
    if count == 1 or not f.mean.any():
        return Shares(np.full(count, float(f.mean.any())), np.full((SAMPLES, count), float(f.mean.any())))
    means = f.terms()
    estimate = _fractions(
        _covariances((means - f.memorised()).mean(0), np.full(len(f.rows), 1 / len(f.rows)))
    )
    samples = [
        _fractions(_covariances(parts, f.generator.dirichlet(np.ones(len(f.rows)))))  # a bootstrap
        for parts in f.term_samples(means)
    ]
    return Shares(estimate, np.stack(samples))


def _covariances(parts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each of the `parts` (terms, rows, outputs) with their sum, over rows of these `weights`."""
    total = parts.sum(0)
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
    """How each sample would move the shares on all the paths, from its parts on the first few.

    A joint sample is affordable only on those. The paths' separate fluctuations average out less there, so
    the excess is taken from the variance, and what the paths have in common stays.
    """
    few = by_path[: sampled.shape[1]]
    moved = sampled - _fractions(few.sum(0)) * sampled.sum(2, keepdims=True)
    moved /= sampled.sum((1, 2), keepdims=True).clip(min=TINY)
    changes, separate = moved.sum(1), moved.var(0).sum(0)
    variance = (changes.var(0) - separate).clip(min=0) + separate * len(few) / len(by_path)
    bias = changes.mean(0)
    return bias + (changes - bias) * np.sqrt(variance / changes.var(0).clip(min=TINY))


def _players(f: Latent, varying: np.ndarray) -> tuple[np.ndarray, Shares]:
    """The player that moves each column, and the column's portion of that player's share."""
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
    a, b = _pairs(len(f.rows), 4 * len(f.rows))
    probes = max(PROBE_POINTS // len(columns), 4)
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


def _root(covariance: Tensor) -> np.ndarray:
    """Cholesky is ten times as fast as eigenvectors, but fails if the covariance is mostly rounding."""
    root, failed = torch.linalg.cholesky_ex(covariance + torch.diag(1e-8 * covariance.diagonal()))
    return (symmetric_root(covariance) if failed else root).numpy(force=True)
