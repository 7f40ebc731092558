"""Stochastic variational inference. Losses are read back a block of steps at a time."""

import math

import torch
from torch import Tensor

from bayeskern.inference.batches import minibatches
from bayeskern.inference.run import Run
from bayeskern.inference.schedule import HeldOutSchedule, Schedule
from bayeskern.inference.step import Step, Trainable

BLOCK = 25
MAX_ROLLBACKS = 4


def svi(program: Trainable, X: Tensor, y: Tensor, run: Run, batch_size: int) -> None:
    rows = len(X)
    schedule = (Schedule if run.held_out_loss is None else HeldOutSchedule)(program.recipe, run, rows)
    batches = minibatches(X, y, batch_size, program.splits_rows)
    step = Step(program, rows)
    # The state at the start of the last block whose losses were all finite.
    sound = snapshot(program)
    while run.goes_on():
        start = snapshot(program)
        block: list[Tensor] = []
        # A network can be at its best within a few steps.
        size = BLOCK if run.held_out_loss is None else min(1 + run.steps // 8, BLOCK)
        while len(block) < size and run.goes_on():
            run.steps += 1
            try:
                block.append(step(*next(batches), schedule.pace, schedule.divergence_weight))
            except torch.linalg.LinAlgError:
                block.append(X.new_tensor(math.nan, dtype=torch.float64))
                break
        if not block:
            break
        state = sum(tensor.detach().sum() for tensor in program.state())
        *losses, checksum = torch.stack([*block, torch.as_tensor(state).to(block[0])]).tolist()
        if math.isfinite(sum(losses) + checksum):
            sound = start
            run.record(losses)
            if schedule.has_converged():
                run.stopped_by = "convergence"
            continue
        run.rollbacks += 1
        if not run.losses and (run.rollbacks > MAX_ROLLBACKS or not run.goes_on()):
            raise FloatingPointError(
                "The loss or its gradient is not finite from the first steps on. Test the kernel with "
                "bayeskern.testing.check_kernel, and check the values you gave; dtype='float64' may help."
            )
        restore(program, sound)
        step = Step(program, rows)
        if run.rollbacks > MAX_ROLLBACKS:
            run.stopped_by = "a loss that was not finite"


def snapshot(program: Trainable) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in program.state()]


def restore(program: Trainable, values: list[Tensor]) -> None:
    for tensor, value in zip(program.state(), values, strict=True):
        tensor.detach().copy_(value)
