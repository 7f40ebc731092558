"""Guards for models that can memorise their rows: those with a neural network, and deep GPs on wide tables.

The marginal likelihood does not penalise a network's weights. With enough of them it sorts the training rows
by their targets, and then finds no noise (Ober et al. 2021). So rows that the network never sees decide when
to stop, and how much variance the model has missed.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from bayeskern.data.table import float_copy
from bayeskern.data.targets import Targets
from bayeskern.engines.engine import Engine
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.likelihoods.mixture import log_density
from bayeskern.training.descent import restore, snapshot
from bayeskern.training.run import Run
from bayeskern.workers import team

FOLDS = 5
MAX_HELD_OUT = 1024
ENOUGH_ERRORS = 256  # to know their deviation within 5 %
LEAST_SECONDS = 1e-3  # a limit of zero would mean no limit
# A deep GP holds rows out if it has at least the fewest, but under so many for each further column.
FEWEST_ROWS, ROWS_FOR_EACH_COLUMN, HARMLESS_COLUMNS = 50, 200, 4
HELD_OUT_SHARE, FEWEST_HELD_OUT = 0.1, 12  # the same share of the steps is then taken on all the rows
CLOSING_RATE = 0.2  # of those steps, as a share of the first learning rate
LANDING_COST = 4 / 3  # a fit slows down before its limit, so it needs more steps to go as far
EXCESS_GRID = (-6, 3, 145)  # the powers of ten between which an excess variance is sought, and their number
FEWEST_DISTINCT = FOLDS**2  # with fewer distinct rows, new rows will be copies too


def train_with_early_stopping(engine: Engine, model: Model, x: Tensor, y: Targets, run: Run) -> None:
    """Leaves the model at its best state, conditioned on all the rows, and its excess variance in `run`."""
    order, size = shuffled(x, y), min(math.ceil(len(x) / FOLDS), MAX_HELD_OUT)
    first, *others = (_Fold(x, y, order.roll(-at), size) for at in range(0, min(len(x), ENOUGH_ERRORS), size))
    state = model.state()
    start, limit = snapshot(state), run.max_time
    run.max_time = limit / 2 if others else limit
    steps = _train_until_best(engine, model, first, run)
    best, losses = snapshot(state), [first.loss(model)]
    # One fold of a small table gives too few errors, and its best state is a lucky one.
    for done, fold in enumerate(others):
        if (seconds := (limit - run.seconds) / (len(others) - done)) > 0 and not run.is_interrupted:
            rerun = run.aside(math.ceil(LANDING_COST * steps), seconds)
            rerun.is_guarded = True
            with rerun.interruptible():
                restore(state, start)
                engine.train(model, *fold.training, rerun)
                losses += [] if rerun.is_interrupted else [fold.loss(model)]
    restore(state, best)
    excess = model.likelihood._absorb(_best_excess(model, losses))  # as noise, it also smooths the mean
    engine.train(model, x, y, Run(0, max(limit - run.seconds, LEAST_SECONDS), batch_size=run.batch_size))
    run.details.update(held_out_rows=size, excess_variance=excess)


def needs_held_out_rows(model: Model, rows: int, columns: int) -> bool:
    """Whether a deep GP has so many columns for its rows that it will find directions in the noise."""
    is_wide = FEWEST_ROWS <= rows < ROWS_FOR_EACH_COLUMN * (columns - HARMLESS_COLUMNS)
    return is_wide and not model._follows_draws


def train_with_held_out_rows(engine: Engine, model: Model, x: Tensor, y: Targets, run: Run) -> None:
    """A few rows measure the variance that the model has missed, and then join the others for some steps."""
    size, limit = min(max(round(HELD_OUT_SHARE * len(x)), FEWEST_HELD_OUT), ENOUGH_ERRORS), run.max_time
    fold = _Fold(x, y, shuffled(x, y), size)
    run.max_time = (1 - HELD_OUT_SHARE) * limit
    engine.train(model, *fold.training, run)
    run.max_time, loss = limit, run.complete(fold.loss, model)
    if (seconds := limit - run.seconds) > 0 and not run.is_interrupted:
        closing = run.aside(math.ceil(HELD_OUT_SHARE * run.steps), seconds)
        closing.schedule = replace(model.schedule, rate=CLOSING_RATE * model.schedule.rate, warm_up=0)
        engine.optimise(model, x, y, closing)
    run.details.update(
        held_out_rows=size, excess_variance=model.likelihood._absorb(_best_excess(model, [loss]))
    )


def _best_excess(model: Model, losses: list[Callable[[float], float]]) -> float:
    candidates = [0.0, *(model.likelihood._unit**2 * torch.logspace(*EXCESS_GRID)).tolist()]
    return min(candidates, key=lambda excess: sum(loss(excess) for loss in losses))


class _Fold:
    def __init__(self, x: Tensor, y: Targets, order: Tensor, size: int) -> None:
        self.training = x[order[size:]], y[order[size:]]
        self.x, self.y = float_copy(x[order[:size]]), y[order[:size]]

    @torch.no_grad()
    def loss(self, model: Model) -> Callable[[float], float]:
        """The held-out rows' mean loss as the model stands, as a function of an excess latent variance."""
        posterior = Posterior(model, *self.training)
        likelihood, (means, variances) = posterior.model.likelihood, posterior.marginals(self.x)
        return lambda excess: team().agreed(
            -float(log_density(likelihood, means, variances + excess, self.y).mean())
        )


def shuffled(x: Tensor, y: Targets) -> Tensor:
    """A random order in which copies of a row stay together, so that held-out rows are really unseen."""
    distinct, groups = torch.column_stack([x, y.columns, *y.known.values()]).unique(
        dim=0, return_inverse=True
    )
    if len(distinct) < FEWEST_DISTINCT:
        return torch.randperm(len(x), device=x.device)
    return torch.randperm(len(distinct), device=x.device)[groups].argsort(stable=True)


def _train_until_best(engine: Engine, model: Model, fold: _Fold, run: Run) -> int:
    """Leaves the model in the state that best predicts the held-out rows, and returns that state's step."""
    best = run.checkpoint.entry("early stopping")
    best.update(best or {"loss": math.inf, "state": snapshot(model.state()), "step": 1})

    def held_out_loss() -> float:
        if (loss := fold.loss(model)(0.0)) < best["loss"]:
            best.update(loss=loss, state=snapshot(model.state()), step=run.steps)
        return loss

    run.is_guarded, run.held_out_loss = True, held_out_loss
    engine.train(model, *fold.training, run)
    held_out_loss()
    restore(model.state(), best["state"])
    return best["step"]
