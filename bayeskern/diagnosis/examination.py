"""A model's predictions of some rows, beside those of the baselines."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.targets import Targets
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
    """The rows are `x` and `y`, in the table's order. `total` counts the training rows, or is 0 if unknown.

    One of the `parts` may be of a single `column` of y, and remembers the `mean_weight` of training rows.
    """

    fit: Fit
    method: str
    x: Tensor
    y: Targets
    outcomes: Outcomes
    baselines: baselines.Losses
    total: int
    column: int | None = None
    mean_weight: float = 1.0

    @property
    def classifies(self) -> bool:
        return bool(self.fit.likelihood.n_classes)

    @cached_property
    def losses(self) -> np.ndarray:
        """The model's own losses."""
        return baselines.losses(self.outcomes.y, self.outcomes.mean, self.classifies)

    @cached_property
    def variances(self) -> np.ndarray:
        """The variance of each target column, or the total variance of the one-hot labels."""
        variances = self.average((self.outcomes.y - self.average(self.outcomes.y)) ** 2)
        return (
            variances.sum(keepdims=True)
            if self.classifies
            else variances * np.ptp(self.outcomes.y, 0).astype(bool)
        )

    @cached_property
    def least_squared(self) -> np.ndarray:
        """The best baseline's mean squared error in each column."""
        squared = [each[0].mean(0) for each in self.baselines.values()]
        return np.min([np.full(len(self.variances), np.inf), *squared], 0)

    @cached_property
    def noise(self) -> np.ndarray:
        """The variance of each target column given f, on average over the rows; or NaN, if it has none."""
        sizes = {name: part for name, part in self.y.known.items() if name != "noise_variance"}
        return self.fit.noise_at(self.x, sizes)[slice(None) if self.column is None else [self.column]]

    @cached_property
    def weights(self) -> np.ndarray:
        return baselines.weights_of(self.y)

    def average(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean over the rows of (..., rows, columns). A column of only gaps has NaN."""
        totals = self.weights.sum(0)
        return (self.weights * values).sum(-2) / np.where(totals > 0, totals, np.nan)

    @cached_property
    def parts(self) -> list["Examination"]:
        """Examinations of rows that all count alike, as a test of significance needs.

        A row stays with a chance in proportion to its weight. Columns with gaps each have their own rows.
        """
        if self.y.weights is None:
            return [self]
        chances = np.random.default_rng(0).random((len(self.x), 1))
        stays = chances * self.weights.max(0) < self.weights
        if (stays == stays[:, :1]).all():
            return [self._on(np.flatnonzero(stays[:, 0]), None)]
        return [self._on(np.flatnonzero(rows), column) for column, rows in enumerate(stays.T) if rows.any()]

    def _on(self, rows: np.ndarray, column: int | None) -> "Examination":
        some, own = torch.from_numpy(rows), slice(None) if column is None else [column]
        *by_column, log_density = (part[rows] for part in self.outcomes)
        weights = self.weights[:, own]
        return replace(
            self,
            x=self.x[some],
            y=Targets(self.y.columns[some][:, own], self.y[some].known, censored=self.y[some].censored),
            outcomes=Outcomes._make([*(part[:, own] for part in by_column), log_density]),
            baselines={name: losses[:, rows][..., own] for name, losses in self.baselines.items()},
            total=round(self.total * (1.0 if self.method == HELD_OUT else (weights > 0).mean())),
            column=column,
            mean_weight=1.0 if self.method == HELD_OUT else weights[weights > 0].mean(),
        )


def without_refits(
    fit: Fit, rows: KeptRows, draws: int, most_rows: int, with_density: bool
) -> tuple[str, Outcomes]:
    """Leave-one-out predictions if the model has them, and otherwise those of rows that it has seen."""
    if (left_out := leave_one_out(fit.posterior, rows, draws, most_rows)) is not None:
        return LEAVE_ONE_OUT, Outcomes.of(left_out, rows.y, with_density)
    seen = prediction_type(fit)(fit.posterior, rows.x, True, rows.y.known)
    if isinstance(fit.program, ExactGP):  # each variance would take a solve over all the rows
        return TRAINING, Outcomes.of_means(seen.mean, rows.y.values)
    return TRAINING, Outcomes.of_prediction(seen, rows.y, with_density)


def prediction_type(fit: Fit) -> type[Prediction]:
    return ClassPrediction if fit.likelihood.n_classes else Prediction
