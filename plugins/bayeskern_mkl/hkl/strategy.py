"""Hierarchical kernel learning (Bach 2008), and its choice of λ and γ on held-out rows."""

import math
import operator
from collections import Counter
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from torch import Tensor

import bayeskern as bk
from bayeskern import checks
from bayeskern.mkl import SVM, Ridge
from bayeskern_mkl.hkl.active import BATCH, ActiveSet
from bayeskern_mkl.hkl.decompositions import GridNode, decomposed, tamed
from bayeskern_mkl.hkl.grid import Grid, Node

MAX_COLUMNS = 500
MAX_DEGREE = 10
MAX_NODES = 2000
MAX_GAMMA = 4  # a narrower Gaussian needs hundreds of terms
BETA = {"polynomial": 4.0, "hermite": 1.5}  # Hermite terms already shrink with their degree
GAMMAS = (1 / 16, 1 / 4, 1.0, 4.0)  # over the number of columns
LAMBDAS = 10 ** -np.arange(0, 10.5, 0.5)
FOLDS = 5
HELD_OUT_ROWS = 800  # folds are run until this many rows have been scored
PATH_TOL = 1e-2
CERTIFYING_ROUNDS = 3
OVERFITTED = 1.05  # the path ends where the held-out error is this many times its least
NODES_PER_ROW = 2  # or where there are far more terms than are needed to interpolate


