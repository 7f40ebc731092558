"""Training rows that lack a whole view.

A draw of so many cells would make such a row look like its donor, and the fit would take that for a fact. So
the row gets the values that its other views lead one to expect. What the view would have added beyond them is
noise in that row alone, with a variance that the model learns.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from bayeskern.data.missing import missing_counts
from bayeskern.engines.unknown_cells import COMPLETIONS
from bayeskern.estimators import imputation, settings, steps
from bayeskern.estimators.family import Family
from bayeskern.estimators.training_data import Data
from bayeskern.training.checkpoint import Checkpoint
from bayeskern.training.run import Run

LACKING_SHARE = 0.5  # a row lacks a view if more of its cells than this are missing
FEWEST_WHOLE = 4  # rows that have every view, from which the others learn what to expect


def filled(estimator: Any, family: Family, data: Data, run: Run) -> Data:
    """The data with expected values in the views that rows lack, and with `y.lacks` set.

    Other missing cells are left to `imputation`. So are all, if the engine has no noise for each row.
    """
    if not family.has_views or not missing_counts(data.table).any():
        return data
    x = data.table.values.double()
    is_missing, is_read = x.isnan(), _views(estimator, family, data, run)
    lacks = is_missing.double() @ is_read.double().mT > LACKING_SHARE * is_read.sum(1)
    is_whole = ~lacks.any(1)
    if is_whole.all() or is_whole.sum() < FEWEST_WHOLE or is_missing[is_whole].all(0).any():
        return data
    expected = x.clone()
    expected[~is_whole] = imputation.donors_among(x[is_whole], data).filled(x[~is_whole], COMPLETIONS)
    x = expected.where(lacks.double() @ is_read.double() > 0, x)
    return data.with_values(x)._replace(y=replace(data.y, lacks=lacks.to(data.device)))


def _views(estimator: Any, family: Family, data: Data, run: Run) -> Tensor:
    """Whether each term reads each column. It is all false if the engine cannot handle lacking views."""
    x = data.table.values.double()
    with_medians = data.with_values(x.where(~x.isnan(), x.nanmedian(0).values))
    trial = Run(0, batch_size=run.batch_size, checkpoint=Checkpoint(seed=run.checkpoint.seed))
    task = steps.initialise(imputation.unfitted(estimator), family, with_medians, trial)
    engine = settings.engine(estimator.inference, family.kind)
    is_read = torch.zeros(len(task.kernel.parts), x.shape[1], dtype=torch.bool)
    if engine.select(task.with_settings_of(engine))._takes_lacking_views:
        for row, term in zip(is_read, task.kernel.parts, strict=True):
            row[list(dict(term._column_use(range(x.shape[1]))))] = True
    return is_read
