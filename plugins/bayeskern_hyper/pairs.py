"""A few pairs of rows whose slices span nearly all that every pair's would."""

import torch
from torch import Tensor

import bayeskern as bk

CANDIDATES = 2048
EXPLAINED = 1e-9  # a residual below this share of H's largest entry adds nothing
INDEFINITE = 1e-6  # a residual this share below zero is not rounding
BLOCK = 16  # candidates whose matrix is computed at once, for its diagonal


def choose_pairs(hyperkernel: bk.Hyperkernel, x: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Up to `count` pairs (z, z2) and the Cholesky factor of their matrix H, by greedy pivoting.

    Of the candidates' matrix only the diagonal and the pivots' columns are computed.
    """
    z, z2 = (x[rows.to(x.device)] for rows in _candidates(len(x), max(CANDIDATES, 4 * count)))
    blocks = zip(z.split(BLOCK), z2.split(BLOCK), strict=True)
    residuals = torch.cat([_matrix(hyperkernel, *block, *block).diagonal() for block in blocks])
    top, factor = residuals.max(), z.new_empty(len(z), 0)
    pivots: list[int] = []
    while len(pivots) < count and residuals.max() > EXPLAINED * top:
        pivot = int(residuals.argmax())
        column = _matrix(hyperkernel, z, z2, z[[pivot]], z2[[pivot]])[:, 0] - factor @ factor[pivot]
        column /= residuals[pivot].sqrt()
        factor, residuals = torch.column_stack([factor, column]), residuals - column.square()
        pivots.append(pivot)
    if residuals.min() < -INDEFINITE * top.abs():
        raise _fault(hyperkernel, "is not positive semi-definite on pairs")
    return z[pivots], z2[pivots], factor[pivots].tril()


def _candidates(rows: int, count: int) -> Tensor:
    """Every pair i ≤ j, or a sample. It has many pairs (i, i), as their slices tend to be the largest."""
    if rows * (rows + 1) // 2 <= count:
        return torch.triu_indices(rows, rows)
    equal = torch.randperm(rows)[: count // 4].expand(2, -1)
    return torch.cat([equal, torch.randint(rows, (2, count - equal.shape[1]))], 1)


def _matrix(hyperkernel: bk.Hyperkernel, x: Tensor, x2: Tensor, z: Tensor, z2: Tensor) -> Tensor:
    matrix, shape = hyperkernel.forward(x, x2, z, z2), (len(x), len(z))
    if matrix.shape != shape:
        raise _fault(hyperkernel, f"gave the shape {tuple(matrix.shape)}, not {shape}")
    if not matrix.isfinite().all():
        raise _fault(hyperkernel, "gave NaN or infinite values")
    return matrix


def _fault(hyperkernel: bk.Hyperkernel, fault: str) -> ValueError:
    return ValueError(f"{hyperkernel!r} {fault}. Test it with bayeskern.testing.check_hyperkernel.")
