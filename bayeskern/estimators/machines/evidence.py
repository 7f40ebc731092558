"""Sparse Bayesian learning: weights wᵢ ~ N(0, 1/αᵢ), with the α that maximise the evidence.

Given the others, αᵢ has a closed-form optimum, sᵢ²/(qᵢ² − sᵢ), or infinity if qᵢ² ≤ sᵢ (Tipping & Faul 2003).
So columns enter and leave one at a time, and no matrix over all of them is ever factorised. The optimum is a
fixed point of Tipping's (2001) updates. The steps are small and sequential, so they run in NumPy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.linalg.blas import dger
from scipy.special import expit, log_expit

from bayeskern.training.run import Run

TOLERANCE = 1e-3  # the log evidence that a new column must add
PROGRESS = 0.05  # a round that gains less is on a plateau
PATIENCE = 3  # such rounds in a row end the fit; under Laplace's approximation, one round may lose evidence
INDEPENDENCE = 1e-11  # the part of a new column's square that the others must leave unexplained
NOISE_FLOOR = 1e-6
FIRST_NOISE = 1e-3  # a low start lets in columns that help only together, as those of a wide kernel do
BATCH = 32  # columns that a round may add, or half of the active ones if that is more
REFINEMENTS = 3  # of the active columns in each round; they cost far less than a look at every column
NEWTON_STEPS, HALVINGS, NEWTON_TOLERANCE = 100, 30, 1e-8  # for the mode of a classifier's weights


@dataclass
class Posterior:
    """w ~ N(mean, RRᵀ) on the `active` columns, from Gaussian `targets` with a `precision` for each row."""

    active: np.ndarray
    alpha: np.ndarray
    targets: np.ndarray
    precision: np.ndarray

    def solve(self, design: np.ndarray) -> "Posterior":
        # QR keeps the digits that ΦᵀBΦ would lose on nearly parallel columns.
        root = np.sqrt(self.precision)
        Q, upper = qr(
            np.r_[root[:, None] * design[:, self.active], np.diag(self.alpha**0.5)], mode="economic"
        )
        self.span = Q[: len(design)]
        self.root = solve_triangular(upper, np.eye(len(upper)))
        self.mean = self.root @ (self.span.T @ (root * self.targets))
        self.fitted = design[:, self.active] @ self.mean
        # The log evidence is the log likelihood at the mean, plus this.
        self.occam = np.log(self.alpha**0.5 / np.abs(upper.diagonal())).sum() - self.alpha @ self.mean**2 / 2
        return self


class Regression:
    """Gaussian noise, on targets of variance one. A row that is not `seen` gets a precision of zero."""

    def __init__(self, y: np.ndarray, seen: np.ndarray) -> None:
        self.y, self.seen, self.rows = y, seen, seen.sum()

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        return self.y, self.seen / FIRST_NOISE

    def update(self, design: np.ndarray, old: Posterior) -> tuple[Posterior, float]:
        """σ² ← |y − Φw|²/(n − Σγ), where Σγ counts the weights that the data determine."""
        freedom = max(self.rows - np.square(old.span).sum(), 1e-9)
        noise = max(self.seen @ (self.y - old.fitted) ** 2 / freedom, NOISE_FLOOR)
        new = Posterior(old.active, old.alpha, self.y, self.seen / noise).solve(design)
        misfit = new.precision @ (self.y - new.fitted) ** 2 + self.rows * math.log(2 * math.pi * noise)
        return new, new.occam - misfit / 2


class Classification:
    """A logistic likelihood for signs y, made Gaussian by Laplace's approximation."""

    def __init__(self, y: np.ndarray) -> None:
        self.y = y

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        return self._linearised(np.zeros(len(self.y)))

    def update(self, design: np.ndarray, old: Posterior) -> tuple[Posterior, float]:
        """Newton's method for the mode, with halved steps where it overshoots."""
        phi, alpha = design[:, old.active], old.alpha

        def log_joint(w: np.ndarray) -> float:
            return log_expit(self.y * (phi @ w)).sum() - alpha @ w**2 / 2

        w = max(old.mean, np.zeros(len(alpha)), key=log_joint)
        for _ in range(NEWTON_STEPS):
            step = Posterior(old.active, alpha, *self._linearised(phi @ w)).solve(design).mean - w
            before = log_joint(w)
            w = next((w + step / 2**k for k in range(HALVINGS) if log_joint(w + step / 2**k) >= before), w)
            if log_joint(w) - before < NEWTON_TOLERANCE:
                break
        new = Posterior(old.active, alpha, *self._linearised(phi @ w)).solve(design)
        return new, new.occam + log_expit(self.y * new.fitted).sum()

    def _linearised(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        precision = np.maximum(expit(f) * expit(-f), 1e-12)
        return f + self.y * expit(-self.y * f) / precision, precision


class _Search:
    """The maximisation for one likelihood. It keeps the best posterior that it has seen."""

    def __init__(self, design: np.ndarray, likelihood: Regression | Classification) -> None:
        self.design, self.likelihood = design, likelihood
        self.best = self.current = Posterior(np.zeros(0, int), np.zeros(0), *likelihood.start()).solve(design)
        self.evidence, self.plateau = -math.inf, 0

    def step(self) -> None:
        before, self.current = self.evidence, _grown(self.design, self.current)
        for _ in range(REFINEMENTS):
            posterior, evidence = self.likelihood.update(self.design, self.current)
            if evidence > self.evidence:
                self.best, self.evidence = posterior, evidence
            self.current = _refined(self.design, posterior)
        self.plateau = 0 if self.evidence > before + PROGRESS else self.plateau + 1


def maximise(
    design: np.ndarray, likelihoods: Sequence[Regression | Classification], run: Run
) -> list[tuple[Posterior, float]]:
    """Each likelihood's posterior and log evidence. They take turns, so a limit leaves none unfitted."""
    searches = climbing = [_Search(design, likelihood) for likelihood in likelihoods]
    while not run.steps or run.goes_on():
        for search in climbing:
            search.step()
        run.steps += 1
        run.record([-sum(search.evidence for search in searches)])
        if not (climbing := [search for search in climbing if search.plateau < PATIENCE]):
            run.stopped_by = "convergence"
    return [(search.best, search.evidence) for search in searches]


def _optimum(s: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's best prior variance 1/α, and the log evidence that it then adds."""
    excess = np.maximum(q**2 / s - 1, 0)
    return excess / s, (excess - np.log1p(excess)) / 2


def _grown(design: np.ndarray, old: Posterior) -> Posterior:
    """Add the best columns in turn. s = φᵀC⁻¹φ and q = φᵀC⁻¹t, where C is the targets' covariance."""
    room = max(BATCH, len(old.active) // 2)
    # ΦᵀC⁻¹Φ = ΦᵀBΦ − WᵀW, and each new column appends a row to W.
    W = np.r_[(old.span.T * old.precision**0.5) @ design, np.zeros((room, design.shape[1]))]
    squares = np.einsum("i,ij,ij->j", old.precision, design, design)
    s, q = squares - np.square(W).sum(0), (old.precision * (old.targets - old.fitted)) @ design
    active, alpha = list(old.active), list(old.alpha)
    for _ in range(room):
        free = s > INDEPENDENCE * squares
        free[:-1] &= old.precision > 0  # an unseen row offers no column; the last is the constant
        free[active] = False
        variance, gain = _optimum(np.where(free, s, np.inf), q)
        if gain[i := gain.argmax()] < TOLERANCE:
            break
        pivot = math.sqrt(s[i] + 1 / variance[i])
        W[len(active)] = row = ((old.precision * design[:, i]) @ design - W[:, i] @ W) / pivot
        s, q = s - row**2, q - row * q[i] / pivot
        active.append(i)
        alpha.append(1 / variance[i])
    return Posterior(np.array(active, int), np.array(alpha), old.targets, old.precision).solve(design)


def _refined(design: np.ndarray, old: Posterior) -> Posterior:
    """Re-estimate or drop active columns, the most rewarding first."""
    alpha, mean, covariance = old.alpha.copy(), old.mean.copy(), (old.root @ old.root.T).T
    kept = np.ones(len(alpha), bool)
    for _ in range(4 * len(alpha)):
        usable = np.flatnonzero(kept & (covariance.diagonal() > 0))
        if not len(usable):
            break
        Sii, a = covariance.diagonal()[usable], alpha[usable]
        s, q = np.maximum(1 / Sii - a, 1e-12 * a), mean[usable] / Sii
        variance, gain = _optimum(s, q)
        gain -= (q**2 / (a + s) - np.log1p(s / a)) / 2
        gain[variance == 0] += TOLERANCE  # a useless column goes, however little that gains
        if gain[j := gain.argmax()] < TOLERANCE / 10:
            break
        i, column = usable[j], covariance[:, usable[j]].copy()
        step = (1 - variance[j] / (1 + variance[j] * s[j]) / Sii[j]) / Sii[j]
        mean -= step * mean[i] * column
        covariance = dger(-step, column, column, a=covariance, overwrite_a=True)
        kept[i] = variance[j] > 0
        alpha[i] = 1 / variance[j] if kept[i] else np.inf
    return Posterior(old.active[kept], alpha[kept], old.targets, old.precision).solve(design)
