"""The exact GP: f is integrated out, and y ~ N(mean, K + noise)."""

from typing import Any, ClassVar

import pyro
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from bayeskern.inference.lbfgs import lbfgs
from bayeskern.inference.run import Run
from bayeskern.inference.schedule import Recipe
from bayeskern.kernels.base import Kernel
from bayeskern.linalg.cholesky import solve_lower
from bayeskern.linalg.marginal import log_marginal, noisy_cholesky
from bayeskern.models.basis import Points
from bayeskern.models.likelihoods import Gaussian
from bayeskern.models.posterior import Conditional, ShallowPosterior
from bayeskern.models.shallow import ShallowModel
from bayeskern.parameters import Parameter


class ExactGP(ShallowModel):
    likelihood: Gaussian
    recipe = Recipe(rate=0.1, window=50, tolerance=1e-3)
    splits_rows = False

    def _generate(self, x: Tensor, y: Tensor | None, scale: float) -> None:
        if scale != 1:
            raise ValueError("The exact likelihood does not split into minibatches; use inference='sparse'.")
        pyro.sample("y", self.marginal(self._prior_weights(), x), obs=y)

    def _approximate(self) -> None:
        self._guide_weights()

    def marginal(self, weights: Tensor, x: Tensor) -> "Marginal":
        kernel = self.kernel.with_weights(map(Parameter.bound_to, weights))
        return Marginal(kernel, x, self.mean(x)[:, 0], self.likelihood.noise_variance.value)

    def conditional(self, weights: Tensor, x: Tensor, y: Tensor) -> Conditional:
        marginal = self.marginal(weights, x)
        factor, jitter = noisy_cholesky(marginal.kernel, x, marginal.noise)
        return Conditional(factor, solve_lower(factor, (y - marginal.loc)[:, None]).mT, jitter=jitter)

    def _optimise(self, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> None:
        if self.weight_posterior is None and not run.is_guarded:
            lbfgs(self, x, y, run)
        else:
            super()._optimise(x, y, run, len(x))

    def posterior(self, x: Tensor, y: Tensor) -> ShallowPosterior:
        return ShallowPosterior(self, Points.at(self.kernel, x), x, y)


class Marginal(TorchDistribution):
    """N(loc, k(x, x) + noise), with the closed-form gradient of its log density."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, kernel: Kernel, x: Tensor, loc: Tensor, noise: Tensor) -> None:
        self.kernel, self.x, self.loc, self.noise = kernel, x, loc, noise
        super().__init__(event_shape=loc.shape)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return log_marginal(self.kernel, self.x, self.noise, (value - self.loc)[:, None])

    def sample(self, sample_shape: Any = ()) -> Tensor:
        factor, _ = noisy_cholesky(self.kernel, self.x, self.noise)
        noise = torch.randn(*sample_shape, len(self.x), dtype=factor.dtype, device=factor.device)
        return self.loc.detach() + noise @ factor.mT
