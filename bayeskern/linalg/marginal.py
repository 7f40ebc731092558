"""log N(r | 0, K + noise), with the closed-form gradient ∂/∂K = ½(ααᵀ − K⁻¹).

One matrix holds K, then its factor, then its inverse. The gradient reaches the kernel's parameters by
recomputing K a tile at a time, so memory does not depend on the kernel, and only one triangle is evaluated.
A small K is evaluated just once, by `log_normal`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayeskern.binding import differentiable_tensors
from bayeskern.linalg.factors import cholesky, has_failed, inverse_
from bayeskern.linalg.small_marginal import log_density_and_alpha, log_normal
from bayeskern.linalg.terms import pull_back, tile
from bayeskern.linalg.tiles import lower_tiles, row_count


def log_marginal(kernel: Any, x: Tensor, noise: Tensor, residual: Tensor) -> Tensor:
    """`residual` has shape (rows, outputs); `noise` is one variance, or one for each row."""
    noise = noise.expand(len(x))
    is_one_tile = torch.is_grad_enabled() and len(lower_tiles(len(x), x.device)) == 1
    if is_one_tile and len(terms := list(kernel._terms(x, x))) <= row_count(len(x) ** 2, x.device):
        return log_normal(terms, noise, residual, may_wait=True)
    return _ByTiles.apply(kernel, noise, residual, x, *differentiable_tensors(kernel))


@torch.no_grad()
def noisy_cholesky(kernel: Any, x: Tensor, noise: Tensor) -> tuple[Tensor, float]:
    """The factor of K + noise and its jitter, without gradients."""
    terms = list(kernel._terms(x, x))
    matrix = x.new_empty(len(x), len(x)).mT  # LAPACK's layout

    def fill() -> Tensor:
        for rows, columns in lower_tiles(len(x), x.device):
            tile(terms, columns, rows, out=matrix.mT[columns, rows])
        matrix.diagonal().add_(noise)
        return matrix

    _, status = torch.linalg.cholesky_ex(fill(), out=(matrix, x.new_empty((), dtype=torch.int32)))
    return cholesky(fill()) if has_failed(matrix, status) else (matrix, 0.0)


class _ByTiles(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, noise: Tensor, residual: Tensor, x: Tensor, *_: Tensor) -> Tensor:
        factor, _jitter = noisy_cholesky(kernel, x, noise)
        log_density, alpha = log_density_and_alpha(factor, residual)
        ctx.kernel, ctx.matrix, ctx.is_inverted = kernel, factor, False
        ctx.save_for_backward(alpha, x)
        return log_density

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        alpha, x = ctx.saved_tensors
        outputs = alpha.shape[1]
        inverse = (ctx.matrix if ctx.is_inverted else inverse_(ctx.matrix)).mT
        ctx.is_inverted = True

        def slope(rows: slice, columns: slice) -> Tensor:
            return inverse[rows, columns].addmm(alpha[rows], alpha[columns].mT, beta=-outputs / 2, alpha=0.5)

        of_kernel = pull_back(ctx.kernel, x.detach().requires_grad_(ctx.needs_input_grad[3]), slope)
        gradients = [(alpha.square().sum(1) - outputs * inverse.diagonal()) / 2, -alpha, *of_kernel]
        return None, *(None if gradient is None else upstream * gradient for gradient in gradients)
