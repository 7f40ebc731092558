"""The exact GP without its matrix: conjugate gradients take the place of the Cholesky factor."""

import math

import torch
from torch import Tensor, nn

from bayeskern.engines.early_stopping import can_overfit
from bayeskern.engines.exact import ExactGP, Marginal
from bayeskern.engines.iterative_posterior import IterativePosterior
from bayeskern.engines.weights import WeightPosterior
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.sum import Sum
from bayeskern.likelihoods import Likelihood
from bayeskern.linalg.neighbours import clusters
from bayeskern.linalg.stochastic_marginal import PROBE_TOLERANCE, MarginalSolve
from bayeskern.parameters import Parameter
from bayeskern.training.newton import newton
from bayeskern.training.objective import Objective
from bayeskern.training.run import Run
from bayeskern.training.schedule import Recipe
from bayeskern.training.svi import svi
from bayeskern.workers import team

CPU_SAMPLE, ACCELERATOR_SAMPLE = 1500, 6000  # rows
CLUSTER = 25  # neighbouring rows in the sample
SAMPLE_STEPS, SAMPLE_TIME = 500, 0.25  # its own limit on steps, and its share of a time limit
MAX_NEWTON_PARAMETERS = 256
NEAR = 2.0  # a factor of e² from the starting value
INDIFFERENCE = 1.0  # nats
MAX_CONDITION = 1e14  # beyond it the noise is lost in the rounding of a product


class IterativeGP(ExactGP):
    """The exact model's program, with an estimate of its likelihood from fixed probes."""

    recipe = Recipe(rate=0.05, window=25, tolerance=1e-3)

    def __init__(
        self,
        kernel: Sum,
        likelihood: Likelihood,
        mean: nn.Module,
        weights: WeightPosterior | None,
        seed: int,
        is_warm: bool,
    ) -> None:
        super().__init__(kernel, likelihood, mean, weights)
        self.seed, self.is_warm = seed, is_warm

    def _marginal(self, kernel: Kernel, x: Tensor, loc: Tensor, noise: Tensor) -> "EstimatedMarginal":
        return EstimatedMarginal(kernel, x, loc, noise, self.seed)

    def fit(self, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> None:
        """A step on all the rows is costly, so an exact fit to a sample goes most of the way first."""
        exact = ExactGP(self.kernel, self.likelihood, self.mean, self.weight_posterior)
        size = CPU_SAMPLE if x.device.type == "cpu" else ACCELERATOR_SAMPLE
        if len(x) <= size:
            return exact.fit(x, y, run, batch_size)
        if not run.goes_on():
            return None
        if run.is_guarded or can_overfit(self, size):
            return svi(self, x, y, run, len(x))
        with torch.no_grad():  # scattered rows could not tell fine structure from noise
            generator = torch.Generator().manual_seed(self.seed)
            sample = torch.cat(clusters(self.kernel, x, CLUSTER, size // CLUSTER, generator))
        if not self.is_warm:
            sample_run = run.aside(SAMPLE_STEPS, SAMPLE_TIME * run.max_time)
            exact.fit(x[sample], y[sample], sample_run, batch_size)
            with sample_run.interruptible():
                _leave_plateaus(exact, x[sample], y[sample], run)
            _leave_rounding(exact, x, y)
        if run.is_interrupted:
            return None
        full = Objective(self, x, y, run.journal)
        learned = sum(parameter.numel() for parameter in full.parameters)
        if self.weight_posterior is not None or learned > MAX_NEWTON_PARAMETERS:
            svi(self, x, y, run, len(x))
        elif learned:
            limit = max(MAX_CONDITION, _condition(self, x, y))
            part = Objective(exact, x[sample], y[sample], run.journal)
            newton(full, part, run, self.recipe.tolerance, lambda: _condition(self, x, y) <= limit)
        else:
            run.stopped_by = "convergence"

    def posterior(self, x: Tensor, y: Tensor) -> IterativePosterior:  # type: ignore[override]
        return IterativePosterior(self, x, y)


class EstimatedMarginal(Marginal):
    def __init__(self, kernel: Kernel, x: Tensor, loc: Tensor, noise: Tensor, seed: int) -> None:
        self.seed = seed
        super().__init__(kernel, x, loc, noise)

    def solve(self, value: Tensor, tolerance: float) -> MarginalSolve:
        return MarginalSolve(self.kernel, self.x, self.noise, value - self.loc, self.seed, tolerance)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self.solve(value, PROBE_TOLERANCE).log_density()


@torch.no_grad()
def _leave_plateaus(model: ExactGP, x: Tensor, y: Tensor, run: Run) -> None:
    """Bring each far value as near its start as these rows allow.

    A sample may send the noise to zero or a lengthscale to infinity, where no gradient would bring it back.
    """

    def loss() -> float:
        return team().agreed(-float(model.log_marginal(model.weight_draws(1)[0], x, y)))

    values = (value for raw in _raws(model) for value in raw.view(-1))
    for value in (value for value in values if value.abs() > NEAR and run.goes_on()):
        limit, allowed = loss() + INDIFFERENCE, float(value)
        refused = math.copysign(NEAR, allowed)
        while abs(allowed - refused) > 0.5:
            value.fill_(middle := (allowed + refused) / 2)
            allowed, refused = (middle, refused) if loss() < limit else (allowed, middle)
        value.fill_(allowed)


@torch.no_grad()
def _leave_rounding(model: ExactGP, x: Tensor, y: Tensor) -> None:
    """Go back towards the start until all the rows can be solved for, with room to spare.

    On noise-free targets, a sample sends the amplitude as high as its own smaller matrix can bear.
    """
    for _ in range(50):
        if _condition(model, x, y) < MAX_CONDITION / 10:
            return
        for raw in _raws(model):
            raw *= 0.95


@torch.no_grad()
def _condition(model: ExactGP, x: Tensor, y: Tensor) -> float:
    """A bound on the condition number of K + noise."""
    marginals = [marginal for marginal, _ in model.columns(model.weight_draws(1)[0], x, y)]
    return float(marginals[0].kernel.diag(x).sum() / min(marginal.noise.min() for marginal in marginals))


def _raws(model: ExactGP) -> list[Tensor]:
    return [m.raw for m in model.modules() if isinstance(m, Parameter) and m.raw is not None]
