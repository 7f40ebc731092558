"""aᵀSa for each row a and each symmetric matrix S."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def quadratic_forms(rows: Tensor, matrices: Tensor) -> Tensor:
    """Shapes (n, M) and (C, M, M) give (n, C)."""
    return _QuadraticForms.apply(rows, matrices)


class _QuadraticForms(torch.autograd.Function):
    """By symmetry, the forward product AS also gives the rows' gradient."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrices: Tensor) -> Tensor:
        products = rows @ matrices
        ctx.save_for_backward(rows, products)
        return torch.linalg.vecdot(products, rows).mT

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        rows, products = ctx.saved_tensors
        weights = upstream.mT[:, :, None]
        return (2 * weights * products).sum(0), rows.mT @ (weights * rows)
