"""The exact GP: f is integrated out, and y ~ N(mean, K + noise)."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Self

import pyro
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.engines.averaging import reconsidered
from bayeskern.engines.conditional import Columnwise, Conditional
from bayeskern.engines.engine import Variational
from bayeskern.engines.model import Model
from bayeskern.engines.shallow import AllRowsModel
from bayeskern.engines.task import Task
from bayeskern.glossary import documented
from bayeskern.likelihoods.base import Moments
from bayeskern.likelihoods.quadrature import TINY
from bayeskern.linalg.factors import inverse_, solve_lower
from bayeskern.linalg.marginal import log_marginal, noisy_cholesky
from bayeskern.training.isolation import seeded
from bayeskern.training.lbfgs import lbfgs
from bayeskern.training.run import Run
from bayeskern.training.schedule import Schedule

MAX_ROWS = 20_000  # three matrices of this size take 10 GB
MAX_LEAVE_ONE_OUT_ROWS = 8192
GAP_NOISE = 1e8  # the noise of a missing target, times the targets' variance, so that it tells nothing
STEADY = Schedule(rate=0.1, window=50, tolerance=1e-3)
# A posterior from few rows is wide, so the fit may stop about one nat short of the optimum.
FEW_ROWS = Schedule(rate=0.2, window=25, tolerance=0.01, least_gain=1.0, plateaus=3, betas=(0.8, 0.95))


class ExactGP(AllRowsModel):
    """The model of the `Exact` engine. A subclass may replace `log_density` and `process` with estimates.

    Parameters
    ----------
    task : Task
        Its likelihood must be Gaussian, and no row censored.

    Examples
    --------
    >>> isinstance(bk.GPRegressor().fit([[0], [1], [2]], [0.0, 0.8, 0.9]).model_, bk.engines.ExactGP)
    True
    """

    @property
    def schedule(self) -> Schedule:  # type: ignore[override]
        return FEW_ROWS if self.weak_priors else STEADY

    def generate(self, x: Tensor, y: Targets, rows: int) -> None:
        if rows != len(x):
            raise ValueError("The exact likelihood does not split into minibatches; use inference='sparse'.")
        pyro.sample("y", Marginal(self, x, y), obs=y.values)

    def log_marginal_likelihood(self, x: Tensor, y: Targets) -> Tensor:
        first, *others = (self.log_density(x, noise, residual) for noise, residual in self.columns(x, y))
        is_plain = not others and y.weights is None and self.likelihood.is_linear
        return first if is_plain else sum(others, first) + self.log_remainder(y)

    def log_density(self, x: Tensor, noise: Tensor, residual: Tensor) -> Tensor:
        """log N(`residual` | 0, k(`x`, `x`) + `noise`), for one target column."""
        return log_marginal(self.kernel, x, noise, residual[:, None])

    def log_stretch(self, rows: int) -> Any:
        """The log Jacobian from the units of f to those of the targets, for so many `rows`."""
        return 0.0 if (scales := self.likelihood._scales) is None else rows * scales.log().sum()

    def log_remainder(self, y: Targets) -> Any:
        """What log p(`y`) holds besides the densities of `columns`.

        For a weight w, N(y | f, σ²)ʷ is N(y | f, σ²/w) times √(2πσ²/w) / √(2πσ²)ʷ.
        """
        log_slopes = self.likelihood.log_slope(y.columns)
        if y.weights is None:
            return log_slopes.sum() - self.log_stretch(len(y))
        own, effective = self.likelihood.noise(**y.known), self._noise(y)
        log_own, log_effective = ((math.tau * noise.clamp_min(TINY)).log() for noise in (own, effective))
        weighted = y.weights * (log_own - 2 * log_slopes)
        return (self._of_latent_functions(log_effective, y).sum() - weighted.sum()) / 2

    def columns(self, x: Tensor, y: Targets) -> list[Moments]:
        """For each latent function, the noise variances and the residuals of `y` from the mean, in f's units.

        A row's noise is divided by its weight.
        """
        noise, values = self._noise(y), self.likelihood.transformed(y.columns)
        if (scales := self.likelihood._scales) is not None:
            values = values / scales
        if y.lacks is not None:
            noise = noise + self._lacking_variance(y)
        parts = noise.expand_as(values), values - self.mean(x)
        return list(zip(*(self._of_latent_functions(part, y).mT for part in parts), strict=True))

    def leave_one_out(self, x: Tensor, y: Targets) -> Moments | None:
        """Rasmussen & Williams (2006), equation 5.12."""
        if len(x) > MAX_LEAVE_ONE_OUT_ROWS or y.columns.shape[1] > 1:
            return None
        [(noise, residual)] = self.columns(x, y)
        inverse = inverse_(noisy_cholesky(self.kernel, x, noise)[0])
        total = 1 / inverse.diagonal()
        variance = (total - noise).clamp_min(0)[:, None] + self._lacking_variance(y)
        return self.mean(x) + (residual - total * (inverse @ residual))[:, None], variance

    def _noise(self, y: Targets) -> Tensor:
        noise = self.likelihood.noise(**y.known)
        if (scales := self.likelihood._scales) is not None:
            noise = noise / scales.square()
        if y.weights is None:
            return noise
        is_given = y.weights > 0
        return (noise / y.weights.where(is_given, 1.0)).where(is_given, GAP_NOISE * self.likelihood._unit**2)

    def _of_latent_functions(self, by_column: Tensor, y: Any) -> Tensor:
        """The columns that have a latent function. A row of a stacked table has only its own target's."""
        return (
            by_column.gather(1, y.weights.argmax(1, keepdim=True))
            if self.likelihood._is_stacked
            else by_column
        )

    def _with_term_alone(self, term: int) -> Self:
        """The other terms are dropped, so that they are not even evaluated."""
        twin = super()._with_term_alone(term)
        twin.kernel = twin.kernel.summands[term]
        return twin

    def _conditional(self, x: Tensor, y: Targets) -> Conditional | Columnwise:
        parts = []
        for noise, residual in self.columns(x, y):
            factor, jitter = noisy_cholesky(self.kernel, x, noise)
            parts.append(Conditional(factor, solve_lower(factor, residual[:, None]).mT, jitter=jitter))
        return parts[0] if len(parts) == 1 else Columnwise(parts)


