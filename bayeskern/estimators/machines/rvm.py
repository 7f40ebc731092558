"""The relevance vector machine (Tipping 2001): a few kernel columns, chosen by the evidence."""

import math
from contextlib import closing
from typing import Any

import numpy as np
import torch
from scipy.special import log_expit, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from torch import Tensor, nn

from bayeskern.data.table import Column
from bayeskern.data.targets import class_indices, classes_of, numeric_target, target_vector
from bayeskern.estimators import settings
from bayeskern.estimators.machines.base import KernelColumns, KernelMachine
from bayeskern.estimators.machines.evidence import Classification, Posterior, Regression, maximise
from bayeskern.glossary import documented
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.stationary import Matern
from bayeskern.linalg.geometry import varies
from bayeskern.training.run import Run

MAX_STEPS = 500


class _RVM(KernelMachine):
    """What the two relevance vector machines share.

    Parameters
    ----------
    kernel : Kernel or str
        A kernel or its name; by default Matérn 5/2.
    max_steps : int
        A limit on the rounds of adding, re-estimating and dropping kernel columns; by default 500.

    Attributes
    ----------
    relevance_ : ndarray
        The positions of the training rows that were kept; in a classifier, those that any class kept.
    log_evidence_ : float
        The log marginal likelihood, which the fit maximises.
    """

    def _default_kernel(self) -> Kernel:
        return Matern(nu=2.5)  # an RBF as wide as the data cannot follow their detail

    def _solve(
        self, x: Tensor, likelihoods: list[Regression] | list[Classification]
    ) -> list[tuple[Posterior, float]]:
        steps = settings.count("max_steps", self.max_steps, default=MAX_STEPS)
        seconds = settings.seconds("max_time", self.max_time)
        design = np.c_[self._gram(x).cpu().numpy(), np.ones(len(x))]
        with closing(Run(steps, seconds, self.verbose)) as run:
            solutions = maximise(design, likelihoods, run)
            self.fit_report_ = run.report(strategy="sequential evidence maximisation")
        return solutions

    def _expansion(self, x: Tensor, blocks: list[tuple[np.ndarray, np.ndarray]]) -> KernelColumns:
        """Outputs side by side, from pairs of active columns and their weights. The constant comes last."""
        self.relevance_ = np.setdiff1d(np.concatenate([active for active, _ in blocks]), [len(x)])
        rows = self.relevance_ if len(self.relevance_) else np.zeros(1, int)  # a kernel needs a row
        places = np.r_[rows, len(x)]
        parts = [np.zeros((len(places), weights.shape[1])) for _, weights in blocks]
        for part, (active, weights) in zip(parts, blocks, strict=True):
            part[places.searchsorted(active)] = weights
        matrix = x.new_tensor(np.hstack(parts))
        return KernelColumns(self.kernel_, x[rows], matrix[:-1], matrix[-1])


@documented
class RVMRegressor(RegressorMixin, _RVM):
    """Sparse Bayesian regression: f(x) = Σ wᵢ k(x, xᵢ) + b, where most wᵢ are exactly zero.

    Parameters
    ----------
    cv : int or None
        The number of folds, seeded by `random_state`, that measure `excess_variance_`. `None` saves those
        fits, if only the mean is wanted.

    Attributes
    ----------
    dual_coef_ : ndarray
        The weights wᵢ of the rows in `relevance_`.
    intercept_ : float
        The constant b.
    excess_variance_ : float
        The squared error that the posterior misses. It widens the deviations, and leaves the mean alone.
    relevance_, noise_variance_, log_evidence_, kernel_, fit_report_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import bayeskern as bk
    >>> model = bk.RVMRegressor().fit([[x] for x in range(20)], [x**2 for x in range(20)])
    >>> model.predict([[3], [10]]).round().tolist()
    [9.0, 100.0]
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        cv: int | None = 3,
        max_steps: int | None = None,
        max_time: float | None = None,
        device: Any = "auto",
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())

    def _learn(self, x: Tensor, columns: tuple[Column, ...], y: Any, seed: int) -> None:
        y = numeric_target(target_vector(self, y, len(x)), minds_strays=True)
        centre, unit = float(y.mean()), float(y.std(correction=0)) if varies(y) else 0.0
        standard = (y - centre) / unit if unit else torch.zeros_like(y)
        unit = unit or abs(centre) or 1.0
        folds = min(settings.count("cv", self.cv, minimum=2, default=0), len(x) if len(x) > 1 else 0)
        fold = np.random.default_rng(seed).permutation(len(x)) % max(folds, 1)
        tasks = [Regression(standard.numpy(), fold != held_out) for held_out in range(-1, folds)]
        self._initialise_kernel(x, columns, y)
        (posterior, evidence), *refits = self._solve(x, tasks)
        self.log_evidence_ = float(evidence) - len(x) * math.log(unit)
        self.noise_variance_ = unit**2 / float(posterior.precision[0])
        self.excess_variance_ = unit**2 * _excess_variance(posterior, [refit for refit, _ in refits])

        self._mean = self._expansion(x, [(posterior.active, unit * posterior.mean[:, None])])
        self._mean.intercept.add_(centre)
        self.dual_coef_ = self._mean.coefficients[: len(self.relevance_), 0].cpu().numpy()
        self.intercept_ = float(self._mean.intercept)
        roots = self._expansion(x, [(posterior.active, unit * posterior.root)])
        prior = unit**2 + (self.intercept_ - centre) ** 2
        self._variance = _Variance(roots, x, x.new_tensor(posterior.span), self.noise_variance_, prior)

    def predict(self, X: Any, return_std: bool = False, *, noise: bool = True) -> Any:
        """The mean, with the deviation of a new observation if asked; `noise=False` gives the function's."""
        mean = self._apply("_mean", X)[:, 0]
        if not return_std:
            return mean
        variance = self._apply("_variance", X) + self.excess_variance_
        return mean, np.sqrt(variance + (self.noise_variance_ if noise else 0))


