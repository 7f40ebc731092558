"""Likelihoods of class labels."""

import math

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.special import log_ndtr

from bayeskern import checks
from bayeskern.likelihoods.base import Likelihood, Moments, normal_like
from bayeskern.likelihoods.compound import FINE_NODES
from bayeskern.likelihoods.quadrature import normal_nodes

MAX_CLASSES = 250  # a softmax's expectation has four to eight nodes for each class, row and class


class Bernoulli(Likelihood):
    """Two classes, p(1) = Φ(f). The probit link makes the predictive probability exact.

    Examples
    --------
    >>> model = bk.GPClassifier(likelihood="bernoulli", max_steps=5).fit([[0], [1], [2]], ["a", "a", "b"])
    """

    tasks, is_log_concave = ("classification",), True

    def distribution(self, f: Tensor) -> Distribution:
        return dist.Bernoulli(logits=log_ndtr(f) - log_ndtr(-f))

    def check(self, y: Tensor, **known: Tensor) -> None:
        if self.n_classes > 2:
            raise ValueError(f"likelihood='bernoulli' takes two classes; y has {self.n_classes}. Use 'auto'.")

    def initialize(self, y: Tensor, **known: Tensor) -> Moments:
        centre = torch.special.ndtri(y.sum(0).double() / len(y))
        return centre, torch.ones_like(centre)

    def pseudo_observations(self, y: Tensor, **known: Tensor) -> None:
        return None

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        nodes, weights = self._nodes(mean.device)
        return log_ndtr((2 * y - 1) * (mean + variance.sqrt() * nodes.mT)) @ weights[:, None]

    def log_probabilities(self, mean: Tensor, variance: Tensor) -> Tensor:
        z = mean / (1 + variance).sqrt()
        return log_ndtr(torch.cat([-z, z], -1)).logsumexp(0)

    def sample(self, f: Tensor, generator: np.random.Generator, **known: Tensor) -> Tensor:
        return (f + normal_like(f, generator) > 0).long()


class Softmax(Likelihood):
    """One latent function for each class. Expectations use fixed quasi-random nodes, shared by all rows.

    Examples
    --------
    >>> model = bk.GPClassifier(likelihood="softmax", max_steps=5).fit([[0], [1], [2]], ["a", "b", "c"])
    """

    tasks = ("classification",)

    def distribution(self, f: Tensor) -> Distribution:
        return dist.Categorical(logits=f)

    def check(self, y: Tensor, **known: Tensor) -> None:
        cure = "Merge rare classes, or use MKLClassifier; if y is a quantity, use a regressor."
        checks.limit(self, self.n_classes, MAX_CLASSES, "classes", cure)

    def initialize(self, y: Tensor, **known: Tensor) -> Moments:
        self.n_latent = self.n_classes
        frequencies = y[:, 0].bincount(minlength=self.n_classes).double().log()
        return frequencies - frequencies.mean(), torch.ones_like(frequencies)

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        nodes, _ = self._nodes(mean.device)
        normaliser = (mean + variance.sqrt() * nodes[:, None, None]).logsumexp(-1).mean(0)
        return mean.gather(-1, y.long()[..., None])[..., 0] - normaliser

    def log_probabilities(self, mean: Tensor, variance: Tensor) -> Tensor:
        """The draws divide the nodes among them."""
        nodes, _ = normal_nodes(FINE_NODES, self.n_latent, mean.device)
        total = mean.new_full(mean.shape[1:], -math.inf)
        for position, block in enumerate(nodes.tensor_split(max(len(mean), 32))):
            draw = position % len(mean)
            f = mean[draw] + variance[draw].sqrt() * block[:, None, None]
            total = total.logaddexp(f.log_softmax(-1).logsumexp(0))
        return total[:, 0]

    def sample(self, f: Tensor, generator: np.random.Generator, **known: Tensor) -> Tensor:
        gumbel = -(-log_ndtr(normal_like(f, generator))).log()
        return (f + gumbel).argmax(-1)
