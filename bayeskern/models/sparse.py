"""The sparse variational GP, on inducing points or random features.

The guide is q(u | θ) ∝ p(u | θ) t(u): the prior at the present parameters and weights, times a Gaussian
summary t of the data (the dual form of Adam et al. 2021). So q follows each draw of the kernel weights.
A q(u) that ignored them would pin them down, and their intervals would be far too narrow.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import MultivariateNormal, register_kl

from bayeskern.inference.batches import rows_in_time, standing_for_all
from bayeskern.inference.run import Run
from bayeskern.inference.schedule import Recipe
from bayeskern.kernels.sum import Sum, weighted_sum
from bayeskern.linalg.cholesky import RIDGE, invert_lower, ridged_cholesky
from bayeskern.models.basis import Basis
from bayeskern.models.likelihoods import Likelihood
from bayeskern.models.posterior import Conditional, ShallowPosterior
from bayeskern.models.shallow import ShallowModel
from bayeskern.models.weights import WeightPosterior


class Batch(NamedTuple):
    """What one evaluation learned about some rows, as much as a natural-gradient step needs."""

    factor: Tensor
    projection: Tensor
    offset: Tensor  # the prior mean
    mean: Tensor  # without the offset
    variance: Tensor
    y: Any
    scale: float

    @classmethod
    def of(
        cls,
        conditional: Conditional,
        cross: Tensor,
        diagonal: Tensor,
        offset: Tensor,
        y: Any,
        scale: float,
        dtype: torch.dtype,
    ) -> "Batch":
        """Only the products with a row dimension run in `dtype`; kernels and factorisations stay float64."""
        working = Conditional._make(t.to(dtype) if isinstance(t, Tensor) else t for t in conditional)
        projection = working.project(cross.to(dtype))
        mean, variance = working.moments(projection, diagonal.to(dtype))
        return cls(conditional.factor, projection, offset, mean.double(), variance.double(), y, scale)


class Evidence(nn.Module):
    """log t(u) = shift·u − ½|rootᵀu|² for each output, with u measured in `unit`."""

    rates: ClassVar = {"shift": 0.0, "root": 0.0}  # natural gradients learn them

    def __init__(self, outputs: int, size: int, unit: float) -> None:
        super().__init__()
        self.unit = unit
        self.shift = nn.Parameter(torch.zeros(outputs, size, dtype=torch.float64))
        self.root = nn.Parameter(1e-3 * torch.eye(size, dtype=torch.float64).repeat(outputs, 1, 1))

    def conditional(self, factor: Tensor) -> Conditional:
        """With u = Lv, v has precision I + LᵀRRᵀL."""
        scaled = factor / self.unit
        gain = scaled.mT @ self.root
        precision = torch.baddbmm(torch.diag(torch.ones_like(factor[0])), gain, gain.mT)
        # Reversing the order makes the inverse's factor lower triangular.
        root = invert_lower(ridged_cholesky(precision.flip(-2, -1), ridge=0)).mT.flip(-2, -1)
        return Conditional(factor, (((self.shift @ scaled)[:, None] @ root) @ root.mT)[:, 0], root)

    @torch.no_grad()
    def update(self, likelihood: Likelihood, batches: Iterable[Batch], rate: float) -> None:
        """A natural-gradient step (Khan & Lin 2017). At rate 1 with Gaussian noise it lands on the best q."""
        precision, shift = (1 - rate) * self.root @ self.root.mT, (1 - rate) * self.shift
        for batch in batches:
            with torch.enable_grad():
                mean = (batch.offset + batch.mean).detach().requires_grad_()
                variance = batch.variance.detach().clamp_min(1e-12 * self.unit**2).requires_grad_()
                fit = rate * batch.scale * likelihood.expected_log_prob(batch.y, mean, variance).sum()
                slope, variance_slope = torch.autograd.grad(fit, [mean, variance])
            curvature = (-2 * variance_slope).clamp_min(0)
            projection = batch.projection.double().mT
            interpolation = torch.linalg.solve_triangular(batch.factor.mT / self.unit, projection, upper=True)
            precision += (interpolation * curvature.mT[:, None]) @ interpolation.mT
            shift += (interpolation @ (slope + curvature * batch.mean)).mT
        self.shift.copy_(shift)
        self.root.copy_(ridged_cholesky(precision, ridge=1e-11))

    def fit(
        self,
        likelihood: Likelihood,
        factor: Tensor,
        batches: Callable[[Conditional], Iterable[Batch]],
        passes: int,
    ) -> None:
        """Damped steps on all of some rows. With Gaussian noise, one full step is enough."""
        passes, rate = (1, 1.0) if likelihood.conjugate else (passes, 0.5)
        for _ in range(passes):
            self.update(likelihood, batches(self.conditional(factor)), rate)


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
        self.recipe = Recipe(rate=0.08, window=25, tolerance=basis.tolerance)
        self.evidence = Evidence(likelihood.n_outputs, basis.size, likelihood.unit)

    def _generate(self, x: Tensor, y: Tensor | None, scale: float) -> Batch:
        weights = self._prior_weights()
        v = pyro.sample("whitened_values", StandardNormal(torch.zeros_like(self.evidence.shift)).to_event(1))
        # A draw from our guide brings its distribution, and is integrated out. Any other is used as it is.
        conditional = getattr(v, "drawn_from", None) or Conditional(self._factor(weights), v)
        batch = self._batch(weights, conditional, x, y, scale, self.dtype)
        self._observe(y, batch.offset + batch.mean, batch.variance, scale)
        return batch

    def _approximate(self) -> None:
        conditional = self.evidence.conditional(self._factor(self._guide_weights()))
        q = dist.MultivariateNormal(conditional.loc, scale_tril=conditional.root)
        pyro.sample("whitened_values", q.to_event(1)).drawn_from = conditional

    def conditional(self, weights: Tensor) -> Conditional:
        factor = self._factor(weights)
        jitter = RIDGE / (1 + RIDGE) * float(factor.square().sum()) / len(factor)
        return self.evidence.conditional(factor)._replace(jitter=jitter)

    def natural_step(self, returned: Batch, pace: float) -> None:
        rate = 0.5 if returned.scale == 1 else 0.25
        self.evidence.update(self.likelihood, [returned], rate * math.sqrt(pace))

    def _optimise(self, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> None:
        self._condition(x, y, min(len(x), 4 * self.batch_size), passes=3)
        super()._optimise(x, y, run, batch_size)
        rows = rows_in_time(run, batch_size or self.batch_size, len(x))
        self._condition(x, y, rows, passes=min(max(20_000 // len(x), 1 if run.steps else 10), 30))

    def _trial_loss(self, x: Tensor, y: Tensor) -> float:
        self._condition(x, y, len(x), passes=6)
        return super()._trial_loss(x, y)

    def posterior(self, x: Tensor, y: Tensor) -> ShallowPosterior:
        return ShallowPosterior(self, self.basis)

    @torch.no_grad()
    def _condition(self, x: Tensor, y: Tensor, rows: int, passes: int) -> None:
        """Fit q(u) to so many of these rows at the present parameters, free of minibatch noise."""
        weights = self.weight_draws(1)[0]

        def batches(conditional: Conditional) -> Iterator[Batch]:
            for chunk in standing_for_all(x, y, self.batch_size, rows):
                yield self._batch(weights, conditional, *chunk, torch.float64)

        self.evidence.fit(self.likelihood, self._factor(weights), batches, passes)

    def _factor(self, weights: Tensor) -> Tensor:
        return ridged_cholesky(weighted_sum(weights, self.basis.own()))

    def _batch(
        self, weights: Tensor, conditional: Conditional, x: Tensor, y: Any, scale: float, dtype: torch.dtype
    ) -> Batch:
        cross, diagonal = (weighted_sum(weights, terms) for terms in self.basis.cross_and_diagonal(x))
        return Batch.of(conditional, cross, diagonal, self.mean(x), y, scale, dtype)


class StandardNormal(dist.MultivariateNormal):
    def __init__(self, zeros: Tensor) -> None:
        super().__init__(zeros, scale_tril=torch.diag(torch.ones_like(zeros[0])))


@register_kl(MultivariateNormal, StandardNormal)
def _divergence_from_standard(q: Any, p: Any) -> Tensor:
    """Spares the stock formula's solves against an identity matrix."""
    log_determinant = q.scale_tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    return (q.scale_tril.square().sum((-2, -1)) + (q.loc.square() - 1).sum(-1)) / 2 - log_determinant
