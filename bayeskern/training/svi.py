"""Stochastic variational inference. Losses are read back a block of steps at a time."""

import math
from typing import Any

import torch
from torch import Tensor

from bayeskern.training.batches import Minibatches
from bayeskern.training.run import Run
from bayeskern.training.schedule import HeldOutSchedule, Schedule
from bayeskern.training.step import Step, Trainable

BLOCK = 25
MAX_ROLLBACKS = 4


def svi(program: Trainable, X: Tensor, y: Tensor, run: Run, batch_size: int) -> None:
    begun = run.seconds
    descent, entry = _Descent(program, X, y, run, batch_size), run.journal.entry("svi")
    if entry:
        descent.resume(entry)
    with run.interruptible():
        while run.goes_on():
            descent.take_block()
            if run.journal.path:
                entry.update(descent.progress(), seconds=run.seconds - begun)
                run.journal.write_if_due()
    if run.is_interrupted:
        descent.settle()


class _Descent:
    def __init__(self, program: Trainable, X: Tensor, y: Tensor, run: Run, batch_size: int) -> None:
        self.program, self.run, self.rows, self.device = program, run, len(X), X.device
        self.schedule = (Schedule if run.held_out_loss is None else HeldOutSchedule)(
            program.recipe, run, len(X)
        )
        self.batches = Minibatches(X, y, batch_size, program.splits_rows)
        self.step = Step(program, len(X))
        self.sound = snapshot(program)  # at the start of the last block whose losses were all finite
        self.unread: list[Tensor] = []

    def take_block(self) -> None:
        run, schedule, start = self.run, self.schedule, snapshot(self.program)
        # A network can be at its best within a few steps.
        size = BLOCK if run.held_out_loss is None else min(1 + run.steps // 8, BLOCK)
        while len(self.unread) < size and run.goes_on():
            run.steps += 1
            try:
                self.unread.append(self.step(*next(self.batches), schedule.pace, schedule.divergence_weight))
            except torch.linalg.LinAlgError:
                self.unread.append(torch.tensor(math.nan, dtype=torch.float64, device=self.device))
                break
        if self.unread and self.settle():
            self.sound = start
            if schedule.has_converged():
                run.stopped_by = "convergence"

    def settle(self) -> bool:
        """Record the unread losses; or, unless they and the state are finite, undo their steps."""
        run, unread, self.unread = self.run, self.unread, []
        state = sum(tensor.detach().sum() for tensor in self.program.state())
        *losses, checksum = torch.stack([*unread, torch.as_tensor(state).to(self.device).double()]).tolist()
        if math.isfinite(sum(losses) + checksum):
            run.record(losses)
            return True
        run.rollbacks += 1
        if not run.losses and (run.rollbacks > MAX_ROLLBACKS or not run.goes_on()):
            raise FloatingPointError(
                "The loss or its gradient is not finite from the first steps on. Test the kernel with "
                "bayeskern.testing.check_kernel, and check the values you gave; dtype='float64' may help."
            )
        restore(self.program, self.sound)
        self.step = Step(self.program, self.rows)
        if run.rollbacks > MAX_ROLLBACKS:
            run.stopped_by = "a loss that was not finite"
        return False

    def progress(self) -> dict[str, Any]:
        """A copy of all that the next block depends on."""
        run, on_gpu = self.run, self.device.type == "cuda"
        return {
            "tensors": [tensor.detach().clone() for tensor in self._tensors()],
            "sound": self.sound,
            "run": (run.steps, run.rollbacks, torch.tensor(run.losses, dtype=torch.float64), run.stopped_by),
            "schedule": self.schedule.progress(),
            "epoch": (self.batches.shifts, list(self.batches.places)),
            "generators": [torch.get_rng_state(), torch.cuda.get_rng_state(self.device) if on_gpu else None],
        }

    def resume(self, progress: dict[str, Any]) -> None:
        run = self.run
        for tensor, value in zip(self._tensors(), progress["tensors"], strict=True):
            tensor.detach().copy_(value)
        self.sound = progress["sound"]
        run.steps, run.rollbacks, losses, stopped_by = progress["run"]
        run.stopped_by = None if stopped_by == "max_time" else stopped_by  # the limit may have been raised
        run.losses = losses.tolist()
        vars(self.schedule).update(progress["schedule"])
        self.batches.shifts, self.batches.places = progress["epoch"][0], list(progress["epoch"][1])
        torch.set_rng_state(progress["generators"][0])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(progress["generators"][1], self.device)

    def _tensors(self) -> list[Tensor]:
        return [*self.program.state(), *self.step.optimiser_state()]


def snapshot(program: Trainable) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in program.state()]


def restore(program: Trainable, values: list[Tensor]) -> None:
    for tensor, value in zip(program.state(), values, strict=True):
        tensor.detach().copy_(value)
