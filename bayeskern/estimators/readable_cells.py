"""Which cells a model can read, given its kernels, and what it keeps for the others."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.data.missing import MissingValues, missing_counts
from bayeskern.data.schema import Schema
from bayeskern.data.table import Column, Table, float_copy
from bayeskern.data.targets import Targets
from bayeskern.engines.donors import Donors, kept_positions
from bayeskern.engines.posterior import Posterior
from bayeskern.estimators.family import Family
from bayeskern.kernels.adaptive import ColumnWarps
from bayeskern.kernels.base import Kernel, encodes
from bayeskern.kernels.discrete import Categorical, Constant
from bayeskern.kernels.encoded import Encoded
from bayeskern.kernels.features import FeatureMap
from bayeskern.kernels.groups import FEW_CATEGORIES
from bayeskern.kernels.inputs import OneHot
from bayeskern.likelihoods.mixture import log_density

CHECKED_ROWS = 64  # incomplete training rows, which are predicted as new ones would be
EXCESS_SHARES = tuple(0.7**power for power in range(20))  # of the target's variance
LEAST_GAIN = 1.0  # nats, which chance alone seldom gives


def missing_values(estimator: Any, family: Family, last: Schema | None, table: Table) -> MissingValues:
    """A warm start keeps the `last` fit's marks, since its parameters belong to those columns."""
    has_categories = any(column.levels is not None for column in table.columns)
    as_category = has_categories and all(map(_takes_any_category, estimator._kernels(table.columns)))
    if last is None or last.missing is None or len(last.given) != len(table.columns):
        return MissingValues.of(table, as_category, family.marks_missing)
    for column, filler, count in zip(last.given, last.missing.fillers, missing_counts(table), strict=True):
        if count == len(table.values) and (column.has_text or filler != 0):
            raise ValueError(
                f"warm_start cannot go on from the last fit: column {column.name!r} now has no values. "
                "Add rows that have some, or fit once with warm_start=False."
            )
    return MissingValues.of(table, as_category, last.missing.marked)


def give_donors(posterior: Posterior, table: Table, lacked: Tensor | None, y: Targets) -> None:
    """From the training `table`, whose missing cells have been filled. An expected view is no donor's."""
    if y.lacks is None:
        positions = kept_positions(*table.values.shape)
    else:
        whole = (~y.lacks.any(1)).nonzero()[:, 0].cpu()
        positions = whole[kept_positions(len(whole), table.values.shape[1])]
    rows = float_copy(table.values[positions], posterior.device)
    lacked = torch.zeros_like(rows, dtype=torch.bool) if lacked is None else lacked[positions]
    posterior.donors = donors = Donors.of(
        rows, lacked, table.columns, _closed(posterior.model, table.columns)
    )
    if len(some := lacked.any(1).nonzero()[:CHECKED_ROWS, 0]) and posterior.model.likelihood.is_linear:
        incomplete = rows[some].masked_fill(donors.lacked[some], torch.nan)
        posterior.donors = replace(donors, excess=_best_excess(posterior, incomplete, y[positions[some]]))


def _best_excess(posterior: Posterior, x: Tensor, y: Targets) -> float:
    """A cell may be missing because of its value, and then the other rows' values are a poor guide."""
    likelihood, (means, variances) = posterior.model.likelihood, posterior.marginals(x)
    y = replace(y, known=posterior.calibration.known(means, y.known, x))

    def fit(excess: float) -> float:
        return float(log_density(likelihood, means, variances + excess, y).sum())

    best = max((likelihood._unit**2 * share for share in EXCESS_SHARES), key=fit)
    return best if fit(best) > fit(0.0) + LEAST_GAIN else 0.0


def _takes_any_category(kernel: Kernel) -> bool:
    """A kernel on objects could not encode a missing one, and one on indices may have no entry for it."""
    parts = (k for k in kernel.modules() if isinstance(k, Kernel) and type(k) not in (Categorical, Constant))
    return not any(part.discrete or encodes(part) for part in parts)


def _closed(model: nn.Module, columns: tuple[Column, ...]) -> list[int]:
    """The columns in which a new category would get too little variance: it has no indicator or feature."""
    parts = list(model.modules())
    one_hot = {column.name for part in parts if isinstance(part, OneHot) for column in part.columns}
    warps = [part for part in parts if isinstance(part, ColumnWarps)]
    one_hot |= {c.name for w in warps for c in w.categories if c and len(c.levels or ()) <= FEW_CATEGORIES}
    has_features = any(isinstance(part, FeatureMap) for part in parts)
    of_objects = {part.position for part in parts if isinstance(part, Encoded)}
    return [
        position
        for position, column in enumerate(columns)
        if column.levels and not column.refusal and position not in of_objects
        if has_features or column.name in one_hot
    ]
