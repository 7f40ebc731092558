"""The exact GP: f is integrated out, and y ~ N(mean, K + noise)."""

from typing import Any, ClassVar

import pyro
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from bayeskern.engines.basis import Points
from bayeskern.engines.conditional import Conditional, Predictor, SeparatePredictors
from bayeskern.engines.posterior import Moments
from bayeskern.engines.shallow import ShallowModel
from bayeskern.engines.shallow_posterior import ShallowPosterior
from bayeskern.kernels.base import Kernel
from bayeskern.likelihoods import Gaussian
from bayeskern.linalg.cholesky import inverse_, solve_lower
from bayeskern.linalg.marginal import log_marginal, noisy_cholesky
from bayeskern.parameters import Parameter
from bayeskern.training.lbfgs import lbfgs
from bayeskern.training.run import Run
from bayeskern.training.schedule import Recipe


class ExactGP(ShallowModel):
    likelihood: Gaussian
    recipe = Recipe(rate=0.1, window=50, tolerance=1e-3)
    splits_rows = False

    def _generate(self, x: Tensor, y: Tensor | None, scale: float) -> None:
        if scale != 1:
            raise ValueError("The exact likelihood does not split into minibatches; use inference='sparse'.")
        y, noise = self.likelihood.targets_and_noise(x, y)
        pyro.sample("y", self._joint(self._prior_weights(), x, noise), obs=y)

    def _approximate(self) -> None:
        self._guide_weights()

    def log_marginal(self, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        y, noise = self.likelihood.targets_and_noise(x, y)
        return self._joint(weights, x, noise).log_prob(y)

    def columns(self, weights: Tensor, x: Tensor, y: Tensor) -> list[tuple[Any, Tensor]]:
        """Each target column's marginal and values, in the units of f."""
        y, noise = self.likelihood.targets_and_noise(x, y)
        joint = self._joint(weights, x, noise)
        return joint.paired_with(y) if isinstance(joint, Columns) else [(joint, y)]

    def predictor(self, weights: Tensor, x: Tensor, y: Tensor) -> Predictor | SeparatePredictors:
        parts = [Predictor(marginal.conditional(values)) for marginal, values in self.columns(weights, x, y)]
        return parts[0] if len(parts) == 1 else SeparatePredictors(parts)

    def leave_one_out(self, x: Tensor, y: Tensor) -> Moments:
        """The moments of f at each training row, given the others (Rasmussen & Williams 2006, 5.12)."""
        [(marginal, values)] = self.columns(self.weight_draws(1)[0], x, y)
        inverse = inverse_(noisy_cholesky(marginal.kernel, x, marginal.noise)[0])
        total = 1 / inverse.diagonal()
        mean = values - total * (inverse @ (values - marginal.loc))
        return mean[:, None], (total - marginal.noise).clamp_min(0)[:, None]

    def _joint(self, weights: Tensor, x: Tensor, noise: Tensor) -> "Marginal | Columns":
        kernel, mean = self.kernel._with_weights(map(Parameter._bound_to, weights)), self.mean(x)
        if (scales := self.likelihood.scales) is None:
            return self._marginal(kernel, x, mean[:, 0], noise)
        pairs = zip(mean.mT, (noise / scales.square()).mT, strict=True)
        return Columns([self._marginal(kernel, x, loc, own.squeeze(0)) for loc, own in pairs], scales)

    def _marginal(self, kernel: Kernel, x: Tensor, loc: Tensor, noise: Tensor) -> "Marginal":
        return Marginal(kernel, x, loc, noise)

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

    def conditional(self, value: Tensor) -> Conditional:
        factor, jitter = noisy_cholesky(self.kernel, self.x, self.noise)
        return Conditional(factor, solve_lower(factor, (value - self.loc)[:, None]).mT, jitter=jitter)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        factor, _ = noisy_cholesky(self.kernel, self.x, self.noise)
        noise = torch.randn(*sample_shape, len(self.x), dtype=factor.dtype, device=factor.device)
        return self.loc.detach() + noise @ factor.mT


class Columns(TorchDistribution):
    """Independent target columns, each a multiple of its marginal."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.real, 2)

    def __init__(self, marginals: list[Marginal], scales: Tensor) -> None:
        self.marginals, self.scales = marginals, scales
        super().__init__(event_shape=torch.Size([len(marginals[0].x), len(marginals)]))

    def paired_with(self, value: Tensor) -> list[tuple[Any, Tensor]]:
        return list(zip(self.marginals, (value / self.scales).mT, strict=True))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        densities = [marginal.log_prob(column) for marginal, column in self.paired_with(value)]
        return (torch.stack(densities) - len(value) * self.scales.log()).sum()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.scales * torch.stack([marginal.sample(sample_shape) for marginal in self.marginals], -1)
