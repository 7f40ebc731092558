"""The full diagnosis, on the training rows or on new ones."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.diagnosis import baselines
from bayeskern.diagnosis.examination import (
    HELD_OUT,
    LEAVE_ONE_OUT,
    REFITS,
    TRAINING,
    Examination,
    prediction_type,
    without_refits,
)
from bayeskern.diagnosis.fit import Fit
from bayeskern.diagnosis.outcomes import Outcomes
from bayeskern.diagnosis.result import Diagnosis, diagnosis_of
from bayeskern.diagnosis.rows import KeptRows
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.prediction import Prediction

EFFORT = 4  # times as many rows as the check after a fit scores, where they are at hand
DRAWS, MOST_FACTORISED_ROWS = 16, 8192
FOLDS = 5
ENOUGH_ROWS = 200  # once so many have been held out, no further fold is fitted
MOST_REFITTED_ROWS = 1024

NAME_THE_CURE = "Score rows that the model has not seen with diagnose(X, y)."
CAVEATS = {
    TRAINING: "The model has seen these rows, and the baselines have not, so its scores flatter it. "
    + NAME_THE_CURE,
    LEAVE_ONE_OUT: "So many parameters have seen each row that the model's scores flatter it. "
    + NAME_THE_CURE,
}

Refit = Callable[[Tensor, Targets], Posterior]


@torch.no_grad()
def of_training_rows(fit: Fit, kept: KeptRows | None, refit: Refit) -> Diagnosis:
    """The diagnosis by leave-one-out. A small table is refitted if that is lacking or too optimistic."""
    if (table := _training_rows(fit, kept)) is None:
        raise ValueError(f"This model was saved without any of its training rows. {NAME_THE_CURE}")
    x, y = table
    if len(x) < 2:
        raise ValueError(f"The model was fitted to one row, so none can be left out. {NAME_THE_CURE}")
    rows = kept or KeptRows.of(x, y, fit.likelihood._outputs, EFFORT)
    method, outcomes = without_refits(fit, rows, DRAWS, MOST_FACTORISED_ROWS, with_density=True)
    flatters = method == TRAINING or fit.flatters_itself(rows.total)
    if flatters and (folds := _folds(fit, rows)):
        note = f"The model was fitted again {len(folds)} times, each time without a fifth of the rows."
        return diagnosis_of(_cross_validated(fit, rows, folds, refit), [note])
    notes = [CAVEATS[method]] * flatters
    if (losses := rows.losses) is None:
        losses = baselines.left_out(fit, x, y, rows.positions if kept is None else np.arange(len(x)))
        notes += _of_sample(len(x), rows.total)
    return diagnosis_of(Examination(fit, method, rows.x, rows.y, outcomes, losses, rows.total), notes)


@torch.no_grad()
def of_new_rows(fit: Fit, kept: KeptRows | None, prediction: Prediction, y: Targets) -> Diagnosis:
    """The diagnosis on rows that the model has not seen. Of a long table, an even sample is scored."""
    rows = KeptRows.of(prediction.rows, y, fit.likelihood._outputs, EFFORT)
    some = type(prediction)(prediction.posterior, rows.x, True, rows.y.known)
    outcomes = Outcomes.of_prediction(some, rows.y)
    total = kept.total if kept else len(fit.posterior.x)
    if (table := _training_rows(fit, kept)) is not None:
        losses = baselines.best([baselines.held_out(fit, *table, rows.x, rows.y)], rows.y)
        notes = _of_sample(len(table[0]), total)
    elif len(y) > 1:
        losses = baselines.left_out(fit, prediction.rows, y, rows.positions)
        notes = ["The model keeps no training rows, so the baselines predict each new row from the others."]
    else:
        raise ValueError(
            "This model was saved without any of its training rows. Give it at least two new ones."
        )
    return diagnosis_of(Examination(fit, HELD_OUT, rows.x, rows.y, outcomes, losses, total), notes)


def _training_rows(fit: Fit, kept: KeptRows | None) -> tuple[Tensor, Targets] | None:
    if fit.keeps_rows:
        return fit.posterior.x, fit.posterior.y
    return None if kept is None else (kept.x, kept.y)


def _of_sample(rows: int, total: int) -> list[str]:
    return [f"The baselines have learned from only {rows:,} of the {total:,} training rows."] * (rows < total)


def _folds(fit: Fit, rows: KeptRows) -> list[np.ndarray]:
    """The folds to hold out. There are none if only a sample was kept, or if the table holds objects."""
    holds_objects = any(column.levels == () for column in fit.columns)
    if not (rows.is_whole and FOLDS <= rows.total <= MOST_REFITTED_ROWS) or holds_objects:
        return []
    order = np.random.default_rng(0).permutation(rows.total)
    if fit.likelihood.n_classes:  # each class is dealt evenly, and one of a single row is never held out
        labels = rows.y.values.numpy(force=True)
        order = order[np.bincount(labels)[labels[order]] > 1]
        order = order[labels[order].argsort(kind="stable")]
    count = min(math.ceil(FOLDS * ENOUGH_ROWS / rows.total), FOLDS, len(order))
    return [order[fold::FOLDS] for fold in range(count)]


def _cross_validated(fit: Fit, rows: KeptRows, folds: list[np.ndarray], refit: Refit) -> Examination:
    outcomes, losses = [], []
    for fold in folds:
        others = np.setdiff1d(np.arange(rows.total), fold)
        (x, y), (new_x, new_y) = ((rows.x[some], rows.y[some]) for some in (others, fold))
        prediction = prediction_type(fit)(refit(x, y), new_x, True, new_y.known)
        outcomes.append(Outcomes.of_prediction(prediction, new_y))
        losses.append(baselines.held_out(fit, x, y, new_x, new_y))
    order = (scored := np.concatenate(folds)).argsort()
    in_order = Outcomes(*(part[order] for part in Outcomes.joined(outcomes)))
    best = {name: each[:, order] for name, each in baselines.best(losses, rows.y[scored]).items()}
    return Examination(fit, REFITS, rows.x[scored[order]], rows.y[scored[order]], in_order, best, rows.total)
