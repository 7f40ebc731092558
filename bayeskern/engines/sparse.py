"""The sparse variational GP (Hensman et al. 2013), on inducing points or random features."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import pyro
import torch
from torch import Tensor

from bayeskern.data.table import SAMPLE_ROWS
from bayeskern.data.targets import Targets
from bayeskern.engines.basis import Basis
from bayeskern.engines.conditional import Conditional
from bayeskern.engines.shallow import ShallowModel
from bayeskern.engines.sites import Batch, SitePosterior, Sites, StandardNormal, marginals, slopes
from bayeskern.engines.task import Task
from bayeskern.kernels.sum import weighted_sum
from bayeskern.likelihoods.base import Moments
from bayeskern.likelihoods.quadrature import TINY
from bayeskern.linalg.factors import RIDGE, ridged_cholesky, solve_lower
from bayeskern.training.batches import standing_for_all
from bayeskern.training.run import Run
from bayeskern.training.schedule import Schedule

START_ROWS, START_PASSES, TRIAL_PASSES = 4096, 3, 6
START_TIME = 0.25  # the part of `max_time` within which the starting passes are repeated
CLOSING_ROWS = 20_000  # the closing passes see about so many rows in all
CLOSING_TIME = 2 / 3  # their part of any time to spare; corrections and checks can use the rest
UNTRAINED_PASSES, MOST_PASSES = 10, 30
DAMPING = 0.5  # the rate of a pass's natural step, unless the noise is Gaussian
LEAST_CAVITY_SHARE = 1e-6  # of f's precision at a row, that is left once the row's own factor is divided out


class SparseGP(ShallowModel):
    """The model of the `Sparse` engine. A subclass may replace `Kuu` and `covariances`.

    Parameters
    ----------
    task : Task
        What `Engine.build` was given.
    basis : torch.nn.Module
        The inducing variables u, as `task.inducing_points` gives them.

    Attributes
    ----------
    site : str
        The name of the sample site of the whitened values v, where u = Lv and LLᵀ = Kuu.

    Examples
    --------
    >>> model = bk.GPClassifier(max_steps=5).fit([[0], [1], [2]], ["a", "a", "b"])
    >>> isinstance(model.model_, bk.engines.SparseGP)
    True
    """

    batch_size: int = 1024
    site = "whitened_values"

    def __init__(self, task: Task, basis: Basis) -> None:
        super().__init__(task)
        self.basis, self.dtype = basis, task.dtype
        self.sites = Sites(task.outputs, basis.size, task.likelihood._unit)

    @property
    def schedule(self) -> Schedule:  # type: ignore[override]
        return Schedule(tolerance=self.basis.tolerance * self.likelihood.slack)

    def generate(self, x: Tensor, y: Targets, rows: int, *given: Any) -> None:
        """With the guide, this makes the ELBO: rows/len(x) Σᵢ E log p(yᵢ | fᵢ) − KL(q(v) ‖ N(0, I))."""
        Kuu, Kfu, prior_variance = self.covariances(x, self.dtype, *given)
        v = pyro.sample(self.site, StandardNormal(self.sites.shift))
        mean, variance = marginals(v, Kuu, Kfu, prior_variance, self.dtype)
        self.observe(x, y, rows, mean, variance)

    def approximate(self, given: Callable[[], Self]) -> None:
        q = SitePosterior(self.sites, lambda: given().Kuu(), self.likelihood.is_log_concave)
        pyro.sample(self.site, q).drawn_from = q  # so that `marginals` can integrate v out, free of noise

    def Kuu(self) -> Tensor:
        """The prior covariance of u."""
        return weighted_sum(self.kernel.weights, self.basis.Kuu())

    def covariances(self, x: Tensor, dtype: torch.dtype, *given: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Kuu, Kfu and the prior variance of f at `x`. Kfu may be rounded to `dtype`.

        A subclass with sites of its own passes their values to `generate`, and is `given` them here.
        """
        return self.basis.mixed(self.kernel.weights, x, dtype)

    def begin(self, x: Tensor, y: Targets, run: Run) -> None:
        """Fit q(u) roughly to some of the rows, and time that pass."""
        with run.interruptible():
            for done in range(1 if self.likelihood.is_conjugate(y) else START_PASSES):
                if done and run.seconds + run.pass_seconds > START_TIME * run.max_time:
                    break
                begun = run.seconds
                self.fit_sites(x, y, min(len(x), START_ROWS), 1, afresh=not done)
                run.pass_seconds = run.seconds - begun

    def finish(self, x: Tensor, y: Targets, run: Run) -> None:
        """Refit q(u) in passes over many rows, which removes the noise of the minibatches."""
        wanted, passes = self.closing_passes(len(x))
        passes = passes if run.steps else max(passes, UNTRAINED_PASSES)
        fewest = min(len(x), START_ROWS)  # with fewer, a pass would add more noise than it removes
        spare_passes = run.seconds_to_spare / run.pass_seconds if run.pass_seconds else math.inf
        affordable = fewest * max(CLOSING_TIME * spare_passes, min(spare_passes, 1))
        rows = int(min(wanted, affordable, SAMPLE_ROWS if run.is_interrupted else math.inf))
        if rows >= min(fewest, wanted):
            with run.interruptible():
                self.fit_sites(x, y, rows, int(min(passes, affordable / rows)))

    def closing_passes(self, rows: int) -> tuple[int, int]:
        """For a table of so many `rows`, the rows in each of `finish`'s passes, and the number of passes."""
        return rows, min(max(CLOSING_ROWS // rows, 1), MOST_PASSES)

    @torch.no_grad()
    def fit_sites(self, x: Tensor, y: Targets, rows: int, passes: int, afresh: bool = False) -> None:
        """Damped natural steps on so many `rows`. `afresh` says that q(u) may be far from them."""
        model, likelihood = self.at_weights(), self.likelihood
        steps = [(likelihood._expected_log_prob, DAMPING)] * passes
        if likelihood.is_conjugate(y):
            steps = [(likelihood._expected_log_prob, 1.0)]
        elif afresh and likelihood.pseudo_observations(y[:1].columns, **y[:1].known) is not None:
            steps.insert(0, (likelihood._pseudo_log_prob, 1.0))

        def batches(log_prob: Callable[..., Tensor]) -> Iterator[Batch]:
            for some, targets, scale in standing_for_all(x, y, self.batch_size, rows):
                _, Kfu, prior_variance = model.covariances(some, torch.float64)
                yield Kfu, prior_variance, partial(_total, log_prob, targets, model.mean(some), scale)

        for log_prob, rate in steps:
            self.sites.fit(model.Kuu(), batches(log_prob), rate)

    def conditional(self) -> Conditional:
        """f given q(u), or given this draw's own values of u."""
        factor = ridged_cholesky(self.Kuu())
        jitter = RIDGE / (1 + RIDGE) * float(factor.square().sum()) / len(factor)
        if self.site in self.draw.values:
            return Conditional(factor, self.draw.values[self.site], jitter=jitter)
        return Conditional(factor, *self.sites.loc_and_root(factor), jitter=jitter)

    def size(self, rows: int) -> int:
        return self.basis.size

    def leave_one_out(self, x: Tensor, y: Targets) -> Moments | None:
        """q(u) is divided by each row's own Gaussian factor.

        At the optimum, that factor has the slope and the curvature of the row's expected log likelihood.
        """
        if (q := self.conditional()).root is None:
            return None
        _, Kfu, prior_variance = self.covariances(x, torch.float64)
        projection = solve_lower(q.factor, Kfu.mT).mT
        through_u = torch.stack([(projection @ root).square().sum(1) for root in q.root], 1)
        beside_u = (prior_variance - projection.square().sum(1)).clamp_min(0)
        mean, variance = Kfu @ q.alpha, beside_u[:, None] + through_u
        fit = partial(_total, self.likelihood._expected_log_prob, y, self.mean(x), 1.0)
        slope, curvature = slopes(fit, mean, variance.clamp_min(TINY))
        without = through_u / (1 + 2 * curvature.clamp_max(0) * through_u).clamp_min(LEAST_CAVITY_SHARE)
        return self.mean(x) + mean - slope * without, variance + without - through_u

    def _basis(self, x: Tensor) -> Basis:
        return self.basis

    def _conditional(self, x: Tensor, y: Targets) -> Conditional:
        return self.conditional()

    def _prepare_trial(self, x: Tensor, y: Targets) -> None:
        self.fit_sites(x, y, len(x), TRIAL_PASSES, afresh=True)


def _total(
    log_prob: Callable[..., Tensor], y: Targets, offset: Tensor, scale: float, mean: Tensor, variance: Tensor
) -> Tensor:
    return scale * log_prob(y, offset + mean, variance).sum()
