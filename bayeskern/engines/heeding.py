"""A check that a plugin's model does not silently ignore the rows' weights or censoring."""

from dataclasses import replace

import torch

from bayeskern.data.table import thinned
from bayeskern.data.targets import Targets
from bayeskern.engines.engine import Engine
from bayeskern.engines.model import Model
from bayeskern.engines.task import Task
from bayeskern.training.elbo import ELBO
from bayeskern.training.isolation import seeded

PROBE_ROWS = 16
REWEIGHTING = 1e3


@torch.no_grad()
def require_heed(engine: Engine, model: Model, task: Task) -> None:
    """Refuse a model whose loss stays the same when the rows' weights or censoring change."""
    x, y = thinned(task.x, PROBE_ROWS), thinned(task.y, PROBE_ROWS)

    def loss(targets: Targets) -> float:
        with seeded(0, x.device):
            return float(ELBO().differentiable_loss(model.model, model.guide, x, targets))

    if y.weights is not None and loss(y) == loss(replace(y, weights=REWEIGHTING * y.weights)):
        ignored = "weights, and gaps in y"
    elif y.censored is not None and loss(y) == loss(replace(y, censored=1 - y.censored.abs())):
        ignored = "censored rows"
    else:
        return
    raise ValueError(
        f"inference={engine.name!r} ignores {ignored}. Use 'auto'; or, if the engine is yours, let its model "
        "call observe or inherit from ExactGP."
    )
