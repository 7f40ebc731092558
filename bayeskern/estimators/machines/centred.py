"""The eigenvectors of a centred Gram matrix, in which kernel LDA and kernel CCA are small problems."""

import torch
from torch import Tensor

from bayeskern.estimators.machines.base import KernelColumns
from bayeskern.kernels.base import Kernel
from bayeskern.linalg.geometry import ROUNDING

TOLERANCE = 1e-6  # a relative difference that rounding could not explain


class CentredGram:
    """K = U diag(λ) Uᵀ, the Gram matrix of features less their mean. It overwrites `gram`.

    Only eigenvalues above rounding error are kept, so every column of U sums to zero.
    """

    def __init__(self, kernel: Kernel, x: Tensor, gram: Tensor) -> None:
        self.kernel, self.x, self.means = kernel, x, gram.mean(0)
        size = gram.diagonal().abs().sum()
        values, vectors = torch.linalg.eigh(gram.sub_(self.means).sub_(gram.mean(1, keepdim=True)))
        if values[0] < -TOLERANCE * size:
            raise ValueError(
                f"{kernel!r} is not positive semi-definite on these rows. "
                "Test it with bayeskern.testing.check_kernel."
            )
        dropped = int((values <= max(ROUNDING * size, -2 * values[0])).sum())
        if dropped == len(x):
            raise ValueError(
                f"{kernel!r} sees no difference between the rows (n_samples = {len(x)}). "
                "Give rows that differ, or a shorter lengthscale."
            )
        self.values, self.vectors = values[dropped:], vectors[:, dropped:]

    def expansion(self, coordinates: Tensor) -> KernelColumns:
        """The functions of new rows whose values on the training rows are U coordinates."""
        alpha = self.vectors @ (coordinates / self.values[:, None])
        alpha -= alpha.mean(0)  # then centring a new row's kernel values is only a shift
        return KernelColumns(self.kernel, self.x, alpha, -self.means @ alpha)


def signs(scores: Tensor) -> Tensor:
    """For each column, the sign that makes its largest entry positive: a solver's own choice is arbitrary."""
    sizes = scores.abs()
    first = (sizes >= (1 - TOLERANCE) * sizes.amax(0)).int().argmax(0)  # rounding must not break a tie
    return scores.new_ones(scores.shape[1]).copysign(scores.gather(0, first[None])[0])
