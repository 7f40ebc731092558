"""What a warm start does to the last fit's model before it trains."""

import copy

import torch
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.engines.lengthscales import lengthscales_of
from bayeskern.engines.model import Model
from bayeskern.engines.trials import trial_loss, trial_rows

LONGEST = 4.0  # the logarithm of a lengthscale's largest multiple of its first guess
FAINTEST = 0.01  # the least variance of a term, as a share of the noise variance


@torch.no_grad()
def better_start(models: list[Model], x: Tensor, y: Targets) -> Model:
    """The model with the lowest loss on some rows."""
    x, y = trial_rows(x, y)
    return min(models, key=lambda model: trial_loss(copy.deepcopy(model), x, y))


@torch.no_grad()
def revive(model: Model, x: Tensor) -> None:
    """Bring columns and terms that a fit has switched off back to where they have a gradient."""
    for lengthscale in lengthscales_of(model):
        if lengthscale.is_guessed:
            lengthscale.raw.clamp_(max=LONGEST)
    kernel, noise = model.kernel, model.likelihood._latent_noise()
    for weight, diagonal in zip(kernel._weight_parameters, kernel._mean_diagonals(x), strict=True):
        if weight.raw is not None and weight.prior is None and (variance := weight.value * diagonal) > 0:
            weight.raw.add_((FAINTEST * noise / variance).log().clamp_min(0))
