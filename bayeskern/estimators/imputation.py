"""Values for the missing cells of the training table.

A typical value would leave those rows far from their targets, and the fit would take that for noise in all
rows. So a small pilot fit comes first, and each row draws one of its plausible completions in proportion to
the probability that the pilot gives its target.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from bayeskern.binding import shallow_copy
from bayeskern.data.missing import missing_counts
from bayeskern.data.table import SAMPLE_ROWS, Column, float_copy, thinned
from bayeskern.data.targets import Targets
from bayeskern.engines.donors import Donors, kept_positions
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.prediction import CHUNK
from bayeskern.estimators import steps, warm_start
from bayeskern.estimators.family import Family
from bayeskern.estimators.training_data import Data
from bayeskern.likelihoods.additive import Additive
from bayeskern.likelihoods.base import Moments
from bayeskern.likelihoods.mixture import log_density
from bayeskern.training.checkpoint import Checkpoint
from bayeskern.training.run import Run
from bayeskern.workers import team

PILOT_ROWS, PILOT_STEPS = 500, 100
PROBE_ROWS, PROBE_CANDIDATES = 192, 64  # on which the pilot's noise is chosen again
NOISE_SHARES = tuple(0.5**halvings for halvings in range(6))  # of the pilot's noise, to choose among
FEWEST_COMPLETE, COMPLETE_SHARE = 20, 1 / 3  # with this many complete rows, the pilot uses only them
MOST_OUTSIDE = 0.1  # the share of incomplete rows that may lie beyond the complete ones in a column
PILOT_TIME, TOTAL_TIME = 0.15, 0.3  # of `max_time`; rows that are not reached by then keep the median
MOST_CANDIDATES, FEWEST_CANDIDATES = 128, 4  # completions of each row
ALL_CANDIDATES = 2**18  # completions of all the rows together


def completed(estimator: Any, family: Family, data: Data, run: Run) -> Data:
    """The data with no NaN left. A table that has none stays a view."""
    if not missing_counts(data.table).any():
        return data
    x = data.table.values.double()
    is_missing, donors = x.isnan(), donors_among(x, data)
    # A resumed fit must arrive at the same table, so with a checkpoint there is no time limit.
    limit = math.inf if run.checkpoint.path else run.max_time
    complete_suffice = _complete_rows_suffice(x, data.schema.given)
    usable = ~is_missing.any(1) | (not complete_suffice)
    labels = data.y.values if hasattr(estimator, "classes_") else None
    divisor = family.pilot_divisor
    rows = _pilot_rows(usable, labels, PILOT_ROWS // divisor)
    few = data.with_values(donors.filled(x[rows]))._replace(y=data.y[rows])
    pilot = _pilot(estimator, family, few, run, PILOT_TIME * limit)

    filled, incomplete = x.where(~is_missing, donors.medians), _incomplete_rows(is_missing)
    count = max(min(ALL_CANDIDATES // len(incomplete), MOST_CANDIDATES) // divisor**2, FEWEST_CANDIDATES)
    y = data.y if complete_suffice else _with_own_noise(pilot, donors, x, data.y, divisor)
    generator = np.random.default_rng(0)  # so that an exact GP needs no seed to be repeatable
    for some in incomplete.split(CHUNK // count):
        candidates = donors.completions(x[some], count)
        scores = _log_densities(pilot, _moments(pilot, candidates), y[some])
        drawn = (scores + torch.from_numpy(generator.gumbel(size=scores.shape))).argmax(1)
        team().adopt([drawn])  # the processes differ by rounding
        filled[some] = candidates[torch.arange(len(some)), drawn]
        if run.seconds > TOTAL_TIME * limit:
            break
    return data.with_values(filled)._replace(lacked=is_missing)


def donors_among(x: Tensor, data: Data) -> Donors:
    """Donors from these rows. They include a value of every column, however few rows have one."""
    positions = kept_positions(*x.shape)
    firsts = x[:, x[positions].isnan().all(0)].isnan().byte().argmin(0)
    rows = x[torch.cat([positions, firsts.unique()])]
    return Donors.of(rows, torch.zeros_like(rows, dtype=torch.bool), data.table.columns, closed=())


def _incomplete_rows(is_missing: Tensor) -> Tensor:
    """Their positions, sorted so that rows which lack the same cells can share a regression."""
    rows = is_missing.any(1).nonzero()[:, 0]
    return rows[np.lexsort(np.packbits(is_missing[rows].numpy(), axis=1).T)]


def _complete_rows_suffice(x: Tensor, columns: tuple[Column, ...]) -> bool:
    """Whether the complete rows are many, and like the others. Only they show the true noise.

    If they lacked a category, the pilot would explain that category's effect by the values that it draws.
    """
    x = thinned(x, SAMPLE_ROWS)[:, : len(columns)]
    is_complete = ~x.isnan().any(1)
    complete, others = x[is_complete], x[~is_complete]
    if len(complete) < min(max(COMPLETE_SHARE * len(x), FEWEST_COMPLETE), PILOT_ROWS):
        return False
    is_outside = (others < complete.amin(0)) | (others > complete.amax(0))
    for position, column in enumerate(columns):
        if column.levels:
            cells = others[:, position]
            is_outside[:, position] = ~(torch.isin(cells, complete[:, position]) | cells.isnan())
    return not (is_outside.sum(0) > MOST_OUTSIDE * len(others)).any()


def _pilot_rows(is_usable: Tensor, labels: Tensor | None, most: int) -> Tensor:
    """At most so many usable rows, and one of each class."""
    rows = thinned(is_usable.nonzero()[:, 0], most)
    if labels is None:
        return rows
    _, one_of_each = np.unique(labels.numpy(force=True), return_index=True)
    return torch.cat([rows, torch.from_numpy(one_of_each)]).unique()


def unfitted(estimator: Any) -> Any:
    """A clone that knows the classes. It reads the table as it is, so its outputs are independent."""
    twin = clone(estimator)
    twin.outputs = "independent"
    vars(twin).update(
        {name: value for name, value in vars(estimator).items() if name in ("classes_", "_class_order")}
    )
    return twin


def _pilot(estimator: Any, family: Family, data: Data, run: Run, seconds: float) -> Posterior:
    """The estimator's own model by the quickest engine; for a deep GP, one layer of it."""
    twin, family = unfitted(estimator), family.for_pilot()
    # A short warm start keeps the last fit's noise, so its cells must be filled as well as that fit's were.
    usual = PILOT_STEPS // family.pilot_divisor
    most_steps = usual if warm_start.is_asked_for(estimator) else min(run.max_steps, usual)
    own = Run(most_steps, seconds, checkpoint=Checkpoint(seed=run.checkpoint.seed))
    fitted = steps.train_aside(twin, "auto", family, data, own)
    with torch.no_grad():
        centre = shallow_copy(fitted.model.at_weights())
        centre.weak_priors = None  # each further draw would cost as much again
        return Posterior(centre, fitted.x, fitted.y)


