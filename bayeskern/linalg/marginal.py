"""log N(r | 0, K + noise), with the closed-form gradient ∂/∂K = ½(ααᵀ − K⁻¹).

The gradient reaches the kernel's parameters by recomputing K a tile at a time. So memory stays at a few
matrices whatever the kernel is, and only one triangle is ever evaluated.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from bayeskern.binding import bind, differentiable_tensors
from bayeskern.linalg.cholesky import cholesky
from bayeskern.linalg.tiles import lower_tiles


def log_marginal(kernel: nn.Module, x: Tensor, noise: Tensor, residual: Tensor) -> Tensor:
    """`residual` has shape (rows, outputs); `noise` is one variance, or one for each row."""
    return _LogMarginal.apply(kernel, noise.expand(len(x)), residual, x, *differentiable_tensors(kernel))


def noisy_cholesky(kernel: nn.Module, x: Tensor, noise: Tensor) -> tuple[Tensor, float]:
    """The factor of K + noise and its jitter, without gradients."""
    with torch.no_grad():
        covariance = x.new_zeros(len(x), len(x)).mT  # LAPACK's layout
        for rows, columns in lower_tiles(len(x), x.device):
            covariance[rows, columns] = kernel.forward(x[columns], x[rows]).mT
        covariance.diagonal().add_(noise)
        return cholesky(covariance)


class _LogMarginal(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, kernel: nn.Module, noise: Tensor, residual: Tensor, x: Tensor, *_: Tensor
    ) -> Tensor:
        factor, _jitter = noisy_cholesky(kernel, x, noise)
        whitened = torch.linalg.solve_triangular(factor, residual, upper=False)
        alpha = torch.linalg.solve_triangular(factor.mT, whitened, upper=True)
        ctx.kernel = kernel
        ctx.save_for_backward(factor, alpha, x)
        log_determinant = 2 * factor.diagonal().log().sum() + len(x) * math.log(2 * math.pi)
        return -(whitened.square().sum() + residual.shape[1] * log_determinant) / 2

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        factor, alpha, x = ctx.saved_tensors
        outputs = alpha.shape[1]
        inverse = torch.cholesky_inverse(factor)
        inverse = inverse if inverse.is_contiguous() else inverse.mT
        originals = differentiable_tensors(ctx.kernel)
        leaves = [tensor.detach().requires_grad_() for tensor in originals]
        kernel = bind(ctx.kernel, zip(originals, leaves, strict=True))
        x = x.detach().requires_grad_(ctx.needs_input_grad[3])
        for rows, columns in lower_tiles(len(x), x.device):
            with torch.enable_grad():
                tile = kernel.forward(x[columns], x[rows])
            if tile.requires_grad:
                share = 0.5 if rows == columns else 1.0  # a tile off the diagonal stands for its mirror too
                tile.backward(
                    inverse[columns, rows].addmm(
                        alpha[columns], alpha[rows].mT, beta=-share * outputs, alpha=share
                    )
                )
        noise_gradient = (alpha.square().sum(1) - outputs * inverse.diagonal()) / 2
        gradients = [noise_gradient, -alpha, x.grad, *(leaf.grad for leaf in leaves)]
        return None, *(None if gradient is None else upstream * gradient for gradient in gradients)
