"""A second start for a GP that has taken fast variation for noise."""

import math

import numpy as np
import torch
from torch import Tensor

from bayeskern.inference.elbo import elbo
from bayeskern.inference.run import Run
from bayeskern.inference.svi import restore, snapshot
from bayeskern.models.base import Model
from bayeskern.parameters import Parameter
from bayeskern.table import float_copy, spread_positions

SHRINKAGES = (4, 16, 64, 256)
TRIAL_ROWS = 4096
MARGIN = 5.0  # nats; more than one draw of the kernel weights can explain


class ShallowModel(Model):
    """Once converged, it fits again if shorter lengthscales, untrained, already do better."""

    def fit(self, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> None:
        start = snapshot(self)
        self._optimise(x, y, run, batch_size)
        may_restart = run.stopped_by == "convergence" and run.spent < 0.5 and not run.is_guarded
        if may_restart and self._take_shorter_start(start, x, y):
            run.stopped_by = None
            self._optimise(x, y, run, batch_size)

    def _optimise(self, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> None:
        super().fit(x, y, run, batch_size)

    def _trial_loss(self, x: Tensor, y: Tensor) -> float:
        return float(elbo(self, x, y, len(x)).loss())

    @torch.no_grad()
    def _take_shorter_start(self, start: list[Tensor], x: Tensor, y: Tensor) -> bool:
        guesses = [m.raw for m in self.modules() if isinstance(m, Parameter) and m.upper_guess]
        if not (raws := [raw for raw in guesses if raw is not None]):
            return False
        some = spread_positions(len(x), TRIAL_ROWS, np.random.default_rng(int(torch.randint(2**62, ()))))
        x, y = float_copy(x[some]), y[some]
        best = converged = snapshot(self)
        lowest = self._trial_loss(x, y) - MARGIN
        for shrinkage in SHRINKAGES:
            restore(self, start)
            for raw in raws:
                raw -= math.log(shrinkage)
            if (loss := self._trial_loss(x, y)) < lowest:
                best, lowest = snapshot(self), loss
        restore(self, best)
        return best is not converged