def _with_own_noise(pilot: Posterior, donors: Donors, x: Tensor, y: Targets, divisor: int) -> Targets:
    """The targets, with the noise that best explains them once the missing cells are integrated out.

    A pilot that saw filled rows took the errors of their values for noise, and would choose too loosely.
    """
    likelihood, some = pilot.model.likelihood, thinned(torch.arange(len(x)), PROBE_ROWS // divisor)
    if not isinstance(likelihood, Additive) or y.known:
        return y
    moments = _moments(pilot, donors.completions(x[some], PROBE_CANDIDATES // divisor))
    trials = [
        replace(y, known={"noise_variance": (share * likelihood.noise()).expand_as(y.columns)})
        for share in NOISE_SHARES
    ]
    return max(trials, key=lambda each: float(_log_densities(pilot, moments, each[some]).logsumexp(1).sum()))


def _moments(pilot: Posterior, candidates: Tensor) -> Moments:
    chunks = candidates.flatten(0, 1).split(CHUNK)
    means, variances = zip(*(pilot.marginals(float_copy(x, pilot.device)) for x in chunks), strict=True)
    return torch.cat(means, 1), torch.cat(variances, 1)


def _log_densities(pilot: Posterior, moments: Moments, y: Targets) -> Tensor:
    """The log density of each row's target at each of its candidates: (rows, candidates)."""
    count = moments[0].shape[1] // len(y)
    # A weight counts repeats of a row, and each repeat would draw its own values. So only gaps matter here.
    y = replace(y, weights=None if y.weights is None else y.weights.sign())
    densities = log_density(
        pilot.model.likelihood, *moments, y[torch.arange(len(y)).repeat_interleave(count)]
    )
    return densities.reshape(len(y), count, -1).sum(2).cpu()
