"""The problem on a given set of nodes, in the primal: it needs only the features' inner products.

Its variables are the shares sᵥ = dᵥ²ηᵥ, on the simplex. J(s) = yᵀ(Σ ζ_w K_w + ridge I)⁻¹y is convex.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

MAX_STEPS = 2000
ROUNDING = 1e-13  # added to the diagonal, relatively, so that the system stays definite


class Fit(NamedTuple):
    shares: np.ndarray
    zeta: np.ndarray
    coefficients: np.ndarray  # of the features
    objective: float
    pulls: np.ndarray  # −∂J/∂s

    @property
    def omega2(self) -> float:
        """Ω² at the optimum, where no pull is larger."""
        return float(self.shares @ self.pulls)

    @property
    def gap(self) -> float:
        return max(float(self.pulls.max()) - self.omega2, 0.0)


@dataclass
class Reduced:
    gram: np.ndarray  # ΦᵀΦ
    moments: np.ndarray  # Φᵀy
    total: float  # yᵀy
    owners: np.ndarray  # each feature's node
    ancestry: np.ndarray  # 1 at [w, v] if v ∈ A(w)
    d: np.ndarray
    ridge: float

    def at(self, shares: np.ndarray) -> Fit:
        eta = shares / self.d**2
        zeta = 1 / (self.ancestry @ (1 / eta))
        roots = np.sqrt(zeta)[self.owners, None]
        system = self.gram * roots
        system *= roots.T
        system.flat[:: len(system) + 1] = self.ridge + system.diagonal() * (1 + ROUNDING)
        _, solved, failed = lapack.dposv(system.T, roots * self.moments, lower=True, overwrite_a=True)
        if failed:
            raise ValueError("HKL's linear system is singular. Raise lam or the ridge, or lower the degree.")
        coefficients = roots * solved
        squares = np.bincount(self.owners, np.square(coefficients).sum(1))  # |f_w|²
        objective = max(self.total - float(np.vdot(coefficients, self.moments)), 0.0) / self.ridge
        return Fit(shares, zeta, coefficients, objective, squares @ self.ancestry / (eta * shares))

    def minimum(self, shares: np.ndarray, tol: float) -> Fit:
        """Repeat sᵥ ∝ dᵥ √(|f_D(v)|² + tiny), with momentum in log s, until the gap is below `tol` × J."""
        tiny = (tol / len(shares) / 10) ** 2
        best = fit = self.at(shares / shares.sum())
        previous, run = np.log(fit.shares), 0
        for _ in range(MAX_STEPS):
            if best.gap <= tol * best.objective or not fit.omega2:
                break
            logs = np.log(fit.shares**2 * fit.pulls / fit.omega2 + tiny) / 2
            onward = (fit.shares * (logs - np.log(fit.shares))) @ (logs - previous) > 0
            run = run + 1 if onward else 0
            shares = np.exp(logs + run / (run + 3) * (logs - previous).clip(-1, 1))
            previous, fit = logs, self.at(shares / shares.sum())
            best = min(best, fit, key=lambda each: each.gap)
        return best
