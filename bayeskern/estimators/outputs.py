"""`outputs="correlated"`: each term of the kernel gets a covariance B between the target columns."""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from bayeskern import checks
from bayeskern.data.targets import Targets
from bayeskern.engines.stacked import StackedLayers, StackedMean, across, factors_of, on_table, stacked_rows
from bayeskern.engines.task import Task
from bayeskern.kernels.sum import Sum

FEWEST_PAIRS = 5  # rows with both outputs, from which their correlation gets a starting value
MOST_POINTS = 512  # usual inducing points, for all the outputs together


def as_asked(estimator: Any, task: Task, whole: Targets) -> Task:
    """The task on the stacked table, if `outputs="correlated"` and y has several columns; else as it is.

    `whole` holds all the rows' targets, of which the task may have only a sample.
    """
    choice = checks.choice(
        "outputs", getattr(estimator, "outputs", "independent"), ["independent", "correlated"]
    )
    likelihood, width, count = task.likelihood, task.x.shape[1], task.likelihood._columns
    if choice == "independent" or count == 1:
        return task
    if likelihood.n_latent > 1:
        raise ValueError(
            f"outputs='correlated' needs one latent function for a target, and {type(likelihood).__name__} "
            f"has {likelihood.n_latent}. Use outputs='independent', or another likelihood."
        )
    likelihood._is_stacked = True
    correlation = _correlation(task.y).to(task.x.device)
    if task.layers is None:
        task = replace(task, kernel=across(task.kernel, width, correlation))
    elif task.layers.widths and estimator._family().has_features:
        task = replace(task, layers=StackedLayers(task.layers, correlation))
    else:
        raise ValueError(
            "A deep GP's outputs='correlated' needs a hidden layer and inference='features'. "
            "Use those, or GPRegressor."
        )
    x, y = stacked_rows(task.x, task.y)
    return replace(
        task,
        x=x,
        y=y,
        rows=task.rows * count if whole.weights is None else int(whole.weights.count_nonzero()),
        mean=StackedMean(task.mean),
        n_inducing=estimator.n_inducing or max(min(count * task.n_inducing, MOST_POINTS), task.n_inducing),
    )


def correlation_of(model: Any, kernel: Sum, x: Tensor) -> Tensor:
    """The prior correlation between the outputs' functions. Each term's B counts by that term's variance.

    The terms of a deep GP's last layer do not read the table, so they count by their weights alone.
    """
    kernel = model.last_kernel if model.is_deep else kernel
    variances = kernel.weights * (1.0 if model.is_deep else on_table(kernel)._mean_diagonals(x))
    covariance = torch.tensordot(
        variances, torch.stack([factors_of(term)[1].matrix for term in kernel.parts]), 1
    )
    deviations = covariance.diagonal().sqrt()
    return covariance / deviations.outer(deviations)


def _correlation(y: Targets) -> Tensor:
    """The rank correlation between the targets, which suits any likelihood."""
    values = y.columns if y.weights is None else y.columns.where(y.weights > 0, torch.nan)
    pairwise = pd.DataFrame(values.numpy(force=True)).corr("spearman", FEWEST_PAIRS).fillna(0.0)
    return torch.tensor(pairwise.to_numpy()).fill_diagonal_(1)
