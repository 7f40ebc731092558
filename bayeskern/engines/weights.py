"""Priors on a sum's weights, and the full-rank Gaussian posterior over their unconstrained values.

A prior is on vₖ = weight × mean training diagonal, over the target's variance: a number without units that is
comparable between kernels.
"""

import math
from collections.abc import Callable
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import Distribution, biject_to, register_kl

from bayeskern import checks
from bayeskern.data.table import thinned
from bayeskern.engines.hierarchy import Hierarchy
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.sum import Sum
from bayeskern.linalg.geometry import divisor
from bayeskern.priors import Prior

DIAGONAL_ROWS = 4096  # over which the terms' mean diagonals are taken
FIRST_DEVIATION = 0.3  # of the posterior of each unconstrained value


class WeightPrior:
    """A prior's sample sites: their distributions, their values at an unconstrained `u`, and v at those."""

    extra_dimensions = 0

    def distributions(self, ones: Tensor) -> dict[str, Distribution]:
        """`ones` has an entry for each kernel."""
        raise NotImplementedError

    def constrain(self, u: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """Each site's value and log Jacobian. u = 0 gives equal weights that sum to one."""
        raise NotImplementedError

    def variances(self, **sites: Tensor) -> Tensor:
        raise NotImplementedError


class Dirichlet(WeightPrior):
    """v = total × shares, total ~ LogNormal(0, 2), shares ~ Dirichlet(½), which leans towards few kernels."""

    def distributions(self, ones: Tensor) -> dict[str, Distribution]:
        return {"total": dist.LogNormal(0 * ones[0], 2 * ones[0])} | (
            {"shares": dist.Dirichlet(ones / 2)} if len(ones) > 1 else {}
        )

    def constrain(self, u: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        # Orthonormal log ratios treat the kernels alike, which stick-breaking does not.
        p, ratios = u.shape[-1], u[..., 1:]
        total = ratios.sum(-1, keepdim=True)
        log_shares = torch.cat([ratios - total / (p + p**0.5), -total / p**0.5], -1).log_softmax(-1)
        shares = log_shares.exp(), log_shares.sum(-1) + math.log(p) / 2
        return {"total": (u[..., 0].exp(), u[..., 0])} | ({"shares": shares} if p > 1 else {})

    def variances(self, **sites: Tensor) -> Tensor:
        return sites["total"][..., None] * sites.get("shares", 1.0)


class Independent(WeightPrior):
    """Each vₖ has the user's prior, or else log vₖ ~ Normal(−log p, 2)."""

    def __init__(self, prior: Prior | None = None) -> None:
        self.prior = prior

    def distributions(self, ones: Tensor) -> dict[str, Distribution]:
        if self.prior is not None:
            return {"variances": self.prior.over(ones)}
        return {"variances": dist.LogNormal(-math.log(len(ones)) * ones, 2 * ones).to_event(1)}

    def constrain(self, u: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        u, ones = u - math.log(u.shape[-1]), u.new_ones(u.shape[-1])
        if self.prior is None:
            return {"variances": (u.exp(), u.sum(-1))}
        onto_support = biject_to(self.prior.over(ones).support)
        return {"variances": (v := onto_support(u), onto_support.log_abs_det_jacobian(u, v))}

    def variances(self, **sites: Tensor) -> Tensor:
        return sites["variances"]


class Horseshoe(WeightPrior):
    """√vₖ = τλₖ, τ ~ HalfCauchy(1/√p), λₖ ~ HalfCauchy(1)."""

    extra_dimensions = 1

    def distributions(self, ones: Tensor) -> dict[str, Distribution]:
        return {
            "global_scale": _HalfCauchy(ones[0] / math.sqrt(len(ones))),
            "local_scales": _HalfCauchy(ones).to_event(1),
        }

    def constrain(self, u: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        log_tau, log_lambda = u[..., 0] - math.log(u.shape[-1] - 1) / 2, u[..., 1:]
        return {
            "global_scale": (log_tau.exp(), log_tau),
            "local_scales": (log_lambda.exp(), log_lambda.sum(-1)),
        }

    def variances(self, **sites: Tensor) -> Tensor:
        return (sites["global_scale"][..., None] * sites["local_scales"]).square()


PRIORS = {"dirichlet": Dirichlet, "lognormal": Independent, "horseshoe": Horseshoe}


def checked_prior(prior: Any, n_kernels: int) -> str | Prior:
    if not isinstance(prior, Distribution):
        return checks.choice("prior (a torch distribution works too)", prior, PRIORS)
    lowest = torch.as_tensor(getattr(prior.support, "lower_bound", -math.inf)).min()
    if lowest < 0 or prior.batch_shape not in ((), (1,), (n_kernels,)):
        raise ValueError(
            f"prior is on each kernel's variance over the target's, so it needs positive values, and one "
            f"batch entry or {n_kernels}; got {prior!r}. Try LogNormal(0, 1) or Gamma(0.5, 1)."
        )
    return Prior.of(prior)


class WeightPosterior(nn.Module):
    rows: Tensor
    units: Tensor

    def __init__(
        self, prior: Any, n_kernels: int, x: Tensor, variance: float, hierarchy: Hierarchy | None = None
    ) -> None:
        """With a `hierarchy`, the kernel's own parameters have a posterior too."""
        super().__init__()
        self.hierarchy = hierarchy
        self.prior, self.variance = checked_prior(prior, n_kernels), variance
        self.register_buffer("rows", thinned(x, DIAGONAL_ROWS).clone())
        size = n_kernels + self._prior.extra_dimensions
        self.loc = nn.Parameter(x.new_zeros(size))
        self.log_scale = nn.Parameter(x.new_full((size,), math.log(FIRST_DEVIATION)))
        self.coupling = nn.Parameter(x.new_zeros(size, size))

    def hold_diagonals(self, kernel: Sum) -> None:
        """Cache the terms' mean diagonals, if they never change, so that no step need work them out."""
        self.register_buffer("units", self.variance / divisor(kernel._mean_diagonals(self.rows)))
        self.rows = self.rows[:0].clone()

    def model(self, kernel: Sum, sample: Callable[[str, Any], Tensor]) -> Tensor:
        """The kernel weights, where `sample(name, prior)` gives the value of each site."""
        distributions = self._prior.distributions(self.rows.new_ones(len(kernel.parts)))
        return self._weights(kernel, {name: sample(name, fn) for name, fn in distributions.items()})

    def guide(self) -> dict[str, Tensor]:
        """Sample the guide's sites, and return their values."""
        q = dist.MultivariateNormal(self.loc, scale_tril=self._scale_tril())
        u = pyro.sample("unconstrained_weights", q, infer={"is_auxiliary": True})
        return {
            name: pyro.sample(name, _Image(value, -log_jacobian, value.ndim))
            for name, (value, log_jacobian) in self._prior.constrain(u).items()
        }

    def draws(self, kernel: Sum, count: int) -> Tensor:
        """`count` weight vectors, spread evenly over the posterior. A single one is its centre.

        Predictions use these in place of the guide's random draws, so that they are repeatable.
        """
        half = Sampler("sobol", 0).normal(len(self.loc), max(1, count // 2)).T.to(self.loc.device)
        noise = torch.cat([half, -half]) / half.square().mean(0).sqrt() if count > 1 else 0 * half
        sites = self._prior.constrain(self.loc + noise @ self._scale_tril().T)
        return self._weights(kernel, {name: value for name, (value, _) in sites.items()})

    @property
    def _prior(self) -> WeightPrior:
        return PRIORS[self.prior]() if isinstance(self.prior, str) else Independent(self.prior)

    def _scale_tril(self) -> Tensor:
        below = self.coupling.tril(-1) / math.sqrt(len(self.loc))
        return self.log_scale.exp()[:, None] * (below + torch.diag(torch.ones_like(self.loc)))

    def _weights(self, kernel: Sum, sites: dict[str, Tensor]) -> Tensor:
        if "units" in self._buffers:
            return self._prior.variances(**sites) * self.units
        diagonals = kernel._mean_diagonals(self.rows)
        return self.variance * self._prior.variances(**sites) / divisor(diagonals)


class _HalfCauchy(dist.HalfCauchy):
    """The stock constructor copies a zero to the device, which would make every step wait."""

    def __init__(self, scale: Tensor) -> None:
        cauchy, fold = dist.Cauchy(torch.zeros_like(scale), scale), dist.transforms.AbsTransform()
        torch.distributions.TransformedDistribution.__init__(self, cauchy, fold)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Distribution:
        return _HalfCauchy(self.scale.expand(batch_shape))


class _Image(dist.Delta):
    """A transformed draw. Pyro's analytic divergence from a plain Delta would leave out the Jacobian."""


@register_kl(_Image, dist.Distribution)
def _image_divergence(q: Any, p: Distribution) -> Tensor:
    return q.log_density - p.log_prob(q.v)
