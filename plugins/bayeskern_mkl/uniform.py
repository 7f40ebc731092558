"""The baseline that every other strategy has to beat."""

import numpy as np

import bayeskern as bk


class Uniform(bk.Strategy):
    """The plain average of the kernels.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> kernels = [bk.kernels.RBF().on(0), bk.kernels.RBF().on(1)]
    >>> model = bk.MKLRegressor(kernels, bk.strategies.Uniform()).fit(X, y)
    >>> model.kernel_weights_.round(1).tolist()
    [0.5, 0.5]
    """

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        problem.report(duality_gap=0.0)
        return problem.combination(centre_of_simplex(problem))


def centre_of_simplex(problem: bk.Problem) -> np.ndarray:
    return np.full(len(problem.kernels), 1 / len(problem.kernels))
