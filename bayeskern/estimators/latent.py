"""A posterior's latent function as NumPy arrays, from which `shares` works out a summary."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern.engines.posterior import Posterior
from bayeskern.estimators import terms
from bayeskern.linalg.factors import symmetric_root

SAMPLES = 512  # joint samples, which give the intervals
JOINT_DRAWS = 4  # the most posterior draws whose covariance is factorised
TERM_DRAWS = 16  # the same for the terms, whose weights differ from draw to draw
CHUNK_VALUES, FEWEST_IN_CHUNK, MOST_IN_CHUNK = 2**23, 16, 512  # kernel values, and rows, predicted at once
VARIANCE_ROWS = 16  # at which the posterior's variance is measured
ROUNDING, FAINT = 1e-12, 1e-3  # of the mean's size and the posterior's deviation; less variation is none
JITTER = 1e-8  # of each variance


class Latent:
    """A posterior as NumPy arrays (..., rows, outputs), in units that let outputs' variances be added."""

    def __init__(self, posterior: Posterior, rows: Tensor, has_classes: bool) -> None:
        self.posterior, self.rows = posterior, rows.numpy(force=True)
        self.generator = np.random.default_rng(0)
        self._chunk = min(max(CHUNK_VALUES // posterior.width, FEWEST_IN_CHUNK), MOST_IN_CHUNK)
        means = torch.cat([posterior.means(x) for x in self._chunks(len(rows), self.rows.__getitem__)], 1)
        mean, outputs = means.mean(0).numpy(force=True), means.shape[2]
        variances = posterior.marginals(self._tensor(self.rows[:VARIANCE_ROWS]))[1].numpy(force=True)
        # For a constant target, the mean varies only by rounding, or by far less than its own deviation.
        varies = mean.std(0) > ROUNDING * np.abs(mean).max(0) + FAINT * np.sqrt(variances.mean((0, 1)))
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
        if self.posterior.model.is_deep:  # its terms have no prior at the rows, so they share errors evenly
            for s, error in enumerate(self.errors(self.rows)):
                yield means[s % len(means)] + error / means.shape[1]
            return
        count = SAMPLES // min(len(means), TERM_DRAWS)
        by_draw = terms.errors(self.posterior, self._tensor(self.rows), count, self.generator)
        for mean, errors in zip(means[:TERM_DRAWS], by_draw, strict=False):
            yield from mean + self._for_each_term(errors)

    def _for_each_term(self, of_kernels: Tensor) -> np.ndarray:
        """Values (..., terms, rows, outputs) in our units, with a term of zeros added for any trees."""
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


@torch.enable_grad()
def _moves_the_mean(likelihood: Any, f: Tensor) -> np.ndarray:
    """Whether each latent function changes the mean of y. One that sets only the noise does not."""
    f = f.clone().requires_grad_()
    (slopes,) = torch.autograd.grad(likelihood.distribution(likelihood._latent(f, f)[0]).mean.sum(), f)
    return slopes.any(0).numpy(force=True)


def _root(covariance: Tensor) -> np.ndarray:
    """A square root of the covariance. Cholesky's is ten times as fast, but fails if rounding dominates."""
    root, failed = torch.linalg.cholesky_ex(covariance + torch.diag(JITTER * covariance.diagonal()))
    return (symmetric_root(covariance) if failed else root).numpy(force=True)
