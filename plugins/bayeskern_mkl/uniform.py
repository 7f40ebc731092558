"""The baseline that every other strategy has to beat."""

import numpy as np

import bayeskern as bk


class Uniform(bk.Strategy):
    """The plain average of the kernels."""

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        problem.report(duality_gap=0.0)
        return problem.combination(centre_of_simplex(problem))


def centre_of_simplex(problem: bk.Problem) -> np.ndarray:
    return np.full(len(problem.kernels), 1 / len(problem.kernels))
