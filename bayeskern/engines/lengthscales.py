"""A scan over factors on all the lengthscales, for a better start than the first guess."""

import math
from typing import Any

import torch
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.engines.model import Model
from bayeskern.engines.trials import seconds_left, trial_loss, trial_rows
from bayeskern.likelihoods import Additive
from bayeskern.parameters import Parameter
from bayeskern.training.descent import restore, snapshot
from bayeskern.training.run import Run

SHORTER = (1 / 4, 1 / 16, 1 / 64, 1 / 256)  # factors on the starting lengthscales
OTHER_UNITS = (1 / 4096, 16, 256, 4096)  # further factors, for given lengthscales that may be in other units
QUIETER = 1 / 50  # a factor on the starting noise
SCAN_ROWS = 512


def try_shorter_lengthscales(model: Model, x: Tensor, y: Targets, run: Run) -> None:
    """Before training, scale the lengthscales by the factor that gives the lowest loss on some rows.

    They start as long as the table is wide, and steps on minibatches would take long to find fine detail.

    Parameters
    ----------
    model, x, y, run : object
        The arguments of an engine's `train`.
    """
    scale_lengthscales(model, trial_rows(x, y, SCAN_ROWS), run)


@torch.no_grad()
def scale_lengthscales(model: Model, rows: tuple[Tensor, Targets], run: Run) -> tuple[float, float]:
    """Multiply them by the best factor, and return that factor and the loss there.

    Shorter lengthscales explain more of the targets, so they are also tried with less noise.
    """
    lengthscales, state = lengthscales_of(model), model.state()
    start = snapshot(state)

    noises = positive_parameters(model.likelihood._noises) if isinstance(model.likelihood, Additive) else []

    def scale_by(factor: float, of_noise: float) -> None:
        restore(state, start)
        for noise in noises:
            noise.raw += math.log(of_noise)
        for lengthscale in lengthscales:
            lengthscale.raw += math.log(factor)

    def loss_at(factors: tuple[float, float]) -> float:
        scale_by(*factors)
        try:
            return trial_loss(model, *rows) if seconds_left(run) else math.inf
        except torch.linalg.LinAlgError:
            return math.inf

    factors = (*SHORTER, *(OTHER_UNITS if are_given(lengthscales) else ())) if lengthscales else ()
    trials = [(factor, 1.0) for factor in (1.0, *factors)]
    trials += [(factor, QUIETER) for factor in SHORTER if noises and lengthscales]
    losses = {trial: loss_at(trial) for trial in trials}
    scale_by(*(best := min(losses, key=losses.__getitem__)))
    return best[0], losses[best]


def positive_parameters(modules: list[Any]) -> list[Any]:
    """The learned ones, each once."""
    parts = dict.fromkeys(part for module in modules for part in module.modules())
    return [p for p in parts if isinstance(p, Parameter) and not p.is_fixed and p.constraint != "real"]


def lengthscales_of(model: Model) -> list[Any]:
    return [parameter for parameter in positive_parameters([model]) if parameter.upper_guess]


def are_given(lengthscales: list[Parameter]) -> bool:
    return not all(lengthscale.is_guessed for lengthscale in lengthscales)