@dataclass(eq=False, repr=False)
class HKL(bk.Strategy):
    """Select among the (degree + 1)ᵈ terms of a product kernel. A term enters only after its ancestors.

    The ridge is rows × λ. If it is left out, it is chosen on held-out rows. For classes, the kernel is
    learned by least squares on their ±1 codes, and the SVM is then fitted to it.

    `fit_report_.certified` says whether the solution is proved to be that of the whole grid. Otherwise no
    term within one column of those held improves it, or the fit has not converged.

    Parameters
    ----------
    decomposition : {'polynomial', 'hermite'}, default='polynomial'
        Whether the terms are those of Πᵢ (1 + xᵢzᵢ)^degree or those of exp(−γ|x − z|²).
    degree : int, default=4
        The highest degree in any one column.
    beta : float, default=None
        A term's penalty is β to the power of its total degree. By default β is 4, or 1.5 for `'hermite'`.
    gamma : float, default=None
        The value of γ, for standardised columns. By default it is chosen on held-out rows.
    max_nodes : int, default=1000
        The most terms to hold at once.
    tol : float, default=1e-3
        It stops once the duality gap is below this share of the objective.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = X[:, 0] * X[:, 1]
    >>> strategy = bk.strategies.HKL(degree=2)
    >>> model = bk.MKLRegressor(strategy=strategy, ridge=0.1).fit(X, y)
    >>> bool(model.score(X, y) > 0.9)
    True
    """

    decomposition: str = "polynomial"
    degree: int = 4
    beta: float | None = None
    gamma: float | None = None
    max_nodes: int = 1000
    _: KW_ONLY
    tol: float = 1e-3

    @torch.no_grad()
    def learn(self, problem: bk.Problem) -> bk.Kernel:
        coordinates = problem.coordinates()
        self._check(coordinates.x.shape[1])
        low, high = coordinates.x.aminmax(dim=0)
        x, machine = tamed(coordinates.x, low, high), problem.machine
        beta = BETA[self.decomposition] if self.beta is None else self.beta
        grids = {gamma: Grid(x, decomposed(self.degree, gamma), beta) for gamma in self._gammas(x.shape[1])}
        weights = machine.row_weights if isinstance(machine, SVM) else x.new_ones(len(x))
        ridge = machine.ridge if isinstance(machine, Ridge) else None
        lambdas = LAMBDAS if ridge is None else [ridge / len(x)]

        gamma, last = next(iter(grids)), 0
        if len(grids) * len(lambdas) > 1:
            order = torch.randperm(len(x)).to(x.device)
            trials = {g: self._errors(problem, grid, weights, order, lambdas) for g, grid in grids.items()}
            gamma = min(trials, key=lambda g: min(trials[g]))
            last = int(np.argmin(trials[gamma]))

        active = self._active_set(problem, grids[gamma], weights)
        for lam in lambdas[:last]:
            active.solve(lam, PATH_TOL)
        active.solve(lambdas[last], self.tol, problem.record)
        full = active.full
        certified, gap = self._certify(active, lambdas[last], problem)
        if isinstance(machine, Ridge) and ridge is None:
            machine.ridge = active.ridge
        problem.report(
            converged=not full and active.fit.gap <= self.tol * active.fit.objective,
            stopped_by="max_nodes" if full else "the strategy's limit",
            objective=active.fit.objective,
            duality_gap=gap,
            certified=certified,
            **({} if gamma is None else {"gamma": gamma}),
        )

        def kernel(node: Node) -> bk.Kernel:
            degrees = [node.count(i) for i in range(x.shape[1])]
            term = GridNode(degrees, self.degree, gamma, low.tolist(), high.tolist())
            return coordinates.kernel(term).named(_name(node, coordinates.labels))

        nodes, zeta = active.support(self.tol)
        return problem.with_kernels([kernel(node) for node in nodes]).combination(zeta)

    def _check(self, columns: int) -> None:
        checks.choice("decomposition", self.decomposition, BETA)
        checks.limit(self, columns, MAX_COLUMNS, "columns", "Select some first, as FeatureScaling does.")
        checks.limit(self, checks.count("degree", self.degree), MAX_DEGREE, "degrees", "Lower the degree.")
        checks.limit(self, checks.count("max_nodes", self.max_nodes), MAX_NODES, "nodes", "Lower max_nodes.")
        checks.number("tol", self.tol)
        if self.beta is not None:
            checks.number("beta", self.beta, low=1, closed=True)
        if self.gamma is not None:
            checks.number("gamma", self.gamma, high=MAX_GAMMA)
            if self.decomposition != "hermite":
                raise ValueError("gamma is the Gaussian's. Use decomposition='hermite', or leave it out.")

    def _gammas(self, columns: int) -> list[float | None]:
        if self.decomposition == "polynomial" or self.gamma is not None:
            return [self.gamma]
        return [gamma / columns for gamma in GAMMAS]

    def _active_set(self, problem: bk.Problem, grid: Grid, weights: Tensor) -> ActiveSet:
        intercept = not isinstance(problem.machine, Ridge) or problem.machine.fit_intercept
        return ActiveSet(grid, problem.y, weights, intercept, self.max_nodes)

    def _errors(
        self,
        problem: bk.Problem,
        grid: Grid,
        weights: Tensor,
        order: Tensor,
        lambdas: np.ndarray | list[float],
    ) -> list[float]:
        """The held-out error at each λ, for as long as a smaller one may do better."""
        count = min(FOLDS, len(order), math.ceil(HELD_OUT_ROWS * FOLDS / len(order)))
        folds = [order[fold::FOLDS] for fold in range(count)]
        sets = [self._active_set(problem, grid, weights.index_fill(0, rows, 0)) for rows in folds]
        errors: list[float] = []
        for lam in lambdas:
            for active in sets:
                active.solve(lam, PATH_TOL)
            if errors and any(active.full for active in sets):
                break
            squares = (weights[r] @ a.residuals[r].square().sum(1) for a, r in zip(sets, folds, strict=True))
            errors.append(float(sum(squares)))
            if errors[-1] > OVERFITTED * min(errors) or len(sets[0].nodes) > NODES_PER_ROW * len(order):
                break
        return errors

    def _certify(self, active: ActiveSet, lam: float, problem: bk.Problem) -> tuple[bool, float | None]:
        """Try for the sufficient condition. Returns whether it holds, and the gap that it proves."""
        for rounds_left in reversed(range(CERTIFYING_ROUNDS)):
            if (scores := active.sufficient()) is None:
                return False, None
            gap = max(active.fit.gap, max(scores.values(), default=0) - active.fit.omega2)
            if not rounds_left or not active.admit(scores, self.tol, max(BATCH, len(active.nodes))):
                break
            active.solve(lam, self.tol, problem.record)
        return bool(gap <= self.tol * active.fit.objective), float(gap) if math.isfinite(gap) else None


def _name(node: Node, labels: list[Hashable]) -> str:
    factors = [f"{labels[i]}" if isinstance(labels[i], str) else f"x{labels[i]}" for i in Counter(node)]
    powers = ["" if j == 1 else f"^{j}" for j in Counter(node).values()]
    return " × ".join(map(operator.add, factors, powers)) or "(root)"
