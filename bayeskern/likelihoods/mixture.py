"""Each row's predictive distribution, as an equal mixture over posterior draws."""

import math
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.distributions import Distribution

from bayeskern.data.targets import Targets
from bayeskern.likelihoods.classes import Softmax
from bayeskern.likelihoods.compound import Compound
from bayeskern.likelihoods.quadrature import TINY
from bayeskern.likelihoods.tails import log_tail
from bayeskern.linalg.geometry import NEGLIGIBLE
from bayeskern.training.isolation import seeded, unvalidated

MAX_STEPS = 80  # of widening a bracket, and of halving it
WIDENING = 4  # a factor on the reach of a bracket that misses its quantile
COUNT_ROUNDING = 1e-14  # relative; huge counts that differ by less cannot be told apart
TOLERANCE = 1e-6  # of the probability inside a bracket; an interpolation then doubles the digits
SAMPLES = 8192  # for the quantiles of a distribution without a cdf


class Mixture(TorchDistribution):
    """An equal mixture of the draws in `parts`, each of which has the batch shape (draws, rows, columns).

    Several columns are one event, as they share each draw; `cdf` and `icdf` are those of each column alone.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, parts: list[Any]) -> None:
        self.parts, (_, rows, columns) = parts, parts[0].batch_shape
        self._draws = sum(part.batch_shape[0] for part in parts)
        self.has_rsample = self._draws == 1 and parts[0].has_rsample
        super().__init__(torch.Size([rows]), torch.Size([columns] * (columns > 1)), validate_args=False)

    @property
    def support(self) -> Any:
        return constraints.independent(self.parts[0].support, len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        return self._each("mean").mean(0).squeeze(-1)

    @property
    def variance(self) -> Tensor:
        variance = self._each("variance").mean(0)
        if self._draws > 1:
            variance = variance + self._each("mean").var(0, correction=0)
        return variance.squeeze(-1)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        samples = torch.cat([part.sample(sample_shape) for part in self.parts], -3)
        owners = torch.randint(self._draws, (*sample_shape, 1, *self.batch_shape, 1), device=samples.device)
        return samples.take_along_dim(owners, -3).squeeze((-3, -1))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        if not self.has_rsample:
            raise NotImplementedError("These samples have no gradient. Use sample, or posterior(X).rsample.")
        return self.parts[0].rsample(sample_shape).squeeze((-3, -1))

    def log_prob(self, value: Any) -> Tensor:
        densities = self._each("log_prob", self._in_columns(value))
        return densities.sum(-1).logsumexp(-2) - math.log(self._draws)

    def log_prob_of(self, y: Targets) -> Tensor:
        """The log probability of each row. A censored target counts by its tail, and a missing one not."""
        values = self._in_columns(y.values)
        densities = self._each("log_prob", values)
        for side in (1, -1):
            if y.censored is not None and (y.censored == side).any():
                with unvalidated():
                    tails = torch.cat([log_tail(part, values[None], side) for part in self.parts])
                densities = tails.where(y.censored == side, densities)
        if y.weights is not None:
            densities = densities.where(y.weights > 0, 0.0)
        return densities.sum(-1).logsumexp(-2) - math.log(self._draws)

    def cdf(self, value: Any) -> Tensor:
        return self._cdf(self._in_columns(value)).squeeze(-1)

    def icdf(self, value: Any) -> Tensor:
        """The least y at which the cdf reaches this probability."""
        p = self._in_columns(value)
        if not ((p >= 0) & (p <= 1)).all():
            raise ValueError(f"icdf takes probabilities between 0 and 1; got {value!r}.")
        if self._draws == 1:
            with suppress(NotImplementedError):
                return self._each("icdf", p).squeeze((-3, -1))
        try:
            quantile = self._bisected(p)
        except NotImplementedError:
            return self._sampled_quantile(p).squeeze(-1)
        if torch.is_grad_enabled() and not self.support.is_discrete:
            shortfall = p - self._cdf(quantile)  # its gradient, over the density, is the quantile's
            if shortfall.requires_grad:
                density = self._each("log_prob", quantile).exp().mean(-3).detach()
                quantile = quantile + (shortfall - shortfall.detach()) / density.clamp_min(TINY)
        return quantile.squeeze(-1)

    def simplified(self) -> Distribution:
        """The same distribution as one of torch's own classes, where there is one."""
        first = self.parts[0]
        if len(self.parts) == 1 < self._draws and type(first) is dist.Normal:
            return NormalMixture(self)
        if self._draws > 1 or type(first) not in (dist.Normal, dist.LogNormal):
            return self
        plain = type(first)(first.loc[0].squeeze(-1), first.scale[0].squeeze(-1))
        return plain.to_event(len(self.event_shape))

    def _each(self, name: str, *value: Tensor) -> Tensor:
        """A property of every draw, or a method's result."""
        found = [getattr(part, name) for part in self.parts]
        return torch.cat([method(value[0].unsqueeze(-3)) for method in found] if value else found, -3)

    def _in_columns(self, value: Any) -> Tensor:
        first = self.parts[0]
        device = (first.loc if hasattr(first, "loc") else first.mean).device
        value = torch.as_tensor(value, dtype=torch.float64, device=device)
        value = value.expand(np.broadcast_shapes(value.shape, self.shape()))
        return value if self.event_shape else value[..., None]

    def _cdf(self, value: Tensor) -> Tensor:
        return self._each("cdf", value).mean(-3)

    def _bracket(self, p: Tensor) -> tuple[Tensor, Tensor]:
        with suppress(NotImplementedError):
            quantiles = self._each("icdf", p)
            return quantiles.amin(-3), quantiles.amax(-3)
        support = self.parts[0].support
        least = getattr(support, "lower_bound", -math.inf) - support.is_discrete
        most = getattr(support, "upper_bound", math.inf)
        centre, reach = self._in_columns(self.mean.nan_to_num(0, 0, 0)), torch.ones_like(p)
        reach = reach * self._in_columns(self.stddev.nan_to_num(1, 1).clamp_min(NEGLIGIBLE))
        for _ in range(MAX_STEPS):
            low, high = (centre - reach).clamp(min=least), (centre + reach).clamp(max=most)
            if support.is_discrete:
                low, high = low.floor(), high.ceil()
            misses = ((self._cdf(low) >= p) & (low > least)) | ((self._cdf(high) < p) & (high < most))
            if not misses.any():
                break
            reach = reach.where(~misses, WIDENING * reach)
        return low, high

    @torch.no_grad()
    def _bisected(self, p: Tensor) -> Tensor:
        (low, high), is_discrete = self._bracket(p), self.support.is_discrete
        below, above = self._cdf(low).nan_to_num(0), self._cdf(high)
        for _ in range(MAX_STEPS):
            middle, is_open = (low + high) / 2, above - below > TOLERANCE
            if is_discrete:  # a midpoint on a logarithmic scale reaches any count
                middle = ((low.asinh() + high.asinh()) / 2).sinh().floor().clamp(low + 1, high - 1)
                is_open = high - low > 1 + COUNT_ROUNDING * high
            if not is_open.any():
                break
            reached = self._cdf(middle)
            rises, falls = is_open & (reached < p), is_open & (reached >= p)
            low, below = middle.where(rises, low), reached.where(rises, below)
            high, above = middle.where(falls, high), reached.where(falls, above)
        between = ((p - below) / (above - below)).nan_to_num(0.5).clamp(0, 1)
        return high if is_discrete else low.lerp(high, between).where(low < high, high)

    def _sampled_quantile(self, p: Tensor) -> Tensor:
        count = math.ceil(SAMPLES / self._draws)
        with seeded(0, p.device):
            parts = [
                y.evenly(count) if isinstance(y, Compound) else y.expand((count, *y.batch_shape))
                for y in self.parts
            ]
            samples = torch.cat([y.rsample() if y.has_rsample else y.sample() for y in parts], 1)
        ordered = samples.flatten(0, 1).sort(0).values
        ranks = (p * len(ordered)).long().clamp_max(len(ordered) - 1)
        return ordered.gather(0, ranks.reshape(-1, *ordered.shape[1:])).view(p.shape)


