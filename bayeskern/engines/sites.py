"""A sparse GP's variational sites, and the guide that follows from them.

The guide is q(u | θ) ∝ p(u | θ) t(u): the prior at the present parameters and weights, times a Gaussian
site t that sums up the data (the dual form of Adam et al. 2021). So q follows each draw of the kernel
weights. A q(u) that ignored them would pin them down, and their intervals would be far too narrow.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor, nn
from torch.distributions import register_kl

from bayeskern.constants import constant
from bayeskern.engines.conditional import Conditional
from bayeskern.engines.whitened import Marginals, Whitened, natural_gradient
from bayeskern.likelihoods.base import Moments
from bayeskern.linalg.factors import invert_lower, ridged, ridged_cholesky
from bayeskern.linalg.triangles import factor_and_inverse, times_lower
from bayeskern.workers import team

LEAST_VARIANCE = 1e-12  # of f, times a typical change squared
ROUNDING_MARGIN = 32  # in units of eps; without it, rounding could make the precision indefinite

# Kfu and var f at some rows, and their log likelihood as a function of the means and variances of f.
Batch = tuple[Tensor, Tensor, Callable[[Tensor, Tensor], Tensor]]


class Sites(nn.Module):
    """log t(u) = shift·w − ½ wᵀ precision w for each output, where w = frame u / unit.

    Each natural-gradient step moves the frame to where the prior of w is standard normal. There the precision
    is well scaled, even for float32. Any frame keeps it positive, so a stock optimiser may learn the frame.
    """

    rates: ClassVar = {"shift": 0.0, "frame": 0.0}  # Adam leaves them to natural gradients
    precision: Tensor

    def __init__(self, outputs: int, size: int, unit: float) -> None:
        super().__init__()
        self.unit = unit
        self.shift = nn.Parameter(torch.zeros(outputs, size, dtype=torch.float64))
        self.frame = nn.Parameter(torch.eye(size, dtype=torch.float64))
        self.register_buffer("precision", torch.zeros(outputs, size, size, dtype=torch.float64))

    def whitened(self, Kuu: Tensor, dtype: torch.dtype) -> Whitened:
        factor, inverse = factor_and_inverse(ridged(Kuu.detach()))
        return Whitened.of(inverse, *self._of_v(factor, dtype), least_variance=LEAST_VARIANCE * self.unit**2)

    def loc_and_root(self, factor: Tensor) -> Moments:
        """q(v) is N(loc, root rootᵀ), with a lower triangular root."""
        shift, precision = self._of_v(factor, torch.float64)
        # Reversing the order makes the inverse's factor lower triangular.
        inverse = (precision + torch.diag(torch.ones_like(factor[0]))).flip(-2, -1)
        root = invert_lower(ridged_cholesky(inverse, ridge=0)).mT.flip(-2, -1)
        return ((shift[:, None] @ root) @ root.mT)[:, 0], root

    @torch.no_grad()
    def natural_step(self, q: Whitened, slope: Tensor, curvature: Tensor, rate: float) -> None:
        """One step of Khan & Lin (2017). At rate 1 with Gaussian noise it reaches the best q."""
        curvature.diagonal(dim1=-2, dim2=-1).mul_(1 + ROUNDING_MARGIN * torch.finfo(curvature.dtype).eps)
        curvature = curvature.double()
        torch.lerp(q.shift, slope + (q.loc[:, None] @ curvature)[:, 0], rate, out=self.shift)
        self.precision.copy_(q.precision).lerp_(curvature, rate)
        torch.mul(q.inverse_factor, self.unit, out=self.frame)

    @torch.no_grad()
    def fit(self, Kuu: Tensor, batches: Iterable[Batch], rate: float) -> None:
        """One natural step on all of these batches."""
        q = self.whitened(Kuu, torch.float64)
        total: list[Tensor] = []
        for Kfu, prior_variance, log_likelihood in batches:
            projection, _, mean, variance = q.marginals(Kfu, prior_variance)
            in_mean, in_variance = slopes(log_likelihood, mean, variance)
            gradient = natural_gradient(projection, -in_mean, -in_variance)
            total = [part.add_(earlier) for part, earlier in zip(gradient, total, strict=False)] or gradient
        team().add_up(total)
        self.natural_step(q, total[0], total[1], rate)

    def _of_v(self, factor: Tensor, dtype: torch.dtype) -> Moments:
        """The shift and precision of t as a function of v."""
        change = times_lower(self.frame, factor, 1 / self.unit)
        rounded = change.to(dtype)
        return self.shift @ change, rounded.mT @ (self.precision.to(dtype) @ rounded)


class SitePosterior(TorchDistribution):
    """q(v), where u = Lv. It evaluates Kuu only to be sampled or scored; `marginals` is given the model's."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support, has_rsample = constraints.independent(constraints.real, 2), True

    def __init__(self, sites: Sites, Kuu: Callable[[], Tensor], is_log_concave: bool) -> None:
        self.sites, self._Kuu, self.is_log_concave = sites, Kuu, is_log_concave
        self.is_collapsed, self.divergence = False, None
        self.gradient: list[Tensor] = []
        super().__init__(event_shape=sites.shift.shape, validate_args=False)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self._normal.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._normal.log_prob(value).sum(-1)

    def collapse(self) -> Tensor:
        """A placeholder for a draw, when the model integrates v out and the loss needs only the KL."""
        self.is_collapsed = True
        return torch.zeros_like(self.sites.shift)

    def marginals(self, Kuu: Tensor, Kfu: Tensor, prior_variance: Tensor, dtype: torch.dtype) -> Moments:
        """The moments of f, with v integrated out. Products are in `dtype`, and factorisations in float64."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.is_collapsed):
            self.whitened = q = self.sites.whitened(Kuu, dtype)
        # The natural gradient needs a backward pass even if the kernel is fixed.
        shift = self.sites.shift if self.is_collapsed else q.shift
        mean, variance, self.divergence = Marginals.apply(self, Kuu, Kfu, prior_variance, shift, q.precision)
        return mean, variance

    def natural_step(self, rate: float) -> None:
        self.sites.natural_step(self.whitened, self.gradient[0], self.gradient[1], rate)

    @cached_property
    def _normal(self) -> Any:
        loc, root = self.sites.loc_and_root(ridged_cholesky(self._Kuu()))
        return dist.MultivariateNormal(loc, scale_tril=root)


class StandardNormal(dist.Independent):
    """The prior of whitened values, as one event. A guide may register a fast KL divergence from it.

    Parameters
    ----------
    like : tensor
        It gives the shape, dtype and device.

    Examples
    --------
    >>> bk.engines.StandardNormal(torch.zeros(2, 3)).event_shape
    torch.Size([2, 3])
    """

    def __init__(self, like: Tensor) -> None:
        loc, scale = (constant(number, like.dtype, like.device).expand_as(like) for number in (0.0, 1.0))
        super().__init__(dist.Normal(loc, scale), like.ndim)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        return dist.Independent(self.base_dist, len(self.event_shape)).expand(batch_shape)


@register_kl(SitePosterior, StandardNormal)
def _divergence_from_standard(q: Any, p: Any) -> Tensor:
    if q.divergence is None:
        raise NotImplementedError  # then Pyro's ELBOs score the draw
    return q.divergence


def marginals(v: Tensor, Kuu: Tensor, Kfu: Tensor, prior_variance: Tensor, dtype: torch.dtype) -> Moments:
    """The moments of f given v. A draw from a `SitePosterior` is integrated out under that distribution."""
    if (q := getattr(v, "drawn_from", None)) is not None:
        return q.marginals(Kuu, Kfu, prior_variance, dtype)
    return Conditional(ridged_cholesky(Kuu), v).moments(Kfu.double(), prior_variance)


@torch.enable_grad()
def slopes(
    function: Callable[[Tensor, Tensor], Tensor], mean: Tensor, variance: Tensor, create_graph: bool = False
) -> Any:
    """The gradients of an expected log likelihood in the `mean` and the `variance` of f."""
    moments = mean.detach().requires_grad_(), variance.detach().requires_grad_()
    return torch.autograd.grad(function(*moments), moments, create_graph=create_graph)
