"""Preconditioned conjugate gradients for several right-hand sides, and the quadrature that comes with it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from bayeskern.engines import agreed

Operator = Callable[[Tensor], Tensor]


class Solution(NamedTuple):
    """A⁻¹B, and the coefficients of each iteration, of shape (iterations, columns)."""

    vectors: Tensor
    step_sizes: Tensor
    momenta: Tensor
    converged: bool

    def log_quadrature(self) -> Tensor:
        """uᵀ log(P^−½ A P^−½) u for each column b, u being the unit vector along P^−½ b.

        The coefficients are those of a Lanczos run from u.
        """
        steps, momenta = self.step_sizes.mT.cpu(), self.momenta.mT.cpu()  # too small to be worth a device
        inverses = steps.where(steps > 0, 1.0).reciprocal()
        carried = (momenta * inverses)[:, :-1]
        lanczos = inverses.diag_embed() + (carried * inverses[:, :-1]).sqrt().diag_embed(-1)
        lanczos.diagonal(dim1=1, dim2=2)[:, 1:] += carried
        nodes, vectors = torch.linalg.eigh(lanczos)
        return vecdot(vectors[:, 0].square(), nodes.log()).to(self.vectors.device)


def conjugate_gradients(
    multiply: Operator, precondition: Operator, right: Tensor, tolerances: Tensor, max_iterations: int
) -> Solution:
    """Iterate until each column's relative residual is within its tolerance, plainly and in the norm of P⁻¹.

    Each iteration waits for the device once, which costs far less than one product too many.
    """
    solution, residual = torch.zeros_like(right), right
    direction = precondition(residual)
    energy = vecdot(residual, direction, dim=0)
    energy_goal, square_goal = tolerances**2 * energy, tolerances**2 * right.square().sum(0)
    rounding = torch.finfo(right.dtype).eps ** 2 * energy
    step_sizes, momenta = [], []
    for _ in range(max_iterations):
        active = energy > rounding  # a column that is solved exactly would go on to divide 0 by 0
        image = multiply(direction)
        curvature = vecdot(direction, image, dim=0)
        step_sizes.append((energy / curvature).where(active, 0.0))
        solution, residual = solution + step_sizes[-1] * direction, residual - step_sizes[-1] * image
        preconditioned = precondition(residual)
        previous, energy = energy, vecdot(residual, preconditioned, dim=0)
        momenta.append((energy / previous).where(energy > rounding, 0.0))
        direction = preconditioned + momenta[-1] * direction
        solved = (energy <= energy_goal) & (residual.square().sum(0) <= square_goal)
        definite = curvature.isfinite() & ((curvature > 0) | ~active)
        converged, sound = agreed(torch.stack([solved.all(), definite.all()]).tolist())
        if not sound:
            raise torch.linalg.LinAlgError(
                "Conjugate gradients broke down: the kernel is not finite and positive semi-definite on "
                "these inputs, or the noise is lost in its rounding. Test it with "
                "bayeskern.testing.check_kernel, or give a larger noise_variance."
            )
        if converged:
            break
    return Solution(solution, torch.stack(step_sizes), torch.stack(momenta), converged)
