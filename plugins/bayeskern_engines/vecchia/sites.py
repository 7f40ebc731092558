"""The stand-in that suits a row's targets best, given what the other rows say of its f."""

import torch
from torch import Tensor

import bayeskern as bk
from bayeskern.engines import StandIns, Targets
from bayeskern_engines.vecchia.kriging import updated

STEPS, DAMPING = 3, 0.7  # natural-gradient steps, and the rate of each


def best_stand_ins(
    likelihood: bk.Likelihood, y: Targets, mean: Tensor, variance: Tensor, start: StandIns | None = None
) -> StandIns:
    """The `mean` and `variance` of f are those without the row."""
    stand_ins = start or StandIns.of(likelihood, y)
    with torch.no_grad():
        for _ in range(0 if stand_ins.are_exact else STEPS):
            moments = updated(mean, variance, stand_ins.values, stand_ins.noise)
            stand_ins = stand_ins.improved(likelihood, y, *moments, DAMPING)
    return stand_ins
