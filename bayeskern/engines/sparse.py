"""The sparse variational GP, on inducing points or random features."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from bayeskern.engines.basis import Basis
from bayeskern.engines.conditional import Predictor
from bayeskern.engines.evidence import Batch, Evidence, PriorRows, Update
from bayeskern.engines.posterior import Moments
from bayeskern.engines.shallow import ShallowModel
from bayeskern.engines.shallow_posterior import ShallowPosterior
from bayeskern.engines.weights import WeightPosterior
from bayeskern.kernels.sum import Sum, weighted_sum
from bayeskern.likelihoods import Likelihood
from bayeskern.linalg.cholesky import RIDGE, ridged_cholesky
from bayeskern.training.batches import rows_in_time, standing_for_all
from bayeskern.training.isolation import is_isolated
from bayeskern.training.run import Run
from bayeskern.training.schedule import Recipe


class SparseGP(ShallowModel):
    batch_size = 1024

    def __init__(
        self,
        kernel: Sum,
        likelihood: Likelihood,
        mean: nn.Module,
        weight_posterior: WeightPosterior | None,
        basis: Basis,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(kernel, likelihood, mean, weight_posterior)
        self.basis, self.dtype = basis, dtype
        self.recipe = Recipe(rate=0.08, window=25, tolerance=basis.tolerance * likelihood.slack)
        self.evidence = Evidence(likelihood.n_outputs, basis.size, likelihood.unit)

    def _generate(self, x: Tensor, y: Tensor | None, scale: float) -> Update | None:
        own, rows = self._prior(self._prior_weights(), x, self.dtype if is_isolated() else torch.float64)
        mean, variance, update = self.evidence.model(
            "whitened_values", own, rows, self.likelihood, self.dtype
        )
        self._observe(x, y, mean, variance, scale)
        return update

    def _approximate(self) -> None:
        weights = self._guide_weights()
        self.evidence.guide("whitened_values", lambda: self._own(weights()))

    def predictor(self, weights: Tensor) -> Predictor:
        factor = ridged_cholesky(self._own(weights))
        jitter = RIDGE / (1 + RIDGE) * float(factor.square().sum()) / len(factor)
        return Predictor(self.evidence.conditional(factor)._replace(jitter=jitter))

    def statistics(self, returned: Update) -> list[Tensor]:
        return returned.statistics.sums

    def natural_step(self, returned: Update, pace: float, is_whole_table: bool) -> None:
        rate = 0.5 if is_whole_table else 0.25
        self.evidence.update(returned.q, returned.statistics, rate * pace**0.5)

    def state(self) -> list[Tensor]:
        return [*self.parameters(), self.evidence.precision]

    def _optimise(self, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> None:
        with run.interruptible():
            self._condition(x, y, min(len(x), 4 * self.batch_size), passes=3, afresh=True)
        super()._optimise(x, y, run, batch_size)
        rows = rows_in_time(run, batch_size or self.batch_size, len(x))
        with run.interruptible():
            self._condition(x, y, rows, passes=min(max(20_000 // len(x), 1 if run.steps else 10), 30))

    def _trial_loss(self, x: Tensor, y: Tensor) -> float:
        self._condition(x, y, len(x), passes=6, afresh=True)
        return super()._trial_loss(x, y)

    def posterior(self, x: Tensor, y: Tensor) -> ShallowPosterior:
        return ShallowPosterior(self, self.basis)

    def leave_one_out(self, x: Tensor, y: Tensor) -> Moments:
        """The moments of f at training rows, once q(u) is divided by each row's own Gaussian factor.

        At the optimum, that factor has the slope and the curvature of the row's expected log likelihood.
        """
        weights = self.weight_draws(1)[0]
        conditional, (_, rows) = self.predictor(weights).conditional, self._prior(weights, x, torch.float64)
        projection = conditional.project(rows.cross)
        mean, variance = conditional.moments(projection, rows.diagonal)
        through_u = (projection @ conditional.root).square().sum(-1).mT  # type: ignore[operator]
        y, noise = self.likelihood.targets_and_noise(x, y)
        with torch.enable_grad():
            moments = (rows.offset + mean).requires_grad_(), variance.clamp_min(1e-300).requires_grad_()
            fit = self.likelihood.expected_log_prob(y, *moments, noise).sum()
        slope, curvature = torch.autograd.grad(fit, moments)
        without = through_u / (1 + 2 * curvature.clamp_max(0) * through_u).clamp_min(1e-6)
        return rows.offset + mean - slope * without, variance + without - through_u

    @torch.no_grad()
    def _condition(self, x: Tensor, y: Tensor, rows: int, passes: int, afresh: bool = False) -> None:
        """Fit q(u) to so many of these rows at the present parameters, free of minibatch noise."""
        weights = self.weight_draws(1)[0]

        def batches() -> Iterator[Batch]:
            for some, targets, scale in standing_for_all(x, y, self.batch_size, rows):
                yield self._prior(weights, some, torch.float64)[1], some, targets, scale

        self.evidence.fit(self.likelihood, self._own(weights), batches, passes, afresh)

    def _own(self, weights: Tensor) -> Tensor:
        return weighted_sum(weights, self.basis.own())

    def _prior(self, weights: Tensor, x: Tensor, dtype: torch.dtype) -> tuple[Tensor, PriorRows]:
        own, cross, diagonal = self.basis.mixed(weights, x, dtype)
        return own, PriorRows(cross, diagonal, self.mean(x))
