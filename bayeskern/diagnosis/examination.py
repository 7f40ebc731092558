"""A model's predictions of some rows, beside those of the baselines."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from bayeskern.diagnosis import baselines
from bayeskern.diagnosis.fit import Fit
from bayeskern.diagnosis.leave_one_out import leave_one_out
from bayeskern.diagnosis.outcomes import Outcomes
from bayeskern.diagnosis.rows import KeptRows
from bayeskern.engines.exact import ExactGP
from bayeskern.engines.prediction import ClassPrediction, Prediction

LEAVE_ONE_OUT, REFITS, HELD_OUT, TRAINING = "leave-one-out", "cross-validation", "held-out", "training"


@dataclass(frozen=True)
class Examination:
    """The rows are `x`, in the table's order. `total` counts the training rows, or is 0 if unknown."""

    fit: Fit
    method: str
    x: Tensor
    outcomes: Outcomes
    baselines: baselines.Losses
    total: int

    @property
    def classifies(self) -> bool:
        return bool(self.fit.likelihood.n_classes)

    @cached_property
    def losses(self) -> np.ndarray:
        """The model's own."""
        return baselines.losses(self.outcomes.y, self.outcomes.mean, self.classifies)

    @cached_property
    def variances(self) -> np.ndarray:
        """Of each target column, or of the labels."""
        return self.outcomes.y.var(0).sum(keepdims=True) if self.classifies else self.outcomes.y.var(0)

    @cached_property
    def least_squared(self) -> np.ndarray:
        """The best baseline's mean squared error in each column."""
        return np.min([each[0].mean(0) for each in self.baselines.values()], 0)


def without_refits(
    fit: Fit, rows: KeptRows, draws: int, most_rows: int, with_density: bool
) -> tuple[str, Outcomes]:
    """Leave-one-out predictions if the model has them, and otherwise those of rows that it has seen."""
    if (left_out := leave_one_out(fit.posterior, rows, draws, most_rows)) is not None:
        return LEAVE_ONE_OUT, Outcomes.of(left_out, rows.y.values, with_density)
    seen = prediction_type(fit)(fit.posterior, rows.x, True, rows.y.known)
    if isinstance(fit.program, ExactGP):  # each variance would take a solve over all the rows
        return TRAINING, Outcomes.of_means(seen.mean, rows.y.values)
    return TRAINING, Outcomes.of_prediction(seen, rows.y.values, with_density)


def prediction_type(fit: Fit) -> type[Prediction]:
    return ClassPrediction if fit.likelihood.n_classes else Prediction
