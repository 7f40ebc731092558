"""The choice between a posterior and point estimates, for the values that the user left out."""

from typing import NamedTuple

import torch
from torch import Tensor

from bayeskern.binding import shallow_copy
from bayeskern.data.targets import Targets
from bayeskern.engines.model import Model
from bayeskern.engines.restarts import with_restarts
from bayeskern.engines.task import Task
from bayeskern.engines.weak_priors import WeakPriors, is_left_out, left_out
from bayeskern.linalg.geometry import spread, varies
from bayeskern.training.descent import restore, snapshot
from bayeskern.training.lbfgs import lbfgs
from bayeskern.training.run import Run
from bayeskern.workers import team

FEWEST_STEPS = 100  # with fewer, L-BFGS may find point estimates, but SVI finds no posterior
# Point estimates of p values need about p rows for each value, within these limits.
FEWEST_ROWS_FOR_EACH, MOST_ROWS_FOR_EACH = 8, 16
PROBE_STEPS, PROBE_TIME = 60, 0.2  # the limits of a quick point estimate; the time is a share of `max_time`
PROBE_ROWS_FOR_EACH = 2  # with fewer rows for each value, no point estimate is tried
NO_NOISE, NO_ERROR = 1e-4, 1e-3  # shares of the target's variance that count as none
GRID_ROWS, GRID_COLUMNS = 150, 2  # the limits of a short series or a small map
CLOSE = 0.5  # on a grid, no two rows are closer than this share of the usual distance between neighbours
UNSEEN_NOISE = 0.3  # a fitted noise below this share of the leave-one-out squared error is not trusted


class Probe(NamedTuple):
    """A point estimate's noise and leave-one-out squared error, as shares of the target's variance."""

    noise: float
    error: float


def weak_priors_of(model: Model, task: Task, run: Run) -> WeakPriors | None:
    """Weak priors if the rows are few for the left-out values. A warm start keeps the last fit's."""
    if task.weak_priors and task.last and model._has_sites and not task.last._has_sites:
        task.weak_priors.narrow_mean(model)
    if not run.max_steps:
        return task.weak_priors
    values = _count_left_out(model)
    # A row that lacks a view tells nothing of that view's values, and little of the noise.
    whole_share = 1.0 if task.y.lacks is None else float((~task.y.lacks.any(1)).double().mean())
    are_few = whole_share * task.rows < values * min(max(values, FEWEST_ROWS_FOR_EACH), MOST_ROWS_FOR_EACH)
    if not model._follows_draws or not are_few or not varies(task.y.columns.double()).any():
        return None
    if task.weak_priors or run.max_steps < FEWEST_STEPS:
        return task.weak_priors
    return WeakPriors(model).to(task.x.device)


def reconsidered(model: Model, x: Tensor, y: Targets, run: Run) -> WeakPriors | None:
    """An exact GP's weak priors, decided again after a quick point estimate.

    If that finds no noise and makes no errors, as in a computer experiment, a posterior would only blur it.
    If it finds little noise beside its errors, as on a grid where no two rows are close, it cannot be
    trusted, and a posterior is needed.
    """
    may_be_exact = model.weak_priors and len(x) >= PROBE_ROWS_FOR_EACH * _count_left_out(model)
    may_hide_noise = run.max_steps >= FEWEST_STEPS and _guesses_noise_on_a_grid(model, x)
    if not (may_be_exact if model.weak_priors else may_hide_noise):
        return model.weak_priors
    if not run.max_steps or (probe := _probe(model, x, y, run)) is None:
        return model.weak_priors
    if probe.noise < NO_NOISE and probe.error < NO_ERROR:
        return None
    if model.weak_priors or probe.noise > UNSEEN_NOISE * probe.error:
        return model.weak_priors
    return WeakPriors(model).to(x.device)


def _guesses_noise_on_a_grid(model: Model, x: Tensor) -> bool:
    """Whether the noise is left out, and a small table has no close pairs of rows that would reveal it."""
    use = dict(model.kernel._column_use(range(x.shape[1])))
    is_small = 1 < len(x) <= GRID_ROWS and 0 < len(use) <= GRID_COLUMNS and not any(use.values())
    if not (is_small and any(map(is_left_out, model.likelihood.modules()))):
        return False
    z = (x - x[0])[:, list(use)] / spread(x)[list(use)]
    nearest = torch.cdist(z, z).fill_diagonal_(torch.inf).amin(1)
    return bool(nearest.min() > CLOSE * nearest.median())


def _probe(model: Model, x: Tensor, y: Targets, run: Run) -> Probe | None:
    """Fit point estimates briefly, and put the model back as it was."""
    if y.columns.shape[1] > 1 or not (variance := float(y.values.var())) > 0:
        return None
    start, point = snapshot(model.state()), shallow_copy(model)
    point.weak_priors = None
    brief = run.aside(PROBE_STEPS, PROBE_TIME * run.max_time)
    brief.restarts = 0
    with_restarts(lbfgs, point, x, y, brief)
    with torch.no_grad():
        noise, moments = float(point.likelihood.noise()), point.leave_one_out(x, y)
    restore(model.state(), start)
    if moments is None:
        return None
    return team().agreed(Probe(noise / variance, float((y.columns - moments[0]).square().mean()) / variance))


def _count_left_out(model: Model) -> int:
    return sum(parameter.start.numel() for parameter in left_out(model))
