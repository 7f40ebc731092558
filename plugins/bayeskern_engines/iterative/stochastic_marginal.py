"""An estimate of log N(r | 0, A), A = K + noise, and of its gradient, from products with K alone.

One run of conjugate gradients solves for r and for probes z with covariance P (Gardner et al. 2018):
log det A = log det P + tr log P⁻¹A by Lanczos quadrature, and tr A⁻¹∂A = E (A⁻¹z)ᵀ ∂A P⁻¹z.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from bayeskern.linalg import bilinear, product
from bayeskern_engines.iterative.conjugate_gradients import conjugate_gradients
from bayeskern_engines.iterative.preconditioner import Preconditioner

PROBES = 15
PROBE_TOLERANCE = 0.05  # its error is then well below the scatter of the probes
MAX_ITERATIONS = 1000


class MarginalSolve:
    """`alpha` is A⁻¹r. The same `seed` gives the same probes, so that nearby parameters can be compared."""

    def __init__(
        self, kernel: Any, x: Tensor, noise: Tensor, residual: Tensor, seed: int, tolerance: float
    ) -> None:
        noise = noise.expand(len(x))
        self.kernel, self.x, self.noise, self.residual = kernel, x, noise, residual
        with torch.no_grad():
            preconditioner = Preconditioner(kernel, x, noise, torch.Generator().manual_seed(seed))
            probes = preconditioner.probes(PROBES, torch.Generator().manual_seed(seed + 1))
            right = torch.column_stack([residual, probes])
            tolerances = x.new_tensor([tolerance] + PROBES * [PROBE_TOLERANCE])
            run = conjugate_gradients(self._multiply, preconditioner.solve, right, tolerances, MAX_ITERATIONS)
            self.alpha, self._solved_probes = run.vectors[:, 0], run.vectors[:, 1:]
            self.iterations, self.converged = len(run.step_sizes), run.converged
            self._whitened_probes = preconditioner.solve(probes)
            lengths = vecdot(probes, self._whitened_probes, dim=0)
            excess = len(x) * (lengths @ run.log_quadrature()[1:]) / lengths.sum()
            self._log_determinant = preconditioner.log_determinant() + excess

    def log_density(self) -> Tensor:
        constant = len(self.x) * math.log(2 * math.pi)
        value = -(self.alpha @ self.residual.detach() + self._log_determinant + constant) / 2
        if not torch.is_grad_enabled():
            return value
        # ∂/∂A = ½(ααᵀ − A⁻¹) ≈ ½ left rightᵀ, and this is a function with that gradient.
        left = torch.column_stack([self.alpha, -self._solved_probes / PROBES])
        right = torch.column_stack([self.alpha, self._whitened_probes])
        form = bilinear(self.kernel, self.x, left, right) + self.noise @ vecdot(left, right)
        surrogate = form / 2 - self.alpha @ self.residual
        return value + (surrogate - surrogate.detach())

    @torch.no_grad()
    def relative_residual(self) -> float:
        """‖r − Aα‖/‖r‖ from a fresh product, because the iteration's own can drift from it."""
        error = vector_norm(self.residual - self._multiply(self.alpha[:, None])[:, 0])
        return float(error / vector_norm(self.residual)) if error else 0.0

    def _multiply(self, vectors: Tensor) -> Tensor:
        return product(self.kernel, self.x, vectors) + self.noise[:, None] * vectors
