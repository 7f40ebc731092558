"""Cortes, Mohri & Rostamizadeh (2012)."""

import numpy as np
from scipy.optimize import nnls

import bayeskern as bk
from bayeskern_mkl.frobenius import inner_products, traces

FLAT = 1e-12  # a centred matrix this small beside its trace is rounding
LEAST_EIGENVALUE = 1e-14  # of B, which is singular if one matrix is a mixture of others
NNLS_STEPS = 30  # for each kernel


class Alignment(bk.Strategy):
    """The weights μ ≥ 0, |μ| = 1, whose centred matrix has the largest cosine with yyᵀ.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> kernels = [bk.kernels.RBF().on(0), bk.kernels.RBF().on(1)]
    >>> model = bk.MKLRegressor(kernels, bk.strategies.Alignment()).fit(X, y)
    >>> model.kernel_weights_.round(1).tolist()
    [1.0, 0.0]
    """

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        y = problem.y - problem.y.mean(0)
        B = inner_products(self, problem, centred=True)
        norms = np.sqrt(B.diagonal())
        norms[norms <= FLAT * traces(problem)] = np.inf
        # With every matrix at norm one, minimise vᵀBv − 2aᵀv. Its least value is minus the squared cosine.
        B = B / np.outer(norms, norms)
        a = problem.quadratic_forms(y) / norms / (float((y.mT @ y).norm()) or 1.0)
        values, vectors = np.linalg.eigh(B)
        roots = np.sqrt(values.clip(min=LEAST_EIGENVALUE))
        v = nnls(roots[:, None] * vectors.T, a @ vectors / roots, maxiter=NNLS_STEPS * len(a))[0]
        slope = 2 * (B @ v - a)
        gap = abs(slope @ v) + len(a) ** 0.5 * max(-slope.min(), 0)  # as |v|₁ ≤ √p at the optimum
        problem.report(objective=float(v @ B @ v - 2 * a @ v), duality_gap=gap, alignment=(a @ v) ** 0.5)
        weights = v / norms if v.any() else np.ones(len(v))
        return problem.combination(weights / np.linalg.norm(weights))
