"""What a model asks of any likelihood.

A likelihood's `noise` is the variance, in y's units, of whatever it adds to f. It comes from
`targets_and_noise` in training and from `predictive_noise` after it. Other methods are handed it.
"""

from typing import Any, ClassVar, Self

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor, nn
from torch.distributions import Distribution

Moments = tuple[Tensor, Tensor]


class Likelihood(nn.Module):
    n_outputs = 1
    conjugate = False
    curves_down = False
    """Whether `expected_log_prob` is sure to fall as any variance rises."""
    stand_in: Any = None
    """A quadratic like `expected_log_prob`, for a first Newton step that would otherwise overshoot."""
    support: Any
    baseline: Tensor
    """The constant f that fits the training targets."""
    unit: float = 1.0
    """The size of a typical change in f."""
    slack = 1.0
    """A factor on the tolerance of a stochastic fit."""
    scales: Tensor | None
    """Several target columns share one kernel, so each output of f is measured in a unit of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scales", None)

    def targets_and_noise(self, x: Tensor, y: Any) -> tuple[Any, Any]:
        """The targets in a program's argument `y`, which may be `None`, and noise that broadcasts to them."""
        return y, None

    def predictive_noise(self, mean: Tensor, known: Tensor | None = None) -> Tensor:
        """Of new rows. It broadcasts to their latent `mean`, of shape (draws, rows, outputs)."""
        return mean.new_zeros(())

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, noise: Any = None) -> Tensor:
        """E log p(y | f) for each target, with f ~ N(mean, variance); or a lower bound on it."""
        raise NotImplementedError

    def predictive(self, mean: Tensor, variance: Tensor, noise: Any = None) -> Distribution:
        """The distribution of y for each row, when f is an equal mixture over the first dimension."""
        raise NotImplementedError

    def sample(self, f: Tensor, noise: Any, generator: np.random.Generator) -> Tensor:
        """y for given f, with the same shape: a lone target keeps its last dimension."""
        raise NotImplementedError

    def rescaled(self, mean: Tensor, variance: Tensor) -> Moments:
        """Moments of f, in the user's units."""
        if (scales := self._buffers["scales"]) is None:
            return mean, variance
        scales = scales.to(mean.device)
        return scales * mean, scales.square() * variance

    def prior_variance(self, y: Tensor, prior_mean: Tensor) -> float:
        """Where the variance of f starts."""
        return 1.0

    def follow(self, fresh: Self) -> None:
        """In a warm start, take what belongs to the new table's rows."""

    def require_noise(self) -> None:
        """Refuse rows without any, which only exact inference can fit."""

    def absorb(self, excess: float) -> float:
        """What is left of an excess latent variance, once a learned noise has taken it up."""
        return excess

    @property
    def latent_noise(self) -> float:
        """A variance of f that is about as large as a row's noise."""
        return self.unit**2

    @property
    def floor_reached(self) -> float:
        """The least noise variance allowed, if the fit has come down to it; otherwise zero."""
        return 0.0


class Observed(TorchDistribution):
    """All rows' targets, given a normal f that is integrated out: `log_prob` is E log p(y | f)."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, likelihood: Likelihood, mean: Tensor, variance: Tensor, noise: Any) -> None:
        self.likelihood, self.f_mean, self.f_variance, self.noise = likelihood, mean, variance, noise
        super().__init__(event_shape=mean.shape[:1] if likelihood.scales is None else mean.shape)

    @property
    def support(self) -> Any:
        return constraints.independent(self.likelihood.support, len(self.event_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self.likelihood.expected_log_prob(value, self.f_mean, self.f_variance, self.noise).sum()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        latent = self.f_mean.new_empty(*sample_shape, *self.f_mean.shape).normal_()
        f = (self.f_mean + self.f_variance.sqrt() * latent).detach()
        generator = np.random.default_rng(int(torch.randint(2**62, ())))
        return self.likelihood.sample(f, by_column(self.noise), generator).squeeze(-1).detach()


def by_column(noise: Any) -> Any:
    """Training noise, in a shape that broadcasts to (rows, outputs)."""
    return noise[:, None] if noise is not None and noise.ndim == 1 else noise


def normal_like(f: Tensor, generator: np.random.Generator) -> Tensor:
    return torch.from_numpy(generator.standard_normal(f.shape)).to(f.device)
