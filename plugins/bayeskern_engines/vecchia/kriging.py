"""A row's f given noisy values at its k neighbours, for a batch of rows at once.

A covariance `K` has the shape (rows, k + 1, k + 1), with the row itself last. Values at the neighbours, and
their noise variances, have the shape (rows, outputs, k).
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

import bayeskern as bk
from bayeskern_engines.vecchia.search import ABSENT

ABSENT_NOISE = 1e100  # the noise variance of an absent neighbour
RIDGES = (1e-13, 1e-10, 1e-7, 1e-4)  # of each variance; the next is tried only if rounding demands it


def neighbour_noise(noise: Tensor, neighbours: Tensor) -> Tensor:
    """Their `noise` (rows, k, outputs) as (rows, outputs, k). Absent ones get so much that they drop out."""
    return noise.masked_fill((neighbours == ABSENT)[..., None], ABSENT_NOISE).mT


def factorised(K: Tensor, noise: Tensor, variances: Tensor | None = None) -> Tensor:
    """The lower factor of the neighbours' K + noise. Rounding errors are those of the `variances`."""
    variances = (K.diagonal(dim1=1, dim2=2) if variances is None else variances)[:, None, :-1]
    for ridge in RIDGES:
        matrix = K[:, None, :-1, :-1].repeat(1, noise.shape[1], 1, 1)
        matrix.diagonal(dim1=2, dim2=3).add_(noise + ridge * variances)
        factor, failures = torch.linalg.cholesky_ex(matrix)
        if not failures.any():
            return factor
    bk.linalg.require_finite(matrix)
    raise torch.linalg.LinAlgError(
        "The kernel is not positive semi-definite on these inputs, so it is no covariance. "
        "Test it with bayeskern.testing.check_kernel."
    )


def solved(factor: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
    """(K + noise)⁻¹ times each vector."""
    right = torch.stack([vector.expand(factor.shape[:-1]) for vector in vectors], -1)
    half = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True).unbind(-1)


def conditional(K: Tensor, values: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The row's mean bᵀvalues and variance k − bᵀ(K + noise)b, where b = (K + noise)⁻¹k: (rows, outputs).

    Both are written in forms that are stationary in b and α. So holding those constant gives the true
    gradient, with no backward pass through the factorisation.
    """
    with torch.no_grad():
        b, alpha = solved(factorised(K, noise), K[:, None, -1, :-1], values)
    error = pad(-b, (0, 1), value=1.0)  # the weights of f − bᵀf(neighbours)
    covariances = error @ K
    mean = (b * values + (covariances[..., :-1] - b * noise) * alpha).sum(-1)
    return mean, ((covariances * error).sum(-1) + (b * b * noise).sum(-1)).clamp_min(0)


def at_neighbours(K: Tensor, values: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The means and variances of f at the neighbours themselves."""
    right = torch.cat([K[:, None, :-1, :-1].expand(*values.shape, -1), values[..., None]], -1)
    whitened = torch.linalg.solve_triangular(factorised(K, noise), right, upper=False)
    covariances, innovations = whitened[..., :-1], whitened[..., -1:]
    variances = K.diagonal(dim1=1, dim2=2)[:, None, :-1] - covariances.square().sum(-2)
    return (covariances * innovations).sum(-2), variances.clamp_min(0)


def updated(mean: Tensor, variance: Tensor, value: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A normal f, once it has been seen to have this noisy `value`."""
    gain = variance / (variance + noise)
    return mean + gain * (value - mean), gain * noise


def divergence(mean: Tensor, variance: Tensor, value: Tensor, noise: Tensor) -> Tensor:
    """The KL divergence of the `updated` distribution from the one before."""
    total = variance + noise
    return ((variance / noise).log1p() + variance / total * ((value - mean).square() / total - 1)) / 2
