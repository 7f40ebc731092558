"""Likelihoods of class labels."""

from typing import Any, Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.distributions import Distribution
from torch.special import log_ndtr

from bayeskern import checks
from bayeskern.binding import shallow_copy
from bayeskern.likelihoods.base import SOBOL_NODES, Likelihood, Moments, normal_like
from bayeskern.likelihoods.compound import FINE_NODES
from bayeskern.likelihoods.quadrature import NODES_FOR_EACH_DIMENSION, few_nodes

MAX_CLASSES = 250  # each has its own square matrices over the inducing points
MOST_TRAINING_NODES = 64
CACHED_VALUES, ACCELERATOR_VALUES = 2**17, 2**25  # that a CPU, and a GPU, works on at once
FEWEST_BLOCKS = 32  # into which a prediction's nodes are split, for the draws to take in turn
SCORING_VALUES = 2**23  # nodes × rows × classes, in a score that a fit works out many times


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
    _prediction_nodes = FINE_NODES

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
        count = min(max(NODES_FOR_EACH_DIMENSION * self.n_latent, SOBOL_NODES), MOST_TRAINING_NODES)
        nodes = few_nodes(count, self.n_latent, mean.device)
        normaliser = ExpectedLogSumExp.apply(*torch.broadcast_tensors(mean, variance.sqrt()), nodes)
        return mean.gather(-1, y.long()[..., None])[..., 0] - normaliser

    def log_probabilities(self, mean: Tensor, variance: Tensor) -> Tensor:
        """The draws divide the nodes among them."""
        nodes = few_nodes(self._prediction_nodes, self.n_latent, mean.device)
        mean, deviation = (part.movedim(-1, 1).contiguous() for part in (mean, variance.sqrt()))
        total = mean.new_zeros(mean.shape[1:])
        for position, block in enumerate(nodes.tensor_split(max(len(mean), FEWEST_BLOCKS))):
            draw = position % len(mean)
            for z in _few_at_a_time(block, total):
                total = total + torch.addcmul(mean[draw], deviation[draw], z).softmax(1).sum(0)
        return total[..., 0].mT.clamp_min(torch.finfo(total.dtype).tiny).log()

    def sample(self, f: Tensor, generator: np.random.Generator, **known: Tensor) -> Tensor:
        gumbel = -(-log_ndtr(normal_like(f, generator))).log()
        return (f + gumbel).argmax(-1)

    def _for_scoring(self, draws: int, rows: int) -> Self:
        """A copy with fewer nodes if the rows are many, since their errors cancel in a sum over the rows."""
        twin, affordable = shallow_copy(self), SCORING_VALUES // (rows * self.n_latent)
        twin._prediction_nodes = min(1 << (max(affordable, SOBOL_NODES, draws) - 1).bit_length(), FINE_NODES)
        return twin


class ExpectedLogSumExp(torch.autograd.Function):
    """The average of logsumexp(mean + deviation × z) over the nodes z.

    Its slopes are the averages of softmax and of softmax × z, so no value is kept for each node.
    """

    @staticmethod
    def forward(ctx: Any, mean: Tensor, deviation: Tensor, nodes: Tensor) -> Tensor:
        mean, deviation = (part.movedim(-1, 0).contiguous() for part in (mean, deviation))
        total = of_mean = of_deviation = nodes.new_zeros(())
        for z in _few_at_a_time(nodes, mean):
            f = torch.addcmul(mean, deviation, z)
            p = f.softmax(1)
            total = total + (f.amax(1) - p.amax(1).log()).sum(0)
            of_mean, of_deviation = of_mean + p.sum(0), of_deviation + p.mul_(z).sum(0)
        ctx.save_for_backward(of_mean / len(nodes), of_deviation / len(nodes))
        return total / len(nodes)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *((upstream * slope).movedim(0, -1) for slope in ctx.saved_tensors), None


def _few_at_a_time(nodes: Tensor, f: Tensor) -> tuple[Tensor, ...]:
    """Groups of nodes for an `f` whose classes come first, which makes a softmax over a few much faster."""
    count = max((CACHED_VALUES if f.is_cpu else ACCELERATOR_VALUES) // max(f.numel(), 1), 1)
    return nodes.view(*nodes.shape, *[1] * (f.ndim - 1)).split(count)
