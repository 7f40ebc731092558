"""The kernel generalised variance (Bach & Jordan 2002), a measure of how far signals are from independent."""

import torch
from torch import Tensor

from bayeskern.kernels.base import Kernel
from bayeskern.kernels.features import Nystrom
from bayeskern.kernels.reading import finite

MAX_RANK = 32
RESIDUAL = 1e-3  # of the ridge: smaller eigenvalues hardly enter R


class Dependence:
    """−½ log det of the matrix with blocks I on its diagonal and RᵢRⱼ elsewhere, Rᵢ = Kᵢ(Kᵢ + κI)⁻¹.

    Each centred Kᵢ is GᵢGᵢᵀ, with Nyström's features on landmarks that all the signals share. They stay
    fixed, so the measure is smooth in the signals, and its cost is linear in their length.
    """

    def __init__(self, kernel: Kernel, signals: Tensor, ridge: float) -> None:
        values = signals.reshape(-1, 1)
        both_signs = torch.cat([values, -values])  # a rotation may flip a signal
        landmarks = _pivots(kernel, both_signs, RESIDUAL * ridge)
        self.features, self.kappa = Nystrom(kernel, landmarks), ridge * len(signals)
        factor = self.features.forward(values)
        spectrum = torch.linalg.svdvals(factor - factor.mean(0))
        if (spectrum > 1e-4 * factor.norm()).sum() < 2:
            raise ValueError(
                f"{kernel!r} sees at most the correlation between these signals, which whitening has already "
                "removed. Use a non-linear kernel such as RBF(), with a lengthscale near 1."
            )

    def __call__(self, signals: Tensor) -> Tensor:
        rows, count = signals.shape
        G = self.features.forward(signals.reshape(-1, 1)).reshape(rows, -1)
        G = G - G.mean(0)
        C = (G.T @ G).unflatten(1, (count, -1)).unflatten(0, (count, -1))  # Cᵢⱼ = GᵢᵀGⱼ
        Cii = C.diagonal(dim1=0, dim2=2).movedim(-1, 0)
        P = torch.linalg.inv(Cii + self.kappa * torch.eye(Cii.shape[-1]).to(Cii))
        # RᵢRⱼ = GᵢPᵢCᵢⱼPⱼGⱼᵀ, so by Sylvester's identity the blocks CᵢⱼPⱼCⱼⱼPⱼ give the same determinant.
        blocks = torch.einsum("iajb,jbc,ij->iajc", C, P @ Cii @ P, 1 - torch.eye(count).to(C))
        return -(torch.eye(G.shape[1]).to(C) + blocks.reshape(G.shape[1], -1)).logdet() / 2


def _pivots(kernel: Kernel, x: Tensor, tolerance: float) -> Tensor:
    """The rows that an incomplete Cholesky factorisation picks, until the mean residual is small enough."""
    residual, factor = finite(kernel.diag(x), kernel).clone(), x.new_zeros(len(x), MAX_RANK)
    chosen: list[int] = []
    while len(chosen) < MAX_RANK and residual.mean() > tolerance:
        i = int(residual.argmax())
        column = (kernel.forward(x, x[i : i + 1])[:, 0] - factor @ factor[i]) / residual[i].sqrt()
        factor[:, len(chosen)] = column
        residual -= column.square()
        chosen.append(i)
    return x[chosen or [0]]
