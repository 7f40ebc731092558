"""What every Bayesian classifier predicts."""

from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from torch import Tensor
from torch.distributions import Categorical

from bayeskern import checks
from bayeskern.data.targets import Targets, class_indices, classes_of, target_vector
from bayeskern.diagnosis import Diagnosis
from bayeskern.engines.prediction import ClassPrediction
from bayeskern.estimators import settings
from bayeskern.estimators.bayesian import BayesianEstimator
from bayeskern.likelihoods import Likelihood


class BayesianClassifier(ClassifierMixin, BayesianEstimator):
    def _training_targets(self, y: Any, rows: int, **known: Any) -> Targets:
        labels = target_vector(self, y, rows)
        self.classes_ = classes_of(labels)
        return Targets(class_indices(labels, self.classes_))

    def _new_targets(self, y: Any, rows: int) -> Tensor:
        return class_indices(target_vector(self, y, rows), self.classes_)

    def _likelihood(self, y: Targets) -> Likelihood:
        usual = "bernoulli" if len(self.classes_) == 2 else "softmax"
        likelihood = settings.likelihood(self.likelihood, usual, "classification")
        likelihood.n_classes = len(self.classes_)
        return likelihood

    def posterior(self, X: Any, noise: bool = False) -> ClassPrediction:
        """A torch distribution of the latent functions, joint over the rows and differentiable in `X`.

        Parameters
        ----------
        X : table, or tensor of shape (..., rows, columns)
            Leading dimensions are independent batches.
        noise : bool, default=False
            Whether it is of the labels instead, each as a one-hot vector. Their `mean` is the probabilities.
        """
        return ClassPrediction(
            *self._read_batches(X), checks.flag("noise", noise), {}, settings.device_of_result(X)
        )

    def predict_dist(self, X: Any) -> Categorical:
        """A torch distribution over positions in `classes_` for each row, on the CPU."""
        return Categorical(logits=self._labels_at(X).each_row(lambda y: [y.logits])[0])

    @torch.no_grad()
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities averaged over the posterior, a column for each of `classes_`."""
        return self._labels_at(X).mean.numpy()

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    @torch.no_grad()
    def log_density(self, X: Any, y: Any) -> np.ndarray:
        """The log probability of each row's label."""
        rows = self.predict_dist(X)
        return rows.log_prob(self._new_targets(y, len(rows.logits))).numpy()

    @torch.no_grad()
    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> np.ndarray:
        """Joint samples of the labels, of shape (rows, n_samples)."""
        one_hot = self._labels_at(X).samples(*settings.sampling(n_samples, random_state))
        return self.classes_[one_hot.argmax(-1).mT.numpy()]

    def diagnose(self, X: Any = None, y: Any = None) -> Diagnosis:
        """Scores beside three baselines, calibration, and each sign of a poor fit with its cure.

        Parameters
        ----------
        X, y : table and array, optional
            Rows that the model has not seen. Without them, training rows are predicted from the others.
        """
        return self._diagnosis(X, y, lambda: self._labels_at(X))

    def _labels_at(self, X: Any) -> ClassPrediction:
        return ClassPrediction(*self._read(X), True, {})
