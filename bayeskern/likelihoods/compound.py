"""The distribution of y when f is normal, for a likelihood that has no closed form."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.special import ndtr

from bayeskern.likelihoods.quadrature import TINY, even_nodes, in_blocks, normal_nodes, peak
from bayeskern.training.isolation import unvalidated

MOMENT_NODES, SOBOL_MOMENT_NODES = 40, 256  # for one latent function, and for several
FINE_NODES, FEWEST_NODES = 1024, 16  # for probabilities: in all the draws, and in each
REACH, PEAK_ROUNDS = 16.0, 7  # the deviations of f within which a density's peak is sought, and the rounds
FINEST, SINH_NODES = 1e-5, 241  # the nodes around that peak are at FINEST × sinh(t), for even t
SMOOTH_NODES, STEEP = 10, 0.25  # so many nodes suffice if the cdf changes less than this between any two
LEGENDRE, CDF_REACH = np.polynomial.legendre.leggauss(48), 6.0  # a steep cdf's nodes, in deviations of f
FLAT, ZOOMS = 1e-7, 5  # a change in a cdf that counts as none, and how often its nodes may close in


class Compound(TorchDistribution):
    """∫ given(f) N(f | loc, f_variance) df. Their shape is (draws, rows, columns, latent functions).

    Far nodes may round a distribution's arguments to the edge of their range, so nothing is validated.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, given: Callable[[Tensor], Distribution], loc: Tensor, f_variance: Tensor) -> None:
        self.given, self.loc, self.scale = given, loc, f_variance.clamp_min(TINY).sqrt()
        super().__init__(loc.shape[:-1], validate_args=False)

    @property
    @unvalidated()
    def support(self) -> Any:
        return self.given(self.loc).support

    @property
    def mean(self) -> Tensor:
        return self._expected(lambda y: y.mean)

    @property
    def variance(self) -> Tensor:
        mean = self.mean
        return self._expected(lambda y: y.variance + (y.mean - mean).square())

    @unvalidated()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._at(self.loc.new_empty(*sample_shape, *self.loc.shape).normal_()).sample()

    def evenly(self, count: int) -> Distribution:
        """y at `count` values of f for each draw. Between them, the draws cover the normal evenly."""
        nodes = even_nodes(count * len(self.loc), self.loc.shape[-1], self.loc.device)
        return self._at(nodes.view(len(self.loc), count, 1, 1, -1).transpose(0, 1))

    @unvalidated()
    def cdf(self, value: Tensor) -> Tensor:
        """On the whole line a cdf is cheap, so it takes many even nodes. Otherwise they adapt to the cdf."""
        if self.loc.shape[-1] > 1 or self.support is constraints.real:
            count = max(FINE_NODES // len(self.loc), FEWEST_NODES)
            return self.evenly(count).cdf(value.unsqueeze(-4)).mean(-4)
        nodes, weights = normal_nodes(SMOOTH_NODES, 1, self.loc.device)
        cdf = self._at(nodes.view(-1, *[1] * max(value.ndim, len(self.batch_shape)), 1)).cdf(value)
        total, is_steep = torch.tensordot(weights, cdf, 1), cdf.diff(dim=0).abs().amax(0) > STEEP
        return self._steep_cdf(value).where(is_steep, total) if is_steep.any() else total

    def _steep_cdf(self, value: Tensor) -> Tensor:
        """The nodes close in on the stretch of f over which y's cdf changes."""
        shape = np.broadcast_shapes(value.shape, self.batch_shape)
        nodes, weights = (self.loc.new_tensor(part).view(-1, *[1] * len(shape)) for part in LEGENDRE)
        low, high = self.loc.new_full(shape, -CDF_REACH), self.loc.new_full(shape, CDF_REACH)
        for zoom in range(ZOOMS + 1):
            z = (low + high) / 2 + (high - low) / 2 * nodes
            cdf = self._at(z[..., None]).cdf(value)
            start = z.where((cdf - cdf[0]).abs().cummax(0).values < FLAT, low).amax(0)
            end = z.flip(0).where((cdf.flip(0) - cdf[-1]).abs().cummax(0).values < FLAT, high).amin(0)
            is_sharp = (start < end) & (end - start < (high - low) / 2)
            if zoom == ZOOMS or not is_sharp.any():
                break
            low, high = start.where(is_sharp, low), end.where(is_sharp, high)
        below, above, weights = ndtr(low), ndtr(-high), (weights.log() - z.square() / 2).softmax(0)
        return below * cdf[0] + (1 - below - above) * (weights * cdf).sum(0) + above * cdf[-1]

    @unvalidated()
    def log_prob(self, value: Tensor) -> Tensor:
        """The nodes crowd around the integrand's own peak, which a precise target makes very narrow."""
        shape = torch.Size(np.broadcast_shapes(value.shape, self.batch_shape))  # torch's would import SymPy
        spread_out = (-1, *[1] * len(shape))
        if self.loc.shape[-1] > 1:
            nodes, weights = normal_nodes(FINE_NODES, self.loc.shape[-1], self.loc.device)
            nodes = nodes.view(*spread_out, nodes.shape[1])
            return _log_sum(lambda z: self._at(z).log_prob(value), nodes, shape) + weights[0].log()

        def integrand(z: Tensor) -> Tensor:
            return self._at(z[..., None]).log_prob(value) - (z.square() + math.log(math.tau)) / 2

        reach = self.loc.new_full(shape, REACH)
        centre = peak(integrand, -reach, reach, PEAK_ROUNDS)
        end = math.asinh(REACH / FINEST)
        t = torch.linspace(-end, end, SINH_NODES, dtype=torch.float64, device=centre.device).view(spread_out)
        total = _log_sum(lambda t: integrand(centre + FINEST * t.sinh()) + t.cosh().log(), t, shape)
        return total + math.log(FINEST * 2 * end / (SINH_NODES - 1))

    def _at(self, z: Tensor) -> Distribution:
        return self.given(self.loc + self.scale * z)

    @unvalidated()
    def _expected(self, statistic: Callable[[Distribution], Tensor]) -> Tensor:
        dimension = self.loc.shape[-1]
        count = MOMENT_NODES if dimension == 1 else SOBOL_MOMENT_NODES
        nodes, weights = normal_nodes(count, dimension, self.loc.device)
        try:
            values = in_blocks(lambda z: statistic(self._at(z)), nodes[:, None, None, None], self.loc.numel())
        except NotImplementedError:
            raise NotImplementedError(
                f"The likelihood's {type(self.given(self.loc)).__name__} has no mean or no variance. Give it "
                "those properties, or use predict_interval, log_density or sample_y."
            ) from None
        return torch.tensordot(weights, torch.cat(values), 1)


def _log_sum(function: Callable[[Tensor], Tensor], nodes: Tensor, shape: torch.Size) -> Tensor:
    def of_block(block: Tensor) -> Tensor:
        values = function(block)
        return values.masked_fill(values.isnan(), -math.inf).logsumexp(0)

    return torch.stack(in_blocks(of_block, nodes, shape.numel())).logsumexp(0)
