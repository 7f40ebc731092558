"""How much bolder a classifier should be, judged by leaving out each row.

Where classes nearly separate, a GP classifier is right more often than its probabilities say.
"""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from bayeskern.models.sparse import SparseGP
from bayeskern.table import float_copy

ROWS = 2048
PRIOR_DEVIATION = 0.3  # of the gain's logarithm


def best_gain(model: SparseGP, x: Tensor, y: Tensor) -> float:
    """The factor on the latent mean that best predicts each row from the others."""
    every = math.ceil(len(x) / ROWS)
    x, y = float_copy(x[::every]), y[::every]
    mean, variance = left_out(model, x, y)

    def loss(log_gain: float) -> float:
        fit = model.likelihood.predictive(math.exp(log_gain) * mean[None], variance[None]).log_prob(y).sum()
        return (log_gain / PRIOR_DEVIATION) ** 2 / 2 - float(fit)

    return math.exp(minimize_scalar(loss, bounds=(-1, 1.5), options={"xatol": 1e-3}).x)


def left_out(model: SparseGP, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The moments of f at each training row, once q(u) is divided by that row's Gaussian factor.

    At the optimum, the factor's slope and precision are those of the row's expected log likelihood.
    """
    weights = model.weight_draws(1)[0]
    conditional = model.predictor(weights).conditional
    _, cross, diagonal = model.basis.mixed(weights, x, torch.float64)
    projection = conditional.project(cross)
    mean, variance = conditional.moments(projection, diagonal)
    through_u = (projection @ conditional.root).square().sum(-1).mT  # type: ignore[operator]
    with torch.enable_grad():
        moments = (mean + model.mean(x)).requires_grad_(), variance.clamp_min(1e-12).requires_grad_()
        slope, curvature = torch.autograd.grad(model.likelihood.expected_log_prob(y, *moments).sum(), moments)
    without = through_u / (1 + 2 * curvature.clamp_max(0) * through_u).clamp_min(0.01)
    return moments[0].detach() - slope * without, variance + without - through_u
