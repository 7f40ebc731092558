"""A quick, repeatable loss on a sample of the rows, by which starts and finished fits are compared."""

import math
from statistics import fmean

import torch
from torch import Tensor

from bayeskern.data.table import float_copy, spread_positions
from bayeskern.data.targets import Targets
from bayeskern.engines.model import Model
from bayeskern.training.elbo import ELBO
from bayeskern.training.isolation import seeded, torch_seeded_generator
from bayeskern.training.run import Run
from bayeskern.workers import team

TRIAL_ROWS = 4096


def trial_rows(x: Tensor, y: Targets, count: int = TRIAL_ROWS) -> tuple[Tensor, Targets]:
    some = spread_positions(len(x), count, torch_seeded_generator())
    return float_copy(x[some]), y[some]


@torch.no_grad()
def trial_loss(model: Model, x: Tensor, y: Targets, draws: int = 1) -> float:
    """The mean loss over so many `draws`, which are the same in every trial. NaN counts as infinite."""
    with seeded(0, x.device):
        model._prepare_trial(x, y)
        losses = [float(ELBO().differentiable_loss(model.model, model.guide, x, y)) for _ in range(draws)]
    return team().agreed(math.inf if math.isnan(loss := fmean(losses)) else loss)


def seconds_left(run: Run) -> float:
    """The time that optional work may still take."""
    return 0.0 if run.is_interrupted else max(min(run.max_time - run.seconds, run.seconds_to_spare), 0.0)
