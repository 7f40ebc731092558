"""Cholesky factors of covariance matrices that rounding may have made singular."""

import math

import torch
from torch import Tensor

from bayeskern.linalg.tiles import blocks

CPU_PANEL, ACCELERATOR_PANEL = 128, 1024  # rows in a block of a triangular inverse
JITTERS = (1e-12, 1e-10, 1e-8, 1e-6, 1e-4)  # tried in turn, relative to the diagonal
LARGE_JITTERS = (1e-2, 1.0)  # for a posterior covariance, which may be mostly rounding
LEAST_VARIANCE = 1e-300
RIDGE = 1e-6
"""What `ridged_cholesky` adds to the diagonal, relative to its mean."""


def cholesky(matrix: Tensor) -> tuple[Tensor, float]:
    """The lower factor, and the jitter that it needed on the diagonal.

    Parameters
    ----------
    matrix : Tensor
        A covariance matrix, of which only the lower triangle is read.
    """
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if not has_failed(factor, failed):
        return factor, 0.0
    require_finite(matrix.tril())
    scale = float(matrix.diagonal().mean()) or 1.0
    for jitter in JITTERS:
        factor, failed = torch.linalg.cholesky_ex(add_to_diagonal(matrix, jitter * scale))
        if not failed:
            return factor, jitter * scale
    raise torch.linalg.LinAlgError(
        "The kernel is not positive semi-definite on these inputs, so it is no covariance. "
        "Test it with bayeskern.testing.check_kernel. If it is a precomputed matrix that was rounded, "
        "keep more digits, or add a little to its diagonal."
    )


def has_failed(factor: Tensor, status: Tensor) -> bool:
    """Whether `cholesky_ex` failed, or let a NaN pass as LAPACK may. It reads from the device only once."""
    flagged = factor.detach().trace().masked_fill_(status.bool(), math.nan)
    return not factor.is_meta and not math.isfinite(flagged)


def require_finite(values: Tensor) -> None:
    """Raise the error that names a kernel's overflow, if there is one.

    Parameters
    ----------
    values : Tensor
        Entries of a kernel's matrix.
    """
    if not values.isfinite().all():
        raise torch.linalg.LinAlgError(
            "The kernel gave NaN or infinite values. Test it with bayeskern.testing.check_kernel; "
            "if its values overflow, use .normalize()."
        )


def ridged_cholesky(matrix: Tensor, ridge: float = RIDGE) -> Tensor:
    """The lower factor after a fixed relative jitter. It never waits for the device: failure gives NaN.

    Parameters
    ----------
    matrix : Tensor
        One covariance matrix, or a batch.
    ridge : float, default=1e-6
        The jitter, over the mean of the diagonal.
    """
    factor, failed = torch.linalg.cholesky_ex(ridged(matrix, ridge) if ridge else matrix)
    return factor.masked_fill(failed.bool()[..., None, None], torch.nan)


def ridged(matrix: Tensor, ridge: float = RIDGE) -> Tensor:
    """Add `ridge` times the mean diagonal to the diagonal; or 1, if the matrix is zero."""
    scale = matrix.diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True)
    return add_to_diagonal(matrix, torch.add(scale == 0, scale, alpha=ridge))


def solve_lower(factor: Tensor, right: Tensor) -> Tensor:
    """L⁻¹B.

    Parameters
    ----------
    factor, right : Tensor
        The lower triangular L, and B.
    """
    return torch.linalg.solve_triangular(factor, right, upper=False)


def invert_lower(factor: Tensor) -> Tensor:
    """L⁻¹, by halves on a CPU, where a solve would spend most of its time on the identity's zeros."""
    size, half = factor.shape[-1], factor.shape[-1] // 2
    if size <= CPU_PANEL or not factor.is_cpu or factor.requires_grad:
        return solve_lower(factor, torch.eye(size, dtype=factor.dtype, device=factor.device))
    inverse = torch.zeros_like(factor)
    top = inverse[..., :half, :half] = invert_lower(factor[..., :half, :half])
    bottom = inverse[..., half:, half:] = invert_lower(factor[..., half:, half:])
    inverse[..., half:, :half] = (bottom @ (factor[..., half:, :half] @ top)).neg_()
    return inverse


def inverse_(factor: Tensor) -> Tensor:
    """Overwrite L with the whole of (LLᵀ)⁻¹, by the recurrence of Takahashi et al. (1973).

    Unlike `cholesky_inverse` it needs no second matrix, and nearly all its work is in large products.
    """
    *earlier, last = blocks(len(factor), CPU_PANEL if factor.is_cpu else ACCELERATOR_PANEL)
    corner = invert_lower(factor[last, last]).mT
    factor[last, last] = corner @ corner.mT
    for j in reversed(earlier):
        done = slice(j.stop, None)
        corner = invert_lower(factor[j, j]).mT
        multipliers = -corner @ factor[done, j].mT
        strip = multipliers @ factor[done, done]
        factor[j, done], factor[done, j] = strip, strip.mT
        factor[j, j] = (corner @ corner.mT).addmm_(strip, multipliers.mT)
    return factor


def symmetric_root(matrix: Tensor) -> Tensor:
    """B with BBᵀ = matrix, which may be singular."""
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(0).sqrt()[..., None, :]


def differentiable_root(matrix: Tensor) -> Tensor:
    """The same for a batch, with a gradient: the lower factor, after the least jitter that gives one."""
    scale = matrix.diagonal(dim1=-2, dim2=-1).detach().amax(-1, keepdim=True).clamp_min(LEAST_VARIANCE)
    for jitter in JITTERS + LARGE_JITTERS:
        factor, failed = torch.linalg.cholesky_ex(add_to_diagonal(matrix, jitter * scale))
        if not failed.any():
            return factor
    return torch.diag_embed(matrix.diagonal(dim1=-2, dim2=-1).clamp_min(LEAST_VARIANCE).sqrt())


def add_to_diagonal(matrix: Tensor, amount: Tensor | float) -> Tensor:
    total = matrix.clone()
    total.diagonal(dim1=-2, dim2=-1).add_(amount)
    return total
