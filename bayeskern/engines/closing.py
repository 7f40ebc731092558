"""The work that follows training, planned beforehand so that it fits within `max_time`."""

import math

import torch

from bayeskern.engines.draws import bound_draws
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.task import Task
from bayeskern.training.run import Run

READ_VALUES = 2**22  # cells of the table that the kernels of all the draws may read together
FEWEST_PAIRS = 4  # of draws, if only the weights are drawn; with many parameters, one pair evens out
FEWEST_HELD_OUT, MOST_HELD_OUT = 512, 8192  # rows
# Measured costs, in steps of training in float64:
FIXED_COST = 1.0  # the fitted attributes and the checks
DRAW_COST = 0.3  # one draw's factorisation
HELD_OUT_COST = 0.5  # one draw's leave-one-out predictions of a batch, for the default model's calibration


@torch.no_grad()
def plan_closing(model: Model, task: Task, run: Run) -> None:
    """Give a very wide table fewer draws, and tell the `run` how much time to leave for them."""
    pairs = READ_VALUES // (2 * model.size(task.rows) * task.x.shape[1])
    if (model.weight_posterior or model.hierarchy) and pairs < model._most_pairs:
        model._most_pairs = max(pairs, 1 if model.hierarchy else FEWEST_PAIRS)
    if run.max_time < math.inf:
        draws = len(bound_draws(model, task.rows))
        run.closing_steps = _in_steps(FIXED_COST + DRAW_COST * draws + _correction_cost(model, draws), model)


def held_out_rows(posterior: Posterior, run: Run) -> int:
    """How many rows a correction has time to predict: the batch that was planned for, and any more."""
    model, spare = posterior.model, max(run.seconds_to_spare, 0.0)
    batch = run.batch_size or model.batch_size or MOST_HELD_OUT
    steps = _in_steps(_correction_cost(model, len(posterior.parts)), model)
    seconds = steps * (run.step_seconds or run.pass_seconds)
    batches = 1 + spare / seconds if seconds else math.inf
    return int(min(max(batches * batch, FEWEST_HELD_OUT), MOST_HELD_OUT))


def _correction_cost(model: Model, draws: int) -> float:
    """Only the default model is calibrated. A sparse regressor needs just the central draw for it."""
    is_default = model.weight_posterior and model.weight_posterior.hierarchy
    needs_each = model.batch_size is None or model.likelihood.n_classes
    return HELD_OUT_COST * (draws if needs_each else 1) if is_default else 0.0


def _in_steps(cost: float, model: Model) -> float:
    """A cost in this model's own steps, which are twice as fast in float32. Closing work is in float64."""
    return cost * torch.float64.itemsize / getattr(model, "dtype", torch.float64).itemsize
