"""Kernel discriminant analysis (Baudat & Anouar 2000)."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from torch import Tensor

from bayeskern import checks
from bayeskern.data.table import Column
from bayeskern.data.targets import class_indices, classes_of, target_vector
from bayeskern.estimators import settings
from bayeskern.estimators.machines.base import KernelMachine
from bayeskern.estimators.machines.centred import CentredGram, signs
from bayeskern.glossary import documented
from bayeskern.kernels.base import Kernel

RIDGES = np.logspace(0, -12, 25).tolist()


@documented
class KernelLDA(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, KernelMachine):
    """The directions that best separate the classes: KBKα = λ(K(I − B)K + εI)α, where B averages a class.

    Along them the classes have a pooled variance of one. It is measured on leave-one-out scores, because the
    training rows' own scatter is too small. Probabilities treat each class as a normal about its row of
    `centres_`, widened if those scores show heavier tails.

    Parameters
    ----------
    n_components : int
        How many directions `transform` gives; by default all of them, one fewer than the classes.
    ridge : float
        The penalty ε over (tr K)², for the centred K. By default it is chosen by leave-one-out error.

    Attributes
    ----------
    centres_ : ndarray
        Each class's mean score along each direction.
    priors_ : ndarray
        Each class's share of the training rows.
    ridge_ : float
        The ridge that was given or chosen.
    kernel_, classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = [[x] for x in range(20)], 10 * ["low"] + 10 * ["high"]
    >>> bk.KernelLDA().fit(X, y).predict([[2], [17]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        n_components: int | None = None,
        ridge: float | None = None,
        device: Any = "auto",
    ) -> None:
        self._store(locals())

    def _learn(self, x: Tensor, columns: tuple[Column, ...], y: Any, seed: int) -> None:
        ridges = RIDGES if self.ridge is None else [checks.number("ridge", self.ridge)]
        y = target_vector(self, y, len(x))
        self.classes_ = classes_of(y)
        labels = class_indices(y, self.classes_).to(x.device)
        self._initialise_kernel(x, columns, labels)
        gram = CentredGram(self.kernel_, x, self._gram(x))
        members = torch.nn.functional.one_hot(labels).double()
        counts = members.sum(0)

        # With B = YYᵀ, the solutions are ridge regressions of Yθ, for the eigenvectors θ of YᵀHY.
        smoother, Y = _Smoother(gram), (members - counts / len(x)) / counts.sqrt()
        errors = [
            float((smoother.leave_one_out(members, ridge) - members).square().sum()) for ridge in ridges
        ]
        self.ridge_ = ridges[int(np.argmin(errors))]
        shrinkage, projected = smoother.shrinkage(self.ridge_)[:, None], gram.vectors.T @ Y
        rank = min(len(counts) - 1, len(gram.values))
        theta = torch.linalg.svd(shrinkage.sqrt() * projected, full_matrices=False).Vh[:rank].T
        coordinates = shrinkage * projected @ theta

        centres = members.T @ gram.vectors @ coordinates / counts[:, None]
        loo_scores = smoother.leave_one_out(Y @ theta, self.ridge_)
        scatter = (loo_scores - centres[labels]).square().mean(0)
        scale = signs(centres) / scatter.sqrt().clamp_min(1e-8 / len(x) ** 0.5)
        self._discriminants = gram.expansion(coordinates * scale)
        self.centres_, self.priors_ = (centres * scale).cpu().numpy(), (counts / len(x)).cpu().numpy()
        scores, truth = (loo_scores * scale).cpu().numpy(), members.bool().cpu().numpy()
        self._sharpness = minimize_scalar(lambda t: -self._log_proba(scores, t)[truth].sum(), bounds=(0, 1)).x
        self._n_features_out = settings.count("n_components", self.n_components, default=rank)
        if self._n_features_out > rank:
            raise ValueError(
                f"n_components={self.n_components}, but {len(counts)} classes and a kernel of rank "
                f"{len(gram.values)} give at most {rank}. Ask for fewer."
            )

    def transform(self, X: Any) -> np.ndarray:
        """The scores along the directions, the best first."""
        return self._apply("_discriminants", X)[:, : self._n_features_out]

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`. It uses every direction, whatever `n_components` is."""
        return np.exp(self._log_proba(self._apply("_discriminants", X), self._sharpness))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _log_proba(self, scores: np.ndarray, sharpness: float) -> np.ndarray:
        closeness = scores @ self.centres_.T - np.square(self.centres_).sum(1) / 2
        return log_softmax(sharpness * closeness + np.log(self.priors_), axis=1)


class _Smoother:
    """H = K(K² + εI)⁻¹K: ridge regression on the columns of K."""

    def __init__(self, gram: CentredGram) -> None:
        self.vectors, self.squares = gram.vectors, gram.vectors.square()
        self.spectrum = (gram.values / gram.values.sum()).square()

    def shrinkage(self, ridge: float) -> Tensor:
        return self.spectrum / (self.spectrum + ridge)

    def leave_one_out(self, targets: Tensor, ridge: float) -> Tensor:
        """Each row's prediction from all the others, with an intercept."""
        shrinkage = self.shrinkage(ridge)[:, None]
        fitted = targets.mean(0) + self.vectors @ (shrinkage * (self.vectors.T @ targets))
        leverage = 1 / len(targets) + self.squares @ shrinkage
        return targets - (targets - fitted) / (1 - leverage).clamp_min(1e-14)
