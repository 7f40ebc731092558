"""p(y | f). Latent values have shape (..., rows, outputs)."""

import math
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import TorchDistribution, constraints
from scipy import special, stats
from torch import Tensor, nn
from torch.distributions import Distribution

from bayeskern.linalg.geometry import varies
from bayeskern.parameters import Parameter


class Likelihood(nn.Module):
    n_outputs = 1
    conjugate = False
    curves_down = False
    """Whether `expected_log_prob` is sure to fall as any variance rises."""
    support: Any
    baseline: Tensor
    """The constant f that fits the training targets."""
    unit: float = 1.0
    """The size of a typical change in f."""

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """E log p(y | f) for each row, with f ~ N(mean, variance)."""
        raise NotImplementedError

    def predictive(self, mean: Tensor, variance: Tensor) -> Distribution:
        """The distribution of y for each row, when f is an equal mixture over the first dimension."""
        raise NotImplementedError

    def sample(self, f: Tensor, noise: Tensor) -> Tensor:
        """y for given f, from standard normal `noise` of the same shape."""
        raise NotImplementedError

    def prior_variance(self, y: Tensor, prior_mean: Tensor) -> float:
        """Where the variance of f starts."""
        return 1.0

    @property
    def floor_reached(self) -> float:
        """The least noise variance allowed, if the fit has come down to it; otherwise zero."""
        return 0.0


class Gaussian(Likelihood):
    conjugate = curves_down = True
    support = constraints.real

    def __init__(self, y: Tensor, noise_variance: Any = None) -> None:
        super().__init__()
        self.baseline = y.mean(0, keepdim=True).cpu()
        self.unit = float(y.std(correction=0)) if varies(y) else abs(float(y[0])) or 1.0
        noise = Parameter.of(noise_variance, "noise_variance", constraint="nonnegative")
        self.noise_variance = noise.require_scalar("noise_variance")
        noise.start_at(0.1 * self.unit**2)
        # Without a floor, the likelihood of noise-free data has no maximum.
        noise.floor = min(1e-6 * self.unit**2, float(noise.start) / 2)

    @property
    def floor_reached(self) -> float:
        noise = self.noise_variance
        return noise.floor if not noise.is_fixed and noise.value < 1.5 * noise.floor else 0.0

    def require_noise(self) -> None:
        if self.noise_variance.value == 0:
            raise ValueError("Only exact inference can take noise_variance=0. Give a small positive value.")

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        precision, residual = self.noise_variance.value.reciprocal(), y - mean.squeeze(-1)
        squared_error = residual * residual + variance.squeeze(-1)
        return 0.5 * ((precision * (0.5 / math.pi)).log() - precision * squared_error)

    def predictive(self, mean: Tensor, variance: Tensor) -> Distribution:
        return normal_mixture(mean[..., 0], variance[..., 0] + self.noise_variance.value.to(mean.device))

    def sample(self, f: Tensor, noise: Tensor) -> Tensor:
        return (f + self.noise_variance.value.to(f.device).sqrt() * noise)[..., 0]

    def prior_variance(self, y: Tensor, prior_mean: Tensor) -> float:
        return max(float((y - prior_mean[:, 0]).square().mean()), 1e-6 * self.unit**2)


class Bernoulli(Likelihood):
    """Two classes, p(1) = Φ(f). The probit link makes the predictive probability exact."""

    curves_down = True
    support = constraints.integer_interval(0, 1)
    nodes: Tensor
    node_weights: Tensor

    def __init__(self, y: Tensor) -> None:
        super().__init__()
        self.baseline = torch.special.ndtri(y.sum(0, keepdim=True).double() / len(y)).cpu()
        nodes, weights = np.polynomial.hermite_e.hermegauss(20)
        self.register_buffer("nodes", torch.from_numpy(nodes))
        self.register_buffer("node_weights", torch.from_numpy(weights / weights.sum()))

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        f = mean + variance.sqrt() * self.nodes
        return torch.special.log_ndtr((2 * y - 1)[:, None] * f) @ self.node_weights

    def predictive(self, mean: Tensor, variance: Tensor) -> Distribution:
        z = mean / (1 + variance).sqrt()
        return dist.Categorical(logits=torch.special.log_ndtr(torch.cat([-z, z], -1)).logsumexp(0))

    def sample(self, f: Tensor, noise: Tensor) -> Tensor:
        return (f + noise > 0)[..., 0].long()


class Softmax(Likelihood):
    """One latent function for each class. Expectations use fixed quasi-random nodes, shared by all rows."""

    nodes: Tensor
    fine_nodes: Tensor

    def __init__(self, y: Tensor, n_classes: int) -> None:
        super().__init__()
        self.n_outputs = n_classes
        self.support = constraints.integer_interval(0, n_classes - 1)
        frequencies = y.bincount(minlength=n_classes).double().log().cpu()
        self.baseline = frequencies - frequencies.mean()
        self.register_buffer("nodes", _normal_nodes(32, n_classes))
        self.register_buffer("fine_nodes", _normal_nodes(1024, n_classes))

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        normaliser = (mean + variance.sqrt() * self.nodes[:, None]).logsumexp(-1).mean(0)
        return mean.gather(-1, y.long()[:, None])[:, 0] - normaliser

    def predictive(self, mean: Tensor, variance: Tensor) -> Distribution:
        blocks = self.fine_nodes.to(mean.device).tensor_split(max(len(mean), 32))
        owners = (i % len(mean) for i in range(len(blocks)))
        total = mean.new_full(mean.shape[1:], -math.inf)
        for draw, nodes in zip(owners, blocks, strict=True):
            f = mean[draw] + variance[draw].sqrt() * nodes[:, None]
            total = total.logaddexp(f.log_softmax(-1).logsumexp(0))
        return dist.Categorical(logits=total)

    def sample(self, f: Tensor, noise: Tensor) -> Tensor:
        return (f - (-torch.special.log_ndtr(noise)).log()).argmax(-1)  # the Gumbel-max trick


class Observed(TorchDistribution):
    """All rows' targets, given a normal f that is integrated out: `log_prob` is E log p(y | f)."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, likelihood: Likelihood, mean: Tensor, variance: Tensor) -> None:
        self.likelihood, self.f_mean, self.f_variance = likelihood, mean, variance
        super().__init__(event_shape=mean.shape[:1])

    @property
    def support(self) -> Any:
        return constraints.independent(self.likelihood.support, 1)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self.likelihood.expected_log_prob(value, self.f_mean, self.f_variance).sum()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        latent, noise = self.f_mean.new_empty(2, *sample_shape, *self.f_mean.shape).normal_()
        return self.likelihood.sample(self.f_mean + self.f_variance.sqrt() * latent, noise).detach()


def normal_mixture(mean: Tensor, variance: Tensor) -> Distribution:
    """For each row, the equal mixture of normals over the first dimension."""
    scale = variance.clamp_min(torch.finfo(variance.dtype).tiny).sqrt()
    if len(mean) == 1:
        return dist.Normal(mean[0], scale[0])
    return dist.MixtureSameFamily(
        dist.Categorical(logits=mean.new_zeros(len(mean))), dist.Normal(mean.T, scale.T)
    )


def _normal_nodes(count: int, dimension: int) -> Tensor:
    """At least `count` points in opposite pairs, with exactly a standard normal's mean and covariance."""
    pairs = max(count // 2, 2 * dimension)
    half = special.ndtri(stats.qmc.Sobol(dimension, rng=0).random_base2((pairs - 1).bit_length()))
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return torch.from_numpy(np.stack([half, -half], 1).reshape(-1, dimension))
