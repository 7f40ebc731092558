"""The linear programme of a cutting-plane method."""

import numpy as np
from scipy.optimize import linprog

from bayeskern_mkl.convex import Point, Search

ACCURACY = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}


class Planes:
    """Minimise the largest of J's tangent planes, over the weights μ = `basis` u with `total`ᵀu = 1.

    Each entry of u lies within `bounds`.
    """

    def __init__(
        self, search: Search, basis: np.ndarray, total: np.ndarray, bounds: tuple[float, float]
    ) -> None:
        self.search, self.basis, self.total, self.bounds = search, basis, total, bounds
        self._unit = abs(search.best.objective)
        self._rows: list[np.ndarray] = []  # in the unknowns u and J/unit, each followed by its upper limit

    def add_tangent(self, point: Point) -> None:
        self._rows.append(-np.r_[point.q @ self.basis, self._unit, point.linear] / self._unit)

    def add_constraint(self, normal: np.ndarray, least: float) -> None:
        """normalᵀμ ≥ least."""
        row = -np.r_[normal @ self.basis, 0, least]
        self._rows.append(row / np.linalg.norm(row))

    def minimum(self) -> np.ndarray | None:
        """The best weights on the planes, if HiGHS finds them. Their value is a new lower bound."""
        rows, size = np.array(self._rows), len(self.total)
        result = linprog(
            np.r_[np.zeros(size), 1],
            rows[:, :-1],
            rows[:, -1],
            [np.r_[self.total, 0]],
            [1],
            [self.bounds] * size + [(None, None)],
            options=ACCURACY | {"presolve": False},
        )
        if not result.success:
            return None
        self.search.lower = max(self.search.lower, self._unit * result.fun)
        return self.basis @ result.x[:-1].clip(*self.bounds)
