"""What every Bayesian regressor predicts."""

from typing import Any

import numpy as np
import torch
from sklearn.base import RegressorMixin
from torch import Tensor, nn
from torch.distributions import Distribution

from bayeskern.estimators import inputs, joint, settings
from bayeskern.estimators.bayesian import BayesianEstimator, mixture_moments
from bayeskern.models.base import Model
from bayeskern.models.likelihoods import Gaussian, normal_mixture
from bayeskern.models.posterior import Posterior


class BayesianRegressor(RegressorMixin, BayesianEstimator):
    """Deviations, intervals and samples are of a new observation; `noise=False` leaves the noise out."""

    likelihood: str
    noise_variance: Any

    def _likelihood(self, y: np.ndarray) -> Gaussian:
        settings.choice("likelihood", self.likelihood, ["auto", "gaussian"])
        if not isinstance(self.mean, nn.Module):
            settings.choice("mean (a torch module works too)", self.mean, ["constant", "zero"])
        return Gaussian(self._targets(y), self.noise_variance)

    def _targets(self, y: np.ndarray) -> Tensor:
        return inputs.numeric_target(y)

    def _keep(self, model: Model, x: Tensor, y: Tensor) -> None:
        super()._keep(model, x, y)
        self.noise_variance_ = float(self._posterior.model.likelihood.noise_variance.value)

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, *, noise: bool = True
    ) -> Any:
        """The predictive mean, with the deviation or the covariance if asked."""
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both: the variances are the diagonal.")
        posterior, rows = self._read(X)
        if return_cov:
            mean, covariance = joint.mean_and_covariance(posterior, rows)
            covariance.diagonal().add_(self.noise_variance_ if noise else 0)
            return inputs.without_nan(mean.cpu().numpy()), covariance.cpu().numpy()
        if not return_std:
            return self._in_chunks(lambda x: [posterior.means(x).mean(0)], rows)[0][:, 0]
        means, variances = self._in_chunks(lambda x: mixture_moments(*posterior.marginals(x)), rows)
        return means[:, 0], np.sqrt(variances[:, 0] + (self.noise_variance_ if noise else 0))

    def predict_interval(
        self, X: Any, level: float = 0.95, *, noise: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """`(low, high)`: the central interval of the predictive distribution, which need not be normal."""
        tail = (1 - settings.level(level)) / 2
        posterior, rows = self._read(X)

        def bounds(x: Tensor) -> list[Tensor]:
            means, variances = self._normals(posterior, x, noise)
            return [_quantile(means, variances, tail), -_quantile(-means, variances, tail)]

        low, high = self._in_chunks(bounds, rows)
        return low, high

    def predict_dist(self, X: Any, *, noise: bool = True) -> Distribution:
        """A torch distribution for each row, on the CPU: a normal, or a mixture of normals."""
        posterior, rows = self._read(X)
        means, variances = self._in_chunks(
            lambda x: [part.T for part in self._normals(posterior, x, noise)], rows
        )
        return normal_mixture(torch.from_numpy(means.T), torch.from_numpy(variances.T))

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = 0, *, noise: bool = True
    ) -> np.ndarray:
        """Joint samples, of shape (rows, n_samples)."""
        return joint.samples(*self._read(X), n_samples, random_state, noise)

    def _normals(self, posterior: Posterior, x: Tensor, noise: bool) -> tuple[Tensor, Tensor]:
        means, variances = posterior.marginals(x)
        return means[..., 0], variances[..., 0] + (self.noise_variance_ if noise else 0)


def _quantile(means: Tensor, variances: Tensor, probability: float) -> Tensor:
    """Of an equal mixture of normals, by bisection between the components' own quantiles."""
    scales = variances.clamp_min(torch.finfo(variances.dtype).tiny).sqrt()
    low, high = (means + scales * torch.special.ndtri(means.new_tensor(probability))).aminmax(dim=0)
    for _ in range(45 if len(means) > 1 else 0):
        middle = (low + high) / 2
        below = torch.special.ndtr((middle - means) / scales).mean(0) < probability
        low, high = middle.where(below, low), high.where(below, middle)
    return (low + high) / 2
