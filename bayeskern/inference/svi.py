"""Stochastic variational inference with one fused optimiser. Losses are read back a block at a time."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from bayeskern.inference.batches import minibatches
from bayeskern.inference.elbo import Program, elbo
from bayeskern.inference.run import Run
from bayeskern.inference.schedule import HeldOutSchedule, Recipe, Schedule

BLOCK = 25
MAX_ROLLBACKS = 4


class Trainable(Program, Protocol):
    recipe: Recipe

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def relative_rates(self) -> dict[float, list[nn.Parameter]]: ...

    def natural_step(self, returned: Any, pace: float) -> None: ...


def svi(program: Trainable, X: Tensor, y: Tensor, run: Run, batch_size: int) -> None:
    rows = len(X)
    schedule = (Schedule if run.held_out_loss is None else HeldOutSchedule)(program.recipe, run, rows)
    batches = minibatches(X, y, batch_size)
    optimiser = _optimiser(program)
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
                block.append(
                    step(program, optimiser, *next(batches), rows, schedule.pace, schedule.divergence_weight)
                )
            except torch.linalg.LinAlgError:
                block.append(X.new_tensor(math.nan, dtype=torch.float64))
                break
        if not block:
            break
        state = sum(parameter.detach().sum() for parameter in program.parameters())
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
        optimiser = _optimiser(program)
        if run.rollbacks > MAX_ROLLBACKS:
            run.stopped_by = "a loss that was not finite"


def step(
    program: Trainable,
    optimiser: torch.optim.Optimizer,
    X: Tensor,
    y: Tensor,
    rows: int,
    pace: float = 1.0,
    divergence_weight: float = 1.0,
) -> Tensor:
    """One update. The loss stays on the device."""
    bound = elbo(program, X, y, rows)
    loss = bound.loss(divergence_weight)
    optimiser.zero_grad()
    learned = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    if loss.requires_grad and learned:
        loss.backward(inputs=learned)
    program.natural_step(bound.returned, pace)
    for group in optimiser.param_groups:
        group["lr"] = pace * group["full_rate"]
    optimiser.step()
    return (loss if divergence_weight == 1 else bound.loss()).detach()


def _optimiser(program: Trainable) -> torch.optim.Optimizer:
    groups = [
        {"params": parameters, "full_rate": factor * program.recipe.rate}
        for factor, parameters in program.relative_rates().items()
    ]
    # Gradients are in nats. A smaller eps turns their rounding errors into steps, which depend on the units.
    return torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-4, fused=True)


def snapshot(program: Trainable) -> list[Tensor]:
    return [parameter.detach().clone() for parameter in program.parameters()]


def restore(program: Trainable, values: list[Tensor]) -> None:
    for parameter, value in zip(program.parameters(), values, strict=True):
        parameter.detach().copy_(value)
