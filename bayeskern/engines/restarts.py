"""Where the fit of a shallow model starts, and starts again."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor

from bayeskern.data.table import float_copy, spread_positions
from bayeskern.data.targets import Targets
from bayeskern.engines.model import Model
from bayeskern.engines.observed import torch_seeded_generator
from bayeskern.parameters import Parameter
from bayeskern.training.descent import restore, snapshot
from bayeskern.training.elbo import ELBO
from bayeskern.training.run import Run
from bayeskern.workers import team

SHRINKAGES = (4, 16, 64, 256)
TRIAL_ROWS = 4096
MARGIN = 5.0  # nats; more than one draw of the kernel weights can explain
LONGEST = 4.0  # in a warm start, the log of a lengthscale's largest multiple of its first guess
FAINTEST = 0.01  # and the least variance of a term, over the noise's


def with_restart(model: Model, x: Tensor, y: Targets, run: Run, optimise: Callable[[], None]) -> None:
    """Once converged, it fits again if shorter lengthscales, untrained, already do better."""
    start = snapshot(model.state())
    optimise()
    may_restart = run.stopped_by == "convergence" and run.spent < 0.5 and not run.is_guarded
    if may_restart and not model.is_deep and _take_shorter_start(model, start, x, y, run):
        run.stopped_by = None
        optimise()


@torch.no_grad()
def better_start(models: list[Model], x: Tensor, y: Targets) -> Model:
    """The model with the lowest loss on some rows, all under the same random draws."""
    x, y = _trial_rows(x, y)

    def loss(model: Model) -> float:
        with torch.random.fork_rng([x.device] if x.is_cuda else []):
            return _trial_loss(copy.deepcopy(model), x, y)

    return min(models, key=loss)


@torch.no_grad()
def revive(model: Model, x: Tensor) -> None:
    """Bring columns and terms that a fit has switched off back to where they have a gradient."""
    for raw in _guessed_lengthscales(model):
        raw.clamp_(max=LONGEST)
    kernel, noise = model.kernel, model.likelihood._latent_noise()
    for weight, diagonal in zip(kernel._weight_parameters, kernel._mean_diagonals(x), strict=True):
        if weight.raw is not None and weight.prior is None and (variance := weight.value * diagonal) > 0:
            weight.raw.add_((FAINTEST * noise / variance).log().clamp_min(0))


@torch.no_grad()
def _take_shorter_start(model: Model, start: list[Tensor], x: Tensor, y: Targets, run: Run) -> bool:
    if not (raws := _guessed_lengthscales(model)):
        return False
    (x, y), state = _trial_rows(x, y), model.state()
    best = converged = snapshot(state)
    with run.interruptible():
        lowest = _trial_loss(model, x, y) - MARGIN
        for shrinkage in SHRINKAGES:
            restore(state, start)
            for raw in raws:
                raw -= math.log(shrinkage)
            if (loss := _trial_loss(model, x, y)) < lowest:
                best, lowest = snapshot(state), loss
    best = converged if run.is_interrupted else best
    restore(state, best)
    return best is not converged


def _guessed_lengthscales(model: Model) -> list[Tensor]:
    guesses = [part.raw for part in model.modules() if isinstance(part, Parameter) and part.upper_guess]
    return [raw for raw in guesses if raw is not None]


def _trial_loss(model: Model, x: Tensor, y: Targets) -> float:
    model._prepare_trial(x, y)
    return team().agreed(float(ELBO().differentiable_loss(model.model, model.guide, x, y)))


def _trial_rows(x: Tensor, y: Targets) -> tuple[Tensor, Targets]:
    some = spread_positions(len(x), TRIAL_ROWS, torch_seeded_generator())
    return float_copy(x[some]), y[some]
