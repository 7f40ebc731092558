"""Generalised multiple kernel learning: Varma & Babu (2009)."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
import pandas as pd
from torch import Tensor

import bayeskern as bk
from bayeskern import checks
from bayeskern.kernels import RBF, Constant, Polynomial
from bayeskern_mkl.descent import descend
from bayeskern_mkl.family import MAX_ROWS, Family, with_ridge_checked

REACH = 1 / 8  # the most that an entry of μ moves in a step


@dataclass(eq=False, repr=False)
class GMKL(bk.Strategy):
    """Minimise J(K(μ)) + σ Σ μᵢ over μ ≥ 0, which has an entry for each standardised column.

    `fit_report_.column_weights` holds μ. A column of weight zero is not used.

    Parameters
    ----------
    product : {'gaussian', 'polynomial'}, default='gaussian'
        The kernel is exp(−Σ μᵢ(xᵢ − zᵢ)²) or (1 + Σ μᵢxᵢzᵢ)^degree.
    degree : int, default=2
        The degree of the polynomial product.
    penalty : float, default=1.0
        The penalty σ, in units of J's mean slope at the start, where μ is uniform. A larger one keeps fewer
        columns.
    tol : float, default=1e-4
        It stops once five steps together lower the objective by less than this share.
    max_steps : int, default=200
        A limit on the number of steps.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> strategy = bk.strategies.GMKL()
    >>> model = bk.MKLRegressor(strategy=strategy, random_state=0).fit(X, y)
    >>> int(np.argmax(model.fit_report_.column_weights))
    0
    """

    product: str = "gaussian"
    degree: int = 2
    penalty: float = 1.0
    _: KW_ONLY
    tol: float = 1e-4
    max_steps: int = 200

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        return with_ridge_checked(self._learn, problem)

    def _learn(self, problem: bk.Problem) -> bk.Kernel:
        gaussian = checks.choice("product", self.product, ["gaussian", "polynomial"]) == "gaussian"
        degree = checks.count("degree", self.degree)
        penalty = checks.number("penalty", self.penalty, closed=True)
        checks.limit(self, len(problem.y), MAX_ROWS, "rows", "Learn the kernel on a sample.")
        coordinates = problem.coordinates()
        variances = coordinates.x.square().mean(0)
        mu = variances / (2 * variances.sum().clamp_min(1))

        def matrix(x: Tensor, z: Tensor) -> Tensor:
            products = (mu * x) @ z.mT
            if gaussian:
                return (2 * products - (x.square() @ mu)[:, None] - z.square() @ mu).exp()
            return (1 + products) ** degree

        family = Family(matrix, coordinates.x, [mu])
        slopes = np.abs(family.objective(problem, family.start)[1]())
        sigma = penalty * family.start @ slopes / (family.start.sum() or 1.0)

        def objective(point: np.ndarray) -> tuple[float, Callable[[], np.ndarray]]:
            value, gradient = family.objective(problem, point)
            return value + sigma * point.sum(), lambda: gradient() + sigma

        project = partial(np.maximum, 0.0)
        best = descend(
            problem, objective, family.start, project, tol=self.tol, max_steps=self.max_steps, reach=REACH
        )
        problem.report(column_weights=pd.Series(best.tolist(), coordinates.labels))
        if not (kept := np.flatnonzero(best).tolist()):
            return Constant()
        kernel = RBF((2 * best[kept]) ** -0.5) if gaussian else Polynomial(degree, best[kept], 1.0, 0.0)
        return coordinates.kernel(kernel.on(kept)).named(f"{self.product} product")
