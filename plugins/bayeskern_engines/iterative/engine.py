"""The exact GP without its matrix: conjugate gradients take the place of the Cholesky factor."""

import math
import warnings
from typing import Any

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

import bayeskern as bk
from bayeskern.engines import ExactGP, Model, Objective, Run, Schedule, Targets, Task, agreed
from bayeskern_engines.iterative.neighbours import clusters
from bayeskern_engines.iterative.newton import newton
from bayeskern_engines.iterative.process import TOLERANCE, IterativeProcess, Solution
from bayeskern_engines.iterative.stochastic_marginal import PROBE_TOLERANCE, MarginalSolve

CPU_SAMPLE, ACCELERATOR_SAMPLE = 1500, 6000  # rows
CLUSTER = 25  # neighbouring rows in the sample
SAMPLE_STEPS, SAMPLE_TIME = 500, 0.25  # its own limit on steps, and its share of a time limit
MAX_NEWTON_PARAMETERS = 256
NEAR = 2.0  # a raw value beyond this, a factor of e² from its start, may lie on a plateau
INDIFFERENCE = 1.0  # nats that the sample's loss may rise for each value that is brought back
RESOLUTION = 0.5  # of the bisection for that raw value
MAX_CONDITION = 1e14  # beyond it the noise is lost in the rounding of a product
CONDITION_MARGIN = 10  # the steps on all the rows start this far below it
SHRINKAGE, MOST_SHRINKAGES = 0.95, 50  # of the raw values, until they do


class IterativeGP(ExactGP):
    """The exact model's program, with an estimate of its likelihood from fixed probes."""

    schedule, most_draws = Schedule(rate=0.05, window=25, tolerance=1e-3), 8
    saved_as = "IterativeGP"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.seed, self.is_warm = int(task.sampler.generator.integers(2**31)), task.last is not None
        # For each posterior draw. They are costly, so they are saved with the copy that predicts.
        self.solutions: dict[int, Solution] = {}

    def log_density(self, x: Tensor, noise: Tensor, residual: Tensor) -> Tensor:
        return MarginalSolve(self.kernel, x, noise, residual, self.seed, PROBE_TOLERANCE).log_density()

    def log_marginal_likelihood(self, x: Tensor, y: Targets) -> Tensor:
        if len(self.solutions) == 1:  # this saves a second solve
            return x.new_tensor(self.solutions[0].log_density)
        return super().log_marginal_likelihood(x, y)

    def process(self, x: Tensor, y: Targets) -> IterativeProcess:
        if self.draw.number not in self.solutions:
            self.solutions[self.draw.number] = Solution.of(self, x, y)
        return IterativeProcess(self, x, y, self.solutions[self.draw.number])

    def leave_one_out(self, x: Tensor, y: Targets) -> None:
        return None


