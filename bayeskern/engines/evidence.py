"""What a sparse GP has learned about u from the data, and the guide that follows from it.

The guide is q(u | θ) ∝ p(u | θ) t(u): the prior at the present parameters and weights, times a Gaussian
summary t of the data (the dual form of Adam et al. 2021). So q follows each draw of the kernel weights.
A q(u) that ignored them would pin them down, and their intervals would be far too narrow.
"""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import MultivariateNormal, register_kl

from bayeskern.engines.conditional import Conditional
from bayeskern.engines.whitened import Marginals, Statistics, Whitened
from bayeskern.likelihoods import Likelihood
from bayeskern.linalg.cholesky import invert_lower, ridged_cholesky
from bayeskern.training.isolation import is_isolated
from bayeskern.workers import team


class PriorRows(NamedTuple):
    """Some rows under the prior."""

    cross: Tensor  # cov(f, u)
    diagonal: Tensor  # var f
    offset: Tensor  # E f


Batch = tuple[PriorRows, Tensor, Tensor, float]  # with its x, its y and the scale at which it counts


class Update(NamedTuple):
    """What a natural-gradient step needs. The backward pass fills in the statistics."""

    q: Whitened
    statistics: Statistics


class Evidence(nn.Module):
    """log t(u) = shift·w − ½ wᵀ precision w for each output, where w = frame u / unit.

    Each natural-gradient step moves the frame to where the prior of w is standard normal. There the precision
    is well scaled, even for float32. Any frame keeps it positive, so a stock optimiser may learn the frame.
    """

    rates: ClassVar = {"shift": 0.0, "frame": 0.0}  # natural gradients learn them
    precision: Tensor

    def __init__(self, outputs: int, size: int, unit: float) -> None:
        super().__init__()
        self.unit = unit
        self.shift = nn.Parameter(torch.zeros(outputs, size, dtype=torch.float64))
        self.frame = nn.Parameter(torch.eye(size, dtype=torch.float64))
        self.register_buffer("precision", torch.zeros(outputs, size, size, dtype=torch.float64))

    def model(
        self, name: str, own: Tensor, rows: PriorRows, likelihood: Likelihood, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor, Update | None]:
        """The means and variances of f, given the site v, where u = Lv and LLᵀ is `own`.

        Our own loop skips the site: the same marginals and divergence come in closed form, with products in
        `dtype`. Kernels and factorisations stay float64.
        """
        if is_isolated():
            q, statistics = self._posterior(own, dtype), Statistics(likelihood.curves_down)
            mean, variance, divergence = Marginals.apply(own, *rows[:2], q, statistics, self.shift)
            pyro.factor("divergence", -divergence)
            return rows.offset + mean, variance, Update(q, statistics)
        v = pyro.sample(name, StandardNormal(torch.zeros_like(self.shift)).to_event(1))
        # A draw from our guide brings its distribution, and is integrated out. Any other is used as it is.
        conditional = getattr(v, "drawn_from", None) or Conditional(ridged_cholesky(own), v)
        mean, variance = conditional.moments(conditional.project(rows.cross), rows.diagonal)
        return rows.offset + mean, variance, None

    def guide(self, name: str, own: Callable[[], Tensor]) -> None:
        if not is_isolated():
            conditional = self.conditional(ridged_cholesky(own()))
            q = dist.MultivariateNormal(conditional.loc, scale_tril=conditional.root)
            pyro.sample(name, q.to_event(1)).drawn_from = conditional

    def conditional(self, factor: Tensor) -> Conditional:
        shift, precision = self._whitened(factor, torch.float64)
        # Reversing the order makes the inverse's factor lower triangular.
        inverse = (precision + torch.diag(torch.ones_like(factor[0]))).flip(-2, -1)
        root = invert_lower(ridged_cholesky(inverse, ridge=0)).mT.flip(-2, -1)
        return Conditional(factor, ((shift[:, None] @ root) @ root.mT)[:, 0], root)

    @torch.no_grad()
    def update(self, q: Whitened, statistics: Statistics, rate: float) -> None:
        """A natural-gradient step (Khan & Lin 2017). At rate 1 with Gaussian noise it lands on the best q."""
        slope, curvature = statistics.slope, statistics.curvature
        # A margin for rounding, which could otherwise leave the precision with a negative direction.
        curvature.diagonal(dim1=-2, dim2=-1).mul_(1 + 32 * torch.finfo(curvature.dtype).eps)
        curvature = curvature.double()
        torch.lerp(q.shift, slope + (q.loc[:, None] @ curvature)[:, 0], rate, out=self.shift)
        self.precision.copy_(q.precision).lerp_(curvature, rate)
        torch.mul(q.inverse_factor, self.unit, out=self.frame)

    @torch.no_grad()
    def fit(
        self,
        likelihood: Likelihood,
        own: Tensor,
        batches: Callable[[], Iterable[Batch]],
        passes: int,
        afresh: bool,
    ) -> None:
        """Damped steps on all of some batches. Gaussian noise needs one step.

        `afresh` says that q may be far from these rows.
        """
        passes, rate = (1, 1.0) if likelihood.conjugate else (passes, 0.5)
        steps = passes * [(likelihood.expected_log_prob, rate)]
        if afresh and likelihood.stand_in is not None:
            steps.insert(0, (likelihood.stand_in, 1.0))
        for log_prob, rate in steps:
            q, total = self._posterior(own, torch.float64), Statistics(curves_down=False)
            for rows, x, y, scale in batches():
                targets, noise = likelihood.targets_and_noise(x, y)
                projection, _, mean, variance = q.marginals(rows.cross, rows.diagonal)
                with torch.enable_grad():
                    moments = (rows.offset + mean).requires_grad_(), variance.requires_grad_()
                    fit = scale * log_prob(targets, *moments, noise).sum()
                total.add(projection, *(-slope for slope in torch.autograd.grad(fit, moments)))
            team().add_up(total.sums)
            self.update(q, total, rate)

    @torch.no_grad()
    def _posterior(self, own: Tensor, dtype: torch.dtype) -> Whitened:
        factor = ridged_cholesky(own)
        return Whitened.of(factor, *self._whitened(factor, dtype), least_variance=1e-12 * self.unit**2)

    def _whitened(self, factor: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The shift and precision of t as a function of v."""
        change = (self.frame @ factor).div_(self.unit)
        rounded = change.to(dtype)
        return self.shift @ change, rounded.mT @ (self.precision.to(dtype) @ rounded)


class StandardNormal(dist.MultivariateNormal):
    def __init__(self, zeros: Tensor) -> None:
        super().__init__(zeros, scale_tril=torch.diag(torch.ones_like(zeros[0])))


@register_kl(MultivariateNormal, StandardNormal)
def _divergence_from_standard(q: Any, p: Any) -> Tensor:
    """Spares the stock formula's solves against an identity matrix."""
    log_determinant = q.scale_tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    return (q.scale_tril.square().sum((-2, -1)) + (q.loc.square() - 1).sum(-1)) / 2 - log_determinant
