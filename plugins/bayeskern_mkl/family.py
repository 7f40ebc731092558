"""A kernel matrix as a function of parameters, for the strategies that descend on them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

import bayeskern as bk
from bayeskern.mkl import Ridge

BLOCK_CELLS = 2**18  # autograd keeps several matrices for each kernel, so it sees a block of rows at a time
MAX_ROWS = 10_000
RIDGE_SLACK = 10  # the factor by which the ridge must change before the kernel is learned again


class Family:
    """K(θ) = `matrix(x, x)`, where θ holds the entries of `leaves`, the tensors that `matrix` depends on."""

    def __init__(
        self, matrix: Callable[[Tensor, Tensor], Tensor], x: Tensor, leaves: Sequence[Tensor]
    ) -> None:
        self.matrix, self.x, self.leaves = matrix, x, [leaf.requires_grad_() for leaf in leaves]
        self.start = _flat(leaves)

    @torch.no_grad()
    def move_to(self, point: np.ndarray) -> None:
        pieces = torch.from_numpy(point).split([leaf.numel() for leaf in self.leaves])
        for leaf, piece in zip(self.leaves, pieces, strict=True):
            leaf.copy_(piece.view(leaf.shape))

    @torch.no_grad()
    def gram(self, point: np.ndarray) -> Tensor:
        self.move_to(point)
        return self.matrix(self.x, self.x)

    def gradient(self, point: np.ndarray, in_gram: Tensor) -> np.ndarray:
        """The chain rule: a gradient in the symmetric K becomes one in θ. Most often, many rows are zero."""
        self.move_to(point)
        total, rows = np.zeros(len(point)), in_gram.any(1).nonzero()[:, 0]
        for block in rows.split(max(1, BLOCK_CELLS // len(rows))) if len(rows) else ():
            product = (self.matrix(self.x[block], self.x[rows]) * in_gram[block][:, rows]).sum()
            if product.requires_grad:
                total += _flat(torch.autograd.grad(product, self.leaves, materialize_grads=True))
        if not np.isfinite(total).all():
            raise ValueError(
                "A kernel's gradient is NaN or infinite. Test it with bayeskern.testing.check_kernel."
            )
        return total

    def objective(self, problem: bk.Problem, point: np.ndarray) -> tuple[float, Callable[[], np.ndarray]]:
        """The machine's J, whose gradient in K is −ccᵀ."""
        solution = problem.solve(self.gram(point))
        c = solution.coefficients
        return solution.objective, lambda: self.gradient(point, -c @ c.mT)


def with_ridge_checked(learn: Callable[[bk.Problem], bk.Kernel], problem: bk.Problem) -> bk.Kernel:
    """Learn once more if the learned kernel asks for a quite different ridge from the starting kernel's.

    Among many noise columns the starting kernel sees no signal, so its ridge is arbitrary. A small change is
    not followed: the learned kernel has seen every row, and flatters a small ridge.
    """
    machine = problem.machine
    if not isinstance(machine, Ridge) or machine.ridge is not None:
        return learn(problem)
    kernel = learn(problem)
    first, machine.ridge = machine.ridge, None
    problem.with_kernels([kernel]).solve([1.0])
    if first and machine.ridge and not 1 / RIDGE_SLACK < machine.ridge / first < RIDGE_SLACK:
        return learn(problem)
    machine.ridge = first
    return kernel


def with_isotropic_rbf(problem: bk.Problem) -> bk.Problem:
    """The problem with one RBF kernel, whose lengthscale is the rows' typical distance from their mean."""
    coordinates = problem.coordinates()
    lengthscale = max(1.0, float(coordinates.x.square().sum(1).mean())) ** 0.5
    return problem.with_kernels([coordinates.kernel(bk.kernels.RBF(lengthscale))])


def _flat(tensors: Sequence[Tensor]) -> np.ndarray:
    return torch.cat([tensor.detach().flatten().double() for tensor in tensors]).cpu().numpy()