class Iterative(bk.engines.Exact):
    """The exact GP without its matrix, for Gaussian noise on tables too large for `Exact`.

    Parameters
    ----------
    guide, optimizer, loss : optional
        Pyro objects, as for `Exact`. With any of them, the steps on all the rows are those of SVI.

    Examples
    --------
    >>> model = bk.GPRegressor(inference="iterative").fit([[0], [1], [2]], [0.0, 0.8, 0.9])
    >>> model.fit_report_.residual < 1e-4
    True
    """

    def check(self, task: Task) -> None:
        task.require_gaussian_noise(self)
        bk.Engine.check(self, task)

    def build(self, task: Task) -> Model:
        return IterativeGP(task)

    def train(self, model: Any, x: Tensor, y: Targets, run: Run) -> None:
        """A step on all the rows is costly, so an exact fit to a sample goes most of the way first."""
        exact = ExactGP(model)  # with the same parameters
        size = CPU_SAMPLE if x.device.type == "cpu" else ACCELERATOR_SAMPLE
        if len(x) <= size:
            exact.weak_priors = model.weak_priors
            super().train(exact, x, y, run)
            model.samples, model.weak_priors = exact.samples, exact.weak_priors
        elif self.guide is not None:
            super().train(model, x, y, run)
        elif run.goes_on() and (run.is_guarded or model.can_overfit(size)):
            bk.Engine.optimise(self, model, x, y, run)
        elif run.goes_on():
            self._train_from_sample(model, exact, x, y, size, run)

    def review(self, report: Any) -> None:
        if not report.residual < 2 * TOLERANCE:
            warnings.warn(
                f"Conjugate gradients stopped at a relative residual of {report.residual:.2g} after "
                f"{report.iterations} iterations, short of their tolerance, so predictions may be poor. "
                "A larger fixed noise_variance makes the system easier.",
                ConvergenceWarning,
                stacklevel=5,
            )

    def _train_from_sample(
        self, model: Any, exact: ExactGP, x: Tensor, y: Targets, size: int, run: Run
    ) -> None:
        with torch.no_grad():  # scattered rows could not tell fine structure from noise
            generator = torch.Generator().manual_seed(model.seed)
            sample = torch.cat(clusters(model.kernel, x, CLUSTER, size // CLUSTER, generator))
        if not model.is_warm:
            sample_run = run.aside(SAMPLE_STEPS, SAMPLE_TIME * run.max_time)
            super().train(exact, x[sample], y[sample], sample_run)
            with sample_run.interruptible():
                _leave_plateaus(exact, x[sample], y[sample], run)
            _leave_rounding(exact, x, y)
        if run.is_interrupted:
            return
        is_drawn = model.weight_posterior or model.hierarchy
        learned = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
        if is_drawn or learned > MAX_NEWTON_PARAMETERS or self.optimizer or self.loss:
            bk.Engine.optimise(self, model, x, y, run)
        elif learned:
            full, part = Objective(model, x, y, run), Objective(exact, x[sample], y[sample], run)
            limit = max(MAX_CONDITION, _condition(model, x, y))
            newton(full, part, run, model.schedule.tolerance, lambda: _condition(model, x, y) <= limit)
        else:
            run.stopped_by = "convergence"


@torch.no_grad()
def _leave_plateaus(model: ExactGP, x: Tensor, y: Targets, run: Run) -> None:
    """Bring each far value as near its start as these rows allow.

    A sample may send the noise to zero or a lengthscale to infinity, where no gradient would bring it back.
    """

    def loss() -> float:
        return agreed(-float(model.at_weights().log_marginal_likelihood(x, y)))

    values = (value for raw in _raws(model) for value in raw.view(-1))
    for value in (value for value in values if value.abs() > NEAR and run.goes_on()):
        limit, allowed = loss() + INDIFFERENCE, float(value)
        refused = math.copysign(NEAR, allowed)
        while abs(allowed - refused) > RESOLUTION:
            value.fill_(middle := (allowed + refused) / 2)
            allowed, refused = (middle, refused) if loss() < limit else (allowed, middle)
        value.fill_(allowed)


@torch.no_grad()
def _leave_rounding(model: ExactGP, x: Tensor, y: Targets) -> None:
    """Go back towards the start until all the rows can be solved for, with room to spare.

    On noise-free targets, a sample sends the amplitude as high as its own smaller matrix can bear.
    """
    for _ in range(MOST_SHRINKAGES):
        if _condition(model, x, y) < MAX_CONDITION / CONDITION_MARGIN:
            return
        for raw in _raws(model):
            raw *= SHRINKAGE


@torch.no_grad()
def _condition(model: ExactGP, x: Tensor, y: Targets) -> float:
    """A bound on the condition number of K + noise."""
    return float(
        model.at_weights().kernel.diag(x).sum() / min(noise.min() for noise, _ in model.columns(x, y))
    )


def _raws(model: ExactGP) -> list[Tensor]:
    return [m.raw for m in model.modules() if isinstance(m, bk.Parameter) and m.raw is not None]
