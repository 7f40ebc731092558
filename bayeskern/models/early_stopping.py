"""A guard for models that hold a neural network.

The marginal likelihood does not pay for a network's weights. With enough of them it sorts the training rows
by their targets, and then finds no noise (Ober et al. 2021). So rows that the network never sees decide when
to stop, and how much noise there is at least.
"""

import math

import torch
from torch import Tensor

from bayeskern.inference.run import Run
from bayeskern.inference.svi import restore, snapshot
from bayeskern.models.base import Model
from bayeskern.models.likelihoods import Gaussian, normal_mixture
from bayeskern.parameters import Parameter

ROWS_FOR_EACH_WEIGHT = 10  # from which a network needs no guard
FOLDS = 5
LANDING_COST = 4 / 3  # a fit slows down before its limit, so it needs more steps to go as far
MAX_HELD_OUT = 1024
ENOUGH_ERRORS = 256  # to know their deviation within 5 %


def can_overfit(model: Model, rows: int) -> bool:
    modules = {*model.kernel.modules(), *model.mean.modules()}
    networks = (module for module in modules if not isinstance(module, Parameter))
    weights = sum(
        w.numel() for module in networks for w in module.parameters(recurse=False) if w.requires_grad
    )
    return 1 < rows < ROWS_FOR_EACH_WEIGHT * weights


def fit_with_early_stopping(model: Model, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> int:
    """Leaves the model at its best state, conditioned on all the rows. Returns how many were held out."""
    order = torch.randperm(len(x), device=x.device)
    size = min(math.ceil(len(x) / FOLDS), MAX_HELD_OUT)
    first, *others = (_Fold(x, y, order.roll(-at), size) for at in range(0, min(len(x), ENOUGH_ERRORS), size))
    start = best = snapshot(model)
    lowest, best_steps = math.inf, 1

    @torch.no_grad()
    def held_out_loss() -> float:
        nonlocal lowest, best, best_steps
        means, variances, targets = first.predictions(model)
        loss = -float(model.likelihood.predictive(means, variances).log_prob(targets).mean())
        if loss < lowest:
            lowest, best, best_steps = loss, snapshot(model), run.steps
        return loss

    run.is_guarded, run.held_out_loss = True, held_out_loss
    model.fit(*first.training, run, batch_size)
    held_out_loss()
    restore(model, best)
    if isinstance(model.likelihood, Gaussian) and not model.likelihood.noise_variance.is_fixed:
        predictions = [first.predictions(model)]
        for fold in others:  # a small table's one fold is too few errors, and its best state is a lucky one
            if (seconds := run.max_time - run.seconds) <= 0:
                break
            restore(model, start)
            rerun = Run(math.ceil(LANDING_COST * best_steps), seconds, verbose=False)
            rerun.is_guarded = True
            model.fit(*fold.training, rerun, batch_size)
            predictions.append(fold.predictions(model))
        restore(model, best)
        means, variances, targets = zip(*predictions, strict=True)
        _raise_noise(
            model.likelihood.noise_variance, torch.cat(means, 1), torch.cat(variances, 1), torch.cat(targets)
        )
    model.fit(x, y, Run(max_steps=0, max_time=None, verbose=False), batch_size)
    return size


class _Fold:
    def __init__(self, x: Tensor, y: Tensor, order: Tensor, size: int) -> None:
        self.training = x[order[size:]], y[order[size:]]
        self.x, self.y = x[order[:size]], y[order[:size]]

    @torch.no_grad()
    def predictions(self, model: Model) -> tuple[Tensor, Tensor, Tensor]:
        """The latent means and variances at the held-out rows, and their targets."""
        return *model.posterior(*self.training).marginals(self.x), self.y


@torch.no_grad()
def _raise_noise(noise: Parameter, means: Tensor, variances: Tensor, y: Tensor) -> None:
    """To the value that best explains the held-out errors, if that is larger."""
    assert noise.raw is not None
    start, densities, steps = noise.raw.clone(), [], torch.arange(0, 14, 0.1)
    for step in steps:
        noise.raw.copy_(start + step)
        densities.append(normal_mixture(means[..., 0], variances[..., 0] + noise.value).log_prob(y).sum())
    noise.raw.copy_(start + steps[int(torch.stack(densities).argmax())])
