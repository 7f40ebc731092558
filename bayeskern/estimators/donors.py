"""The training rows that a posterior keeps, to supply plausible values for the unknown cells of new rows."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from bayeskern.data.schema import Schema
from bayeskern.data.table import Column, float_copy
from bayeskern.data.targets import Targets
from bayeskern.engines.donors import Donors, kept_positions
from bayeskern.engines.posterior import Posterior
from bayeskern.estimators.training_data import Data
from bayeskern.kernels.column_warps import ColumnWarps
from bayeskern.kernels.encoded import Encoded
from bayeskern.kernels.features import FeatureMap
from bayeskern.kernels.groups import FEW_CATEGORIES
from bayeskern.kernels.one_hot import OneHot
from bayeskern.likelihoods.mixture import log_density

CHECKED_ROWS = 64  # incomplete training rows, which are predicted as new ones would be
EXCESS_SHARES = tuple(0.7**power for power in range(20))  # the extra variances to try, over the target's
LEAST_GAIN = 1.0  # nats that an extra variance must gain, which chance alone seldom gives
FEWEST_UNDATED = 30  # donors without a date, from which the lack of one says something about the time


def choose(posterior: Posterior, data: Data) -> None:
    """Set the posterior's `donors`, from a training table whose missing cells have been filled."""
    table, positions = data.table, _positions(data)
    rows = float_copy(table.values[positions], posterior.device)
    lacked = torch.zeros_like(rows, dtype=torch.bool) if data.lacked is None else data.lacked[positions]
    donors = Donors.of(rows, lacked, table.columns, _closed(posterior.model, table.columns))
    posterior.donors = _without_rare_date_marks(donors, data.schema)
    if len(some := lacked.any(1).nonzero()[:CHECKED_ROWS, 0]) and posterior.model.likelihood.is_linear:
        incomplete = rows[some].masked_fill(donors.lacked[some], torch.nan)
        excess = _best_excess(posterior, incomplete, data.y[positions[some]])
        posterior.donors = replace(posterior.donors, excess=excess)


def _positions(data: Data) -> Tensor:
    """A row that lacks a whole view holds only expected values there, so it is never a donor."""
    rows, width = data.table.values.shape
    if data.y.lacks is None:
        return kept_positions(rows, width)
    whole = (~data.y.lacks.any(1)).nonzero()[:, 0].cpu()
    return whole[kept_positions(len(whole), width)]


def _without_rare_date_marks(donors: Donors, schema: Schema) -> Donors:
    """The donors, no longer marked as undated if only a few of them are.

    Otherwise the dates that were drawn for those few would place every new undated row near them, and its
    interval would miss the rest of the series.
    """
    rows, lacked = donors.rows.clone(), donors.lacked.clone()
    marked = schema.missing.marked if schema.missing else ()
    for position, column in enumerate(schema.given):
        if column.time.startswith("dates") and 0 < lacked[:, position].sum() < FEWEST_UNDATED:
            lacked[:, position] = False
            if position in marked:
                rows[:, len(schema.given) + marked.index(position)] = 0.0
    return replace(donors, rows=rows, lacked=lacked)


def _best_excess(posterior: Posterior, x: Tensor, y: Targets) -> float:
    """The extra variance of f that best explains these incomplete rows' targets.

    A cell may be missing because of its value, and then the other rows' values are a poor guide.
    """
    likelihood, (means, variances) = posterior.model.likelihood, posterior.marginals(x)
    y = replace(y, known=posterior.calibration.known(means, y.known, x))

    def fit(excess: float) -> float:
        return float(log_density(likelihood, means, variances + excess, y).sum())

    best = max((likelihood._unit**2 * share for share in EXCESS_SHARES), key=fit)
    return best if fit(best) > fit(0.0) + LEAST_GAIN else 0.0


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