class NormalMixture(torch.distributions.MixtureSameFamily):
    """With the quantiles that torch's lacks."""

    def __init__(self, mixture: Mixture) -> None:
        loc, scale = (
            part.transpose(0, 1).squeeze(-1) for part in (mixture.parts[0].loc, mixture.parts[0].scale)
        )
        equal = dist.Categorical(logits=loc.new_zeros(loc.shape[:2]))
        super().__init__(equal, dist.Normal(loc, scale).to_event(len(mixture.event_shape)))
        self.cdf, self.icdf = mixture.cdf, mixture.icdf  # type: ignore[method-assign]


def class_logits(groups: list[tuple[Any, Tensor, Tensor]]) -> Tensor:
    """The log probabilities (rows, classes), from each likelihood with its own draws' latent moments."""
    by_group = [
        likelihood.log_probabilities(*likelihood._latent(means, variances)).log_softmax(-1)
        + math.log(len(means))
        for likelihood, means, variances in groups
    ]
    return torch.stack(by_group).logsumexp(0).log_softmax(-1)


def log_density(likelihood: Any, means: Tensor, variances: Tensor, y: Targets) -> Tensor:
    """Each row's log density times its weight, from the latent moments (draws, rows, outputs)."""
    if isinstance(likelihood, Softmax):
        likelihood = likelihood._for_scoring(*means.shape[:2])
    if likelihood.n_classes:
        densities = class_logits([(likelihood, means, variances)]).gather(1, y.columns)[:, 0]
    else:
        marginal = likelihood.marginal(*likelihood._latent(means, variances), **y.known)
        densities = Mixture([marginal]).log_prob_of(y)
    return densities if y.weights is None else y.weights.amax(1) * densities
