"""A guard for models that hold a neural network.

The marginal likelihood does not pay for a network's weights. With enough of them it sorts the training rows
by their targets, and then finds no noise (Ober et al. 2021). So rows that the network never sees decide when
to stop, and how much variance the model has missed.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from bayeskern.engines.base import Model
from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.base import by_column
from bayeskern.parameters import Parameter
from bayeskern.training.run import Run
from bayeskern.training.svi import restore, snapshot
from bayeskern.workers import team

HARMLESS_WEIGHTS = 20  # no more than a kernel's own lengthscales
ROWS_FOR_EACH_WEIGHT = 10  # from which a network needs no guard
FOLDS = 5
MAX_HELD_OUT = 1024
ENOUGH_ERRORS = 256  # to know their deviation within 5 %
LANDING_COST = 4 / 3  # a fit slows down before its limit, so it needs more steps to go as far


class Guard(NamedTuple):
    """What the guard did: the rows that it held out, and the latent variance to add to each prediction."""

    held_out_rows: int = 0
    excess_variance: float = 0.0


def can_overfit(model: Model, rows: int) -> bool:
    networks = {
        m for part in (model.kernel, model.mean) for m in part.modules() if not isinstance(m, Parameter)
    }
    weights = sum(w.numel() for m in networks for w in m.parameters(recurse=False) if w.requires_grad)
    return rows > 1 and weights > max(HARMLESS_WEIGHTS, rows / ROWS_FOR_EACH_WEIGHT)


def fit_with_early_stopping(model: Model, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> Guard:
    """Leaves the model at its best state, conditioned on all the rows."""
    order, size = _shuffled(x, y), min(math.ceil(len(x) / FOLDS), MAX_HELD_OUT)
    first, *others = (_Fold(x, y, order.roll(-at), size) for at in range(0, min(len(x), ENOUGH_ERRORS), size))
    start, limit = snapshot(model), run.max_time
    run.max_time = limit / 2 if others else limit
    steps = _train_until_best(model, first, run, batch_size)
    best, predictions = snapshot(model), [first.predictions(model)]
    # One fold of a small table gives too few errors, and its best state is a lucky one.
    for done, fold in enumerate(others):
        if (seconds := (limit - run.seconds) / (len(others) - done)) > 0 and not run.is_interrupted:
            rerun = run.aside(math.ceil(LANDING_COST * steps), seconds)
            rerun.is_guarded = True
            with rerun.interruptible():
                restore(model, start)
                model.fit(*fold.training, rerun, batch_size)
                predictions += [] if rerun.is_interrupted else [fold.predictions(model)]
    restore(model, best)
    # As noise, it also smooths the mean.
    excess = model.likelihood.absorb(_excess_variance(model.likelihood, predictions))
    model.fit(x, y, Run(max_steps=0, max_time=None, verbose=False), batch_size)
    return Guard(size, excess)


class _Fold:
    def __init__(self, x: Tensor, y: Tensor, order: Tensor, size: int) -> None:
        self.training = x[order[size:]], y[order[size:]]
        self.x, self.y = x[order[:size]], y[order[:size]]

    @torch.no_grad()
    def predictions(self, model: Model) -> tuple[Tensor, ...]:
        """The latent means and variances at the held-out rows, their noise and their targets."""
        means, variances = model.posterior(*self.training).marginals(self.x)
        y, noise = model.likelihood.targets_and_noise(self.x, self.y)
        noise = means.new_zeros(()) if noise is None else by_column(noise)
        return means, variances, noise.expand_as(means).clone(), y


def _shuffled(x: Tensor, y: Tensor) -> Tensor:
    """Copies of a row stay together, or the network would have seen the held-out ones."""
    distinct, groups = torch.column_stack([x, y.reshape(len(y), -1)]).unique(dim=0, return_inverse=True)
    if len(distinct) < FOLDS**2:  # then copies are what new rows will be too
        return torch.randperm(len(x), device=x.device)
    return torch.randperm(len(distinct), device=x.device)[groups].argsort(stable=True)


def _train_until_best(model: Model, fold: _Fold, run: Run, batch_size: int | None) -> int:
    """Leaves the model in the state that best predicts the held-out rows, and returns that state's step."""
    best = run.journal.entry("early stopping")
    best.update(best or {"loss": math.inf, "state": snapshot(model), "step": 1})

    def held_out_loss() -> float:
        if (loss := _loss(model.likelihood, *fold.predictions(model))) < best["loss"]:
            best.update(loss=loss, state=snapshot(model), step=run.steps)
        return loss

    run.is_guarded, run.held_out_loss = True, held_out_loss
    model.fit(*fold.training, run, batch_size)
    held_out_loss()
    restore(model, best["state"])
    return best["step"]


def _excess_variance(likelihood: Likelihood, predictions: list[tuple[Tensor, ...]]) -> float:
    """The addition to the latent variances that best explains the held-out targets."""
    *latent, targets = zip(*predictions, strict=True)
    (mean, variance, noise), y = (torch.cat(folds, 1) for folds in latent), torch.cat(targets)
    candidates = [0.0, *(likelihood.unit**2 * torch.logspace(-6, 3, 145)).tolist()]
    return min(candidates, key=lambda excess: _loss(likelihood, mean, variance + excess, noise, y))


@torch.no_grad()
def _loss(likelihood: Likelihood, means: Tensor, variances: Tensor, noise: Tensor, y: Tensor) -> float:
    return team().agreed(-float(likelihood.predictive(means, variances, noise).log_prob(y).mean()))
