"""Predictions that couple rows: the covariance, and joint samples."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern.estimators import settings
from bayeskern.linalg.cholesky import symmetric_root
from bayeskern.models.posterior import Posterior
from bayeskern.table import float_copy

MAX_ROWS = 10_000


@torch.no_grad()
def mean_and_covariance(posterior: Posterior, x: Tensor) -> tuple[Tensor, Tensor]:
    """Of the first latent function."""
    x = _all_at_once(posterior, x)
    means, total = [], x.new_zeros(len(x), len(x))
    for mean, covariance in posterior.joint(x):
        means.append(mean[:, 0])
        total += covariance[0]
    centre = torch.stack(means).mean(0)
    deviations = torch.stack(means) - centre
    total = (total + deviations.mT @ deviations) / len(means)
    total.diagonal().clamp_min_(0)
    return centre, (total + total.mT) / 2


@torch.no_grad()
def samples(
    posterior: Posterior, x: Tensor, n_samples: int, random_state: Any, noise: bool = True
) -> np.ndarray:
    """Shape (rows, n_samples): targets, or without `noise` the first latent function."""
    x = _all_at_once(posterior, x)
    generator = np.random.default_rng(settings.seed(random_state))
    owners = generator.integers(len(posterior.draws), size=settings.count("n_samples", n_samples, default=1))
    likelihood = posterior.model.likelihood
    shape = 2, len(owners), len(x), likelihood.n_outputs
    f, observation_noise = torch.from_numpy(generator.standard_normal(shape)).to(x.device)
    for draw, (mean, covariance) in enumerate(posterior.joint(x)):
        if (own := np.flatnonzero(owners == draw)).size:
            f[own] = mean + torch.einsum("cij,sjc->sic", symmetric_root(covariance), f[own])
    return (likelihood.sample(f, observation_noise) if noise else f[..., 0]).T.cpu().numpy()


def _all_at_once(posterior: Posterior, x: Tensor) -> Tensor:
    if len(x) > MAX_ROWS:
        raise ValueError(
            f"A joint prediction needs a matrix over all {len(x):,} rows, and the limit is {MAX_ROWS:,}. "
            "Split the rows, or use return_std or predict_dist, which have no limit."
        )
    return float_copy(x, posterior.device)
