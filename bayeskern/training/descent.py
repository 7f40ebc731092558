"""Steps of SVI until the loss levels off. Losses are read back a block of steps at a time."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from bayeskern.training.batches import Minibatches
from bayeskern.training.run import Run
from bayeskern.training.schedule import HeldOutMonitor, Monitor, Schedule
from bayeskern.training.svi import SVI

BLOCK = 25  # steps
CHECK_SPACING = 8  # a network's held-out loss is checked each time its steps have grown by one in so many
MAX_ROLLBACKS = 4


def descend(new_svi: Callable[[], SVI], batches: Minibatches, schedule: Schedule, run: Run) -> None:
    """Take steps until the fit converges or meets a limit. `new_svi` is called again after a rollback."""
    begun = run.seconds
    descent, entry = _Descent(new_svi, batches, schedule, run), run.checkpoint.entry("svi")
    if entry:
        descent.resume(entry)
    with run.interruptible():
        while run.goes_on():
            descent.take_block()
            if run.checkpoint.path:
                entry.update(descent.progress(), seconds=run.seconds - begun)
                run.checkpoint.write_if_due()
    if run.is_interrupted:
        descent.settle()


class _Descent:
    def __init__(
        self, new_svi: Callable[[], SVI], batches: Minibatches, schedule: Schedule, run: Run
    ) -> None:
        self.new_svi, self.batches, self.run, self.device = new_svi, batches, run, batches.X.device
        monitor = Monitor if run.held_out_loss is None else HeldOutMonitor
        self.monitor = monitor(schedule, run, len(batches.X))
        self.svi, self.block = new_svi(), min(BLOCK, schedule.window)
        self.sound = snapshot(self.svi.state)  # at the start of the last block whose losses were all finite
        self.unread: list[Tensor] = []

    def take_block(self) -> None:
        run, monitor, start = self.run, self.monitor, snapshot(self.svi.state)
        # A network can be at its best within a few steps.
        size = self.block if run.held_out_loss is None else min(1 + run.steps // CHECK_SPACING, self.block)
        while len(self.unread) < size and run.goes_on():
            run.steps += 1
            try:
                self.unread.append(self.svi.step(*next(self.batches), monitor.rate_factor, monitor.kl_weight))
            except torch.linalg.LinAlgError:
                self.unread.append(torch.tensor(math.nan, dtype=torch.float64, device=self.device))
                break
        if self.unread and self.settle():
            self.sound = start
            if monitor.has_converged():
                run.stopped_by = "convergence"

    def settle(self) -> bool:
        """Record the unread losses; or, unless they and the state are finite, undo their steps."""
        run, unread, self.unread = self.run, self.unread, []
        state = sum(tensor.detach().sum() for tensor in self.svi.state)
        *losses, checksum = torch.stack([*unread, torch.as_tensor(state).to(self.device).double()]).tolist()
        if math.isfinite(sum(losses) + checksum):
            run.record(losses)
            return True
        run.rollbacks += 1
        if not run.losses and (run.rollbacks > MAX_ROLLBACKS or not run.goes_on()):
            raise FloatingPointError(
                "The loss or its gradient is not finite from the first steps on. Test the kernel with "
                "bayeskern.testing.check_kernel and a likelihood of your own with check_likelihood, and "
                "check the values you gave; dtype='float64' may help."
            )
        restore(self.svi.state, self.sound)
        self.svi = self.new_svi()
        if run.rollbacks > MAX_ROLLBACKS:
            run.stopped_by = "a loss that was not finite"
        return False

    def progress(self) -> dict[str, Any]:
        """A copy of all that the next block depends on."""
        run, on_gpu = self.run, self.device.type == "cuda"
        return {
            "tensors": snapshot(self._tensors()),
            "sound": self.sound,
            "run": (run.steps, run.rollbacks, torch.tensor(run.losses, dtype=torch.float64), run.stopped_by),
            "monitor": self.monitor.progress(),
            "epoch": (self.batches.shifts, list(self.batches.places)),
            "generators": [torch.get_rng_state(), torch.cuda.get_rng_state(self.device) if on_gpu else None],
        }

    def resume(self, progress: dict[str, Any]) -> None:
        run = self.run
        restore(self._tensors(), progress["tensors"])
        self.sound = progress["sound"]
        run.steps, run.rollbacks, losses, stopped_by = progress["run"]
        run.stopped_by = None if stopped_by == "max_time" else stopped_by  # the limit may have been raised
        run.losses = losses.tolist()
        vars(self.monitor).update(progress["monitor"])
        self.batches.shifts, self.batches.places = progress["epoch"][0], list(progress["epoch"][1])
        torch.set_rng_state(progress["generators"][0])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(progress["generators"][1], self.device)

    def _tensors(self) -> list[Tensor]:
        return [*self.svi.state, *self.svi.optim.moments()]


def snapshot(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in tensors]


def restore(tensors: Iterable[Tensor], values: list[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.detach().copy_(value)
