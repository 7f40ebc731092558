"""What exact and sparse GPs share: where a fit starts, and starts again."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import float_copy, spread_positions
from bayeskern.engines.base import Model
from bayeskern.parameters import Parameter
from bayeskern.training.elbo import elbo
from bayeskern.training.run import Run
from bayeskern.training.svi import restore, snapshot
from bayeskern.workers import team

SHRINKAGES = (4, 16, 64, 256)
TRIAL_ROWS = 4096
MARGIN = 5.0  # nats; more than one draw of the kernel weights can explain
LONGEST = 4.0  # in a warm start, the log of a lengthscale's largest multiple of its first guess
FAINTEST = 0.01  # and the least variance of a term, over the noise's


class ShallowModel(Model):
    """Once converged, it fits again if shorter lengthscales, untrained, already do better."""

    def fit(self, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> None:
        start = snapshot(self)
        self._optimise(x, y, run, batch_size)
        may_restart = run.stopped_by == "convergence" and run.spent < 0.5 and not run.is_guarded
        if may_restart and self._take_shorter_start(start, x, y, run):
            run.stopped_by = None
            self._optimise(x, y, run, batch_size)

    @torch.no_grad()
    def revive(self, x: Tensor) -> None:
        """Bring columns and terms that a fit has switched off back to where they have a gradient."""
        for raw in self._guessed_lengthscales():
            raw.clamp_(max=LONGEST)
        noise = self.likelihood.latent_noise
        for weight, diagonal in zip(
            self.kernel._weight_parameters, self.kernel._mean_diagonals(x), strict=True
        ):
            if weight.raw is not None and weight.prior is None and (variance := weight.value * diagonal) > 0:
                weight.raw.add_((FAINTEST * noise / variance).log().clamp_min(0))

    def _guessed_lengthscales(self) -> list[Tensor]:
        guesses = [m.raw for m in self.modules() if isinstance(m, Parameter) and m.upper_guess]
        return [raw for raw in guesses if raw is not None]

    def _optimise(self, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> None:
        super().fit(x, y, run, batch_size)

    def _trial_loss(self, x: Tensor, y: Tensor) -> float:
        return team().agreed(float(elbo(self, x, y, len(x)).loss()))

    @torch.no_grad()
    def _take_shorter_start(self, start: list[Tensor], x: Tensor, y: Tensor, run: Run) -> bool:
        if not (raws := self._guessed_lengthscales()):
            return False
        x, y = _trial_rows(x, y)
        best = converged = snapshot(self)
        with run.interruptible():
            lowest = self._trial_loss(x, y) - MARGIN
            for shrinkage in SHRINKAGES:
                restore(self, start)
                for raw in raws:
                    raw -= math.log(shrinkage)
                if (loss := self._trial_loss(x, y)) < lowest:
                    best, lowest = snapshot(self), loss
        best = converged if run.is_interrupted else best
        restore(self, best)
        return best is not converged


@torch.no_grad()
def better_start(models: list[ShallowModel], x: Tensor, y: Tensor) -> ShallowModel:
    """The model with the lowest loss on some rows, all under the same random draws."""
    x, y = _trial_rows(x, y)

    def loss(model: ShallowModel) -> float:
        with torch.random.fork_rng([x.device] if x.is_cuda else []):
            return copy.deepcopy(model)._trial_loss(x, y)

    return min(models, key=loss)


def _trial_rows(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    some = spread_positions(len(x), TRIAL_ROWS, np.random.default_rng(int(torch.randint(2**62, ()))))
    return float_copy(x[some]), y[some]
