"""Likelihoods of class labels."""

import math
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from scipy import special, stats
from torch import Tensor
from torch.distributions import Distribution

from bayeskern.likelihoods.base import Likelihood, normal_like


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

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, noise: Any = None) -> Tensor:
        f = mean + variance.sqrt() * self.nodes
        return torch.special.log_ndtr((2 * y - 1)[:, None] * f) @ self.node_weights

    def predictive(self, mean: Tensor, variance: Tensor, noise: Any = None) -> Distribution:
        z = mean / (1 + variance).sqrt()
        return dist.Categorical(logits=torch.special.log_ndtr(torch.cat([-z, z], -1)).logsumexp(0))

    def sample(self, f: Tensor, noise: Any, generator: np.random.Generator) -> Tensor:
        return (f + normal_like(f, generator) > 0).long()


class Softmax(Likelihood):
    """One latent function for each class. Expectations use fixed quasi-random nodes, shared by all rows."""

    nodes: Tensor
    fine_nodes: Tensor

    def __init__(self, y: Tensor, n_classes: int) -> None:
        super().__init__()
        self.n_outputs = n_classes
        frequencies = y.bincount(minlength=n_classes).double().log().cpu()
        self.baseline = frequencies - frequencies.mean()
        self.register_buffer("nodes", _normal_nodes(32, n_classes))
        self.register_buffer("fine_nodes", _normal_nodes(1024, n_classes))

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self.n_outputs - 1)

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, noise: Any = None) -> Tensor:
        normaliser = (mean + variance.sqrt() * self.nodes[:, None]).logsumexp(-1).mean(0)
        return mean.gather(-1, y.long()[:, None])[:, 0] - normaliser

    def predictive(self, mean: Tensor, variance: Tensor, noise: Any = None) -> Distribution:
        blocks = self.fine_nodes.to(mean.device).tensor_split(max(len(mean), 32))
        owners = (i % len(mean) for i in range(len(blocks)))
        total = mean.new_full(mean.shape[1:], -math.inf)
        for draw, nodes in zip(owners, blocks, strict=True):
            f = mean[draw] + variance[draw].sqrt() * nodes[:, None]
            total = total.logaddexp(f.log_softmax(-1).logsumexp(0))
        return dist.Categorical(logits=total)

    def sample(self, f: Tensor, noise: Any, generator: np.random.Generator) -> Tensor:
        gumbel = -(-torch.special.log_ndtr(normal_like(f, generator))).log()
        return (f + gumbel).argmax(-1, keepdim=True)


def _normal_nodes(count: int, dimension: int) -> Tensor:
    """At least `count` points in opposite pairs, with exactly a standard normal's mean and covariance."""
    pairs = max(count // 2, 2 * dimension)
    half = special.ndtri(stats.qmc.Sobol(dimension, rng=0).random_base2((pairs - 1).bit_length()))
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return torch.from_numpy(np.stack([half, -half], 1).reshape(-1, dimension))
