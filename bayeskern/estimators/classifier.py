"""What every Bayesian classifier predicts."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from torch import Tensor
from torch.distributions import Categorical

from bayeskern import checks
from bayeskern.data.known import class_weights, row_weights, warn_of_normalised_weights
from bayeskern.data.targets import Targets, class_indices, classes_of, target_vector
from bayeskern.diagnosis import Diagnosis
from bayeskern.engines.prediction import ClassPrediction
from bayeskern.estimators import settings
from bayeskern.estimators.bayesian import BayesianEstimator
from bayeskern.likelihoods import Likelihood


class BayesianClassifier(ClassifierMixin, BayesianEstimator):
    class_weight: Any = None
    _class_weights: Sequence[float] = ()
    _class_order: list[Any] | None = None  # of an ordered categorical y

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a table as it is: no scaling or encoding is needed. A failed fit changes nothing.

        Parameters
        ----------
        X : table
        y : array of labels
        sample_weight : array, optional
            How many rows each row counts for. A weight of 0 leaves it out.
        """
        with self._all_or_nothing(X) as (worker, seed):
            worker._fit(X, y, seed, sample_weight=sample_weight)
        return self

    def _training_targets(self, y: Any, rows: int, sample_weight: Any = None, **known: Any) -> Targets:
        labels, weights = target_vector(self, y, rows), row_weights(sample_weight, rows)
        warn_of_normalised_weights(weights)
        if weights is not None:  # a row that is left out brings no class
            labels = np.where(weights[:, 0].numpy() > 0, labels, labels[[int(weights.argmax())]])
        self.classes_, order = classes_of(labels), ordered_dtype(y)
        self._class_order = None if order is None else order.categories.tolist()
        indices = class_indices(labels, self.classes_)
        counts = indices.bincount(None if weights is None else weights[:, 0]).tolist()
        self._class_weights = class_weights(self.class_weight, self.classes_.tolist(), counts)
        return self._weighted(indices, weights)

    def _targets_of_new_rows(self, y: Any, rows: int, sample_weight: Any = None, **known: Any) -> Targets:
        """The labels of new rows as class indices, with their weights."""
        self._known_of_new_rows(rows, **known)
        return self._weighted(self._new_targets(y, rows), row_weights(sample_weight, rows))

    def _weighted(self, indices: Tensor, weights: Tensor | None) -> Targets:
        if any(factor != 1 for factor in self._class_weights):
            of_classes = torch.tensor(self._class_weights, dtype=torch.float64)[indices, None]
            weights = of_classes if weights is None else weights * of_classes
        return Targets(indices, weights=None if weights is None or (weights == 1).all() else weights)

    def _known_of_new_rows(self, rows: int, **given: Any) -> dict[str, Tensor]:
        if names := [name for name, value in given.items() if value is not None]:
            raise TypeError(f"A classifier takes no {names[0]}. Leave it out.")
        return {}

    def _new_targets(self, y: Any, rows: int) -> Tensor:
        return class_indices(target_vector(self, y, rows), self.classes_)

    def _likelihood(self, y: Targets) -> Likelihood:
        usual = "bernoulli" if len(self.classes_) == 2 else "softmax"
        likelihood = settings.likelihood(self.likelihood, usual, "classification")
        likelihood.n_classes = len(self.classes_)
        likelihood.initialize_classes(self.classes_.tolist(), self._class_order)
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

    def diagnose(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Diagnosis:
        """Scores beside three baselines, calibration, and each sign of a poor fit with its cure.

        Parameters
        ----------
        X, y : table and array, optional
            Rows that the model has not seen. Without them, training rows are predicted from the others.
        sample_weight : array, optional
            The weights of those rows. The fit's class weights multiply it.
        """
        if X is None and sample_weight is not None:
            raise ValueError("sample_weight is for new rows. Give their X and y too, or leave it out.")
        return self._diagnosis(X, y, lambda: self._labels_at(X), sample_weight=sample_weight)

    def to_tensors(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Tensor, Any]:
        """The arguments of `model_.model` and `model_.guide`: text becomes codes, and labels class indices.

        If the rows or the classes have weights, those travel with the indices in a `Targets`.
        """
        x, indices = super().to_tensors(X, y)
        targets = self._weighted(indices.cpu(), row_weights(sample_weight, len(x)))
        return x, indices if targets.weights is None else targets.to(x.device)

    def _labels_at(self, X: Any) -> ClassPrediction:
        return ClassPrediction(*self._read(X), True, {})


def ordered_dtype(y: Any) -> pd.CategoricalDtype | None:
    """The dtype of labels that are an ordered categorical, or `None` for any others."""
    dtype = y.dtypes.iloc[0] if isinstance(y, pd.DataFrame) else getattr(y, "dtype", None)
    return dtype if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else None
