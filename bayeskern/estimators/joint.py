"""Predictions that couple rows: the covariance, and joint samples."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import float_copy
from bayeskern.engines.posterior import Posterior
from bayeskern.estimators import settings
from bayeskern.linalg.cholesky import symmetric_root

MAX_ROWS = 10_000
Noise = Callable[[Tensor], Tensor | None]  # of the latent means; None leaves it out


@torch.no_grad()
def mean_and_covariance(posterior: Posterior, x: Tensor, noise_of: Noise) -> tuple[Tensor, Tensor]:
    """A regressor's, of shapes (rows, outputs) and (rows, rows, outputs)."""
    x, likelihood = _all_at_once(posterior, x), posterior.model.likelihood
    latent, responses, total = [], [], x.new_zeros(likelihood.n_outputs, len(x), len(x))
    for mean, covariance in posterior.joint(x):
        response, covariance = likelihood.joint_response(mean, covariance.movedim(0, 2))
        latent.append(mean)
        responses.append(response)
        total += covariance.movedim(2, 0)
    means = torch.stack(responses)
    deviations = (means - means.mean(0)).movedim(2, 0)
    total = (total + deviations.mT @ deviations) / len(means)
    variances = total.diagonal(dim1=1, dim2=2).clamp_min_(0)
    if (noise := noise_of(torch.stack(latent))) is not None:
        variances += likelihood.residual_variance(means, noise).expand_as(means).mean(0).mT
    return means.mean(0), ((total + total.mT) / 2).movedim(0, 2)


@torch.no_grad()
def samples(
    posterior: Posterior, x: Tensor, n_samples: int, random_state: Any, noise_of: Noise
) -> np.ndarray:
    """Shape (rows, n_samples), or (rows, outputs, n_samples) for several target columns."""
    x, likelihood = _all_at_once(posterior, x), posterior.model.likelihood
    generator = np.random.default_rng(settings.seed(random_state))
    owners = generator.integers(len(posterior.draws), size=settings.count("n_samples", n_samples, default=1))
    f = torch.from_numpy(generator.standard_normal((len(owners), len(x), likelihood.n_outputs))).to(x.device)
    latent = []
    for draw, (mean, covariance) in enumerate(posterior.joint(x)):
        latent.append(mean)
        if (own := np.flatnonzero(owners == draw)).size:
            f[own] = mean + torch.einsum("cij,sjc->sic", symmetric_root(covariance), f[own])
    if (noise := noise_of(means := torch.stack(latent))) is not None:
        noise = noise.expand_as(means)[owners]
    return likelihood.sample(f, noise, generator).movedim(0, 2).squeeze(1).cpu().numpy()


def _all_at_once(posterior: Posterior, x: Tensor) -> Tensor:
    if len(x) > MAX_ROWS:
        raise ValueError(
            f"A joint prediction needs a matrix over all {len(x):,} rows, and the limit is {MAX_ROWS:,}. "
            "Split the rows, or use return_std or predict_dist, which have no limit."
        )
    return float_copy(x, posterior.device)