class Marginal(TorchDistribution):
    """All the targets of an exact GP, as one event."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, gp: ExactGP, x: Tensor, y: Targets) -> None:
        self.gp, self.x, self.y, columns = gp, x, y, gp.likelihood._columns
        super().__init__(event_shape=torch.Size([len(x), *[columns] * (columns > 1)]))

    @property
    def support(self) -> Any:
        return constraints.independent(constraints.real, len(self.event_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self.gp.log_marginal_likelihood(self.x, replace(self.y, values=value))

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        gp, x, columns = self.gp, self.x, []
        zeros = gp.likelihood.untransformed(x.new_zeros(self.event_shape))
        for noise, minus_mean in gp.columns(x, replace(self.y, values=zeros)):
            factor, _ = noisy_cholesky(gp.kernel, x, noise)
            columns.append(x.new_empty(*sample_shape, len(x)).normal_() @ factor.mT - minus_mean)
        f = torch.stack(columns, -1)
        return gp.likelihood.untransformed(gp.likelihood._latent(f, f)[0]).squeeze(-1)


@documented
class Exact(Variational):
    """The exact GP, for Gaussian noise. L-BFGS fits it, unless the loss is random or a setting asks for SVI.

    Examples
    --------
    >>> model = bk.GPRegressor(inference=bk.engines.Exact()).fit([[0], [1], [2]], [0.0, 0.8, 0.9])
    """

    _takes_lacking_views = True

    def check(self, task: Task) -> None:
        task.require_gaussian_noise(self)
        if task.exact_size > MAX_ROWS:
            raise ValueError(
                f"inference='exact' takes at most {int(MAX_ROWS * task.rows / task.exact_size):,} rows; "
                f"X has {task.rows:,}. Use 'sparse', or 'iterative' for the same model without its matrix."
            )

    def build(self, task: Task) -> Model:
        return ExactGP(task)

    def train(self, model: Model, x: Tensor, y: Targets, run: Run) -> None:
        if not (model.weight_posterior or self._needs_svi(run)):
            model.weak_priors = reconsidered(model, x, y, run)
        super().train(model, x, y, run)

    def optimise(self, model: Model, x: Tensor, y: Targets, run: Run) -> None:
        if self._may_use_lbfgs(model, run):
            return lbfgs(model, x, y, run)
        # The draws under weak priors are all that is random here, so a fixed seed makes the fit repeatable.
        is_repeatable = model.weak_priors and not model.weight_posterior
        with seeded(0, x.device) if is_repeatable else nullcontext():
            return super().optimise(model, x, y, run)
