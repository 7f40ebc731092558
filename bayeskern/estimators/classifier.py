"""What every Bayesian classifier predicts."""

from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from torch import Tensor
from torch.distributions import Categorical

from bayeskern import checks
from bayeskern.data.targets import class_indices, classes_of
from bayeskern.estimators import joint, limits
from bayeskern.estimators.bayesian import BayesianEstimator
from bayeskern.likelihoods import Bernoulli, Likelihood, Softmax


class BayesianClassifier(ClassifierMixin, BayesianEstimator):
    likelihood: str

    def _likelihood(self, y: np.ndarray, known: Tensor | None) -> Likelihood:
        checks.choice("likelihood", self.likelihood, ["auto", "bernoulli", "softmax"])
        self.classes_ = classes_of(y)
        if self.likelihood != "softmax" and len(self.classes_) == 2:
            return Bernoulli(self._targets(y))
        if self.likelihood == "bernoulli":
            raise ValueError(
                f"likelihood='bernoulli' takes two classes; y has {len(self.classes_)}. Use 'auto'."
            )
        cure = "Merge rare classes, or use MKLClassifier; if y is a quantity, use a regressor."
        checks.limit(self, len(self.classes_), limits.MAX_CLASSES, "classes", cure)
        return Softmax(self._targets(y), len(self.classes_))

    def _targets(self, y: np.ndarray) -> Tensor:
        return class_indices(y, self.classes_)

    def predict_dist(self, X: Any) -> Categorical:
        """A torch distribution over positions in `classes_` for each row, on the CPU."""
        posterior, rows = self._read(X)
        (logits,) = self._in_chunks(lambda x: [posterior.predictive(x).logits], rows)
        return Categorical(logits=torch.from_numpy(logits))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities averaged over the posterior, a column for each of `classes_`."""
        return self.predict_dist(X).probs.numpy()

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> np.ndarray:
        """Joint samples of the labels, of shape (rows, n_samples)."""
        posterior, rows = self._read(X)
        return self.classes_[joint.samples(posterior, rows, n_samples, random_state, posterior.noise)]
