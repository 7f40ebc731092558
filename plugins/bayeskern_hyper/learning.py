"""Ong, Smola & Williamson (2005), with a few pairs and β ≥ 0 in place of their semi-definite program."""

import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

import bayeskern as bk
from bayeskern import checks
from bayeskern_hyper.pairs import choose_pairs
from bayeskern_hyper.slices import Slices

MAX_ROWS = 5000
MAX_PAIRS = 1000
SHORTEST_STEP = 1e-8
FIRST_STEP, BACKTRACKING = 0.5, 4  # a step that fails is divided by the latter
ROUNDING = 1e-12  # of the objective
NNLS_STEPS = 100  # for each pair


@dataclass(eq=False, repr=False)
class HyperkernelLearning(bk.Strategy):
    """The kernel Σᵣ βᵣ h(·, pairᵣ), with β ≥ 0, that minimises J + λ βᵀHβ. H is h's matrix on the pairs.

    Changing λ would only rescale the kernel, as C or the ridge does. So it is set to the value at which the
    starting kernel, for which those are chosen, already has the best scale.

    Parameters
    ----------
    hyperkernel : Hyperkernel or str, default='HarmonicARD'
        An instance, or one of the names in `bayeskern.available("hyperkernels")`.
    n_pairs : int, default=50
        The most pairs of training rows to use.
    tol : float, default=1e-4
        It stops once the duality gap is below this share of the objective.
    max_steps : int, default=200
        A limit on how many times the machine is solved.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> strategy = bk.strategies.HyperkernelLearning(n_pairs=10)
    >>> model = bk.MKLRegressor(strategy=strategy, random_state=0).fit(X, y)
    >>> bool(model.score(X, y) > 0.9)
    True
    """

    hyperkernel: bk.Hyperkernel | str = "HarmonicARD"
    n_pairs: int = 50
    _: KW_ONLY
    tol: float = 1e-4
    max_steps: int = 200

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn; `hyperkernel__lam` also reaches a hyperkernel that was given by name."""
        if any(name.startswith("hyperkernel__") for name in params):
            self.hyperkernel = _fresh(params.pop("hyperkernel", self.hyperkernel))
        return super().set_params(**params)

    @torch.no_grad()
    def learn(self, problem: bk.Problem) -> bk.Kernel:
        tol, max_steps = checks.number("tol", self.tol), checks.count("max_steps", self.max_steps)
        checks.limit(self, checks.count("n_pairs", self.n_pairs), MAX_PAIRS, "pairs", "Lower n_pairs.")
        checks.limit(self, len(problem.y), MAX_ROWS, "rows", "Use a sample, or a strategy such as LpNorm.")
        hyperkernel = _fresh(self.hyperkernel).to(problem.y.device).eval()
        table = problem.coordinates(standardize=type(hyperkernel).initialize is bk.Hyperkernel.initialize)
        hyperkernel.initialize(table.x)
        z, z2, factor = choose_pairs(hyperkernel, table.x, self.n_pairs)
        if not len(z):
            raise ValueError(f"{hyperkernel!r} is zero on these rows. Widen it, or use another hyperkernel.")

        def kernel(beta: np.ndarray) -> bk.Kernel:
            used = beta.nonzero()[0].tolist()
            return table.kernel(Slices(hyperkernel, z[used], z2[used], beta[used]))

        slices, ones = problem.with_kernels([kernel(unit) for unit in np.eye(len(z))]), np.ones(len(z))
        start = ones / float(slices.gram(ones).diagonal().mean())
        return kernel(_minimise(slices, factor.cpu().numpy(), start, tol, max_steps))


class Point(NamedTuple):
    """With H = LLᵀ and u = Lᵀβ the penalty is λ|u|², and J's gradient in u is −`pull`."""

    beta: np.ndarray
    u: np.ndarray
    J: float
    pull: np.ndarray


def _minimise(slices: bk.Problem, L: np.ndarray, start: np.ndarray, tol: float, max_steps: int) -> np.ndarray:
    """Projected gradient descent in u. In β it would crawl, as similar slices make H nearly singular."""

    def at(beta: np.ndarray) -> Point:
        solution = slices.solve(beta)
        pull = solve_triangular(L, slices.quadratic_forms(solution), lower=True)
        return Point(beta, L.T @ beta, solution.objective, pull)

    def nearest(u: np.ndarray) -> np.ndarray:
        return nnls(L.T, u, maxiter=NNLS_STEPS * len(u))[0]

    def value(point: Point) -> float:
        return point.J + penalty * point.u @ point.u

    def lower_bound(point: Point) -> float:
        """The minimum with J replaced by its tangent."""
        u = L.T @ nearest(point.pull / (2 * penalty))
        return point.J - point.pull @ (u - point.u) + penalty * u @ u

    best = at(start)
    penalty = best.pull @ best.u / (2 * best.u @ best.u)
    slices.record(value(best))
    # A constant target, or a constant table, leaves nothing to learn.
    lower = lower_bound(best) if penalty * best.u @ best.u > ROUNDING * abs(best.J) else value(best)
    step, solves = FIRST_STEP, 1
    while value(best) - lower > tol * abs(value(best)) and solves < max_steps and step > SHORTEST_STEP:
        trial = at(nearest(best.u + step * (best.pull / (2 * penalty) - best.u)))
        lower, solves = max(lower, lower_bound(trial)), solves + 1
        if value(trial) < value(best):
            move = trial.u - best.u
            curvature = max(move @ (best.pull - trial.pull), 0) / (2 * penalty * move @ move)
            best, step = trial, 1 / (1 + curvature)  # Barzilai and Borwein's
        else:
            step /= BACKTRACKING
        slices.record(value(best))
    gap = float(max(value(best) - lower, 0))
    slices.report(
        converged=bool(gap <= tol * abs(value(best))),
        objective=float(value(best)),
        duality_gap=gap,
        penalty=float(penalty),
    )
    return best.beta


def _fresh(hyperkernel: bk.Hyperkernel | str) -> bk.Hyperkernel:
    """A new instance for this fit, which sets starting values in place."""
    if isinstance(hyperkernel, str):
        try:
            cls = getattr(bk.hyperkernels, hyperkernel)
        except AttributeError as error:
            raise ValueError(str(error)) from None
        hyperkernel = cls()
    if not isinstance(hyperkernel, bk.Hyperkernel):
        hint = f" Call it: {hyperkernel.__name__}()." if isinstance(hyperkernel, type) else ""
        raise TypeError(
            f"Expected a hyperkernel, or a name such as 'HarmonicARD'; got {hyperkernel!r}.{hint}"
        )
    return copy.deepcopy(hyperkernel)
