"""The work that follows training, planned beforehand so that it fits within `max_time`."""

import math

import torch

from bayeskern.engines.draws import bound_draws
from bayeskern.engines.model import Model
from bayeskern.engines.task import Task
from bayeskern.training.run import Run

READ_VALUES, FEWEST_DRAWS = 2**23, 2  # the cells of the table that all the draws' kernels read
# As measured, in steps of training:
FIXED_COST = 1.0  # the fitted attributes and the checks
DRAW_COST = 0.25  # a draw's factorisation
HELD_OUT_COST = 0.5  # its predictions of rows that are left out, for the default model's correction


@torch.no_grad()
def plan_closing(model: Model, task: Task, run: Run) -> None:
    """Give a very wide table fewer draws, and tell the `run` how much time to leave for them."""
    pairs = READ_VALUES // (2 * model.size(task.rows) * task.x.shape[1])
    if model.weight_posterior is not None and 2 * pairs < model.most_draws:
        model.most_draws = max(2 * pairs, FEWEST_DRAWS)
    if run.max_time < math.inf:
        each = DRAW_COST + (HELD_OUT_COST if model.hierarchy else 0.0)
        run.closing_steps = FIXED_COST + each * len(bound_draws(model, task.rows))