@documented
class RVMClassifier(ClassifierMixin, _RVM):
    """Sparse Bayesian logistic regression. More than two classes are fitted one-against-rest.

    Attributes
    ----------
    relevance_, log_evidence_, kernel_, fit_report_, classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = [[x] for x in range(20)], 10 * ["low"] + 10 * ["high"]
    >>> bk.RVMClassifier().fit(X, y).predict([[2], [17]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        max_steps: int | None = None,
        max_time: float | None = None,
        device: Any = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())

    def _learn(self, x: Tensor, columns: tuple[Column, ...], y: Any, seed: int) -> None:
        y = target_vector(self, y, len(x))
        self.classes_ = classes_of(y)
        labels, count = class_indices(y, self.classes_).numpy(), len(self.classes_)
        tasks = [Classification(np.where(labels == c, 1.0, -1.0)) for c in range(count == 2, count)]
        self._initialise_kernel(x, columns, labels)
        posteriors, evidences = zip(*self._solve(x, tasks), strict=True)
        self.log_evidence_ = float(sum(evidences))
        blocks = [(p.active, np.c_[p.mean, p.root]) for p in posteriors]
        self._logits = _Moderated(self._expansion(x, blocks), [1 + len(p.active) for p in posteriors])

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`, averaged over the weights' posterior."""
        logits = self._apply("_logits", X)
        return softmax(log_expit(np.c_[-logits, logits] if logits.shape[1] == 1 else logits), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


def _excess_variance(posterior: Posterior, refits: list[Posterior]) -> float:
    """How far the held-out squared error exceeds the variance that the posterior claims, σ²(1 + Σγ/n).

    The evidence sets a precision for every row, so it overfits, and its own intervals are too narrow.
    """
    error = sum(np.square(r.targets - r.fitted)[r.precision == 0].sum() for r in refits)
    claimed = (len(posterior.targets) + np.square(posterior.span).sum()) / posterior.precision[0]
    return max(float(error - claimed), 0.0) / len(posterior.targets)


class _Variance(nn.Module):
    """The variance of f(x), had the model one more column, φ = k(·, x) (Rasmussen & Quiñonero-Candela 2005).

    Without it the variance would vanish far from the data, where every kept column does. Its prior gives
    f(x) the targets' mean square about the intercept, which the training rows shrink as far as they see φ.
    """

    def __init__(self, roots: KernelColumns, x: Tensor, span: Tensor, noise: float, prior: float) -> None:
        super().__init__()
        self.roots, self.noise = roots, noise
        self.alpha = (float(roots.kernel.diag(x).mean()) or 1.0) ** 2 / prior
        self.x = nn.Buffer(x)
        self.span = nn.Buffer(span)

    def forward(self, x: Tensor) -> Tensor:
        kernel, root = self.roots.kernel, self.roots.forward(x)
        phi = kernel.forward(x, self.x) / self.noise**0.5
        explained = phi @ self.span
        s = (phi.square().sum(1) - explained.square().sum(1)).clamp_min(0)
        unexplained = kernel.diag(x) - (root * explained).sum(1)
        return root.square().sum(1) + unexplained.square() / (self.alpha + s)


class _Moderated(nn.Module):
    """m/√(1 + πv/8), whose sigmoid is near the mean sigmoid of N(m, v) (MacKay 1992), for each class."""

    def __init__(self, means_and_roots: KernelColumns, widths: list[int]) -> None:
        super().__init__()
        self.means_and_roots, self.widths = means_and_roots, widths

    def forward(self, x: Tensor) -> Tensor:
        blocks = self.means_and_roots.forward(x).split(self.widths, 1)
        return torch.stack([b[:, 0] / (1 + math.pi / 8 * b[:, 1:].square().sum(1)).sqrt() for b in blocks], 1)
