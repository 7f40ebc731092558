"""Bayesian efficient multiple kernel learning (Gönen 2012)."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

import bayeskern as bk
from bayeskern import checks
from bayeskern.mkl import SVM, Machine, Ridge, Solution
from bayeskern_mkl.bemkl.sweeps import Products, sweeps

MAX_ROWS = 3000  # each sweep inverts a matrix over the rows, for each output
MAX_KERNELS = 1000
MAX_CELLS = 1e8


@dataclass(eq=False, repr=False)
class BEMKL(bk.Strategy):
    """A conjugate Bayesian model of the predictor and of signed kernel weights, fitted by mean-field sweeps.

    It takes the place of the SVM or ridge, and predicts with the posterior means. The loss is −ELBO.

    Parameters
    ----------
    sparse : bool, default=False
        Whether to use a prior that drives most weights towards zero.
    tol : float, default=1e-4
        It stops once a sweep gains less than this, for each row and output.
    max_steps : int, default=2000
        A limit on the number of sweeps.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> kernels = [bk.kernels.RBF().on(0), bk.kernels.RBF().on(1)]
    >>> model = bk.MKLRegressor(kernels, bk.strategies.BEMKL(tol=0.01)).fit(X, y)
    >>> int(abs(model.kernel_weights_).argmax())
    0
    """

    sparse: bool = False
    _: KW_ONLY
    tol: float = 1e-4
    max_steps: int = 2000

    @torch.no_grad()
    def learn(self, problem: bk.Problem) -> bk.Kernel:
        checks.number("tol", self.tol)
        checks.count("max_steps", self.max_steps)
        checks.choice("sparse", self.sparse, [False, True])
        cure = "Use BayesianMKLRegressor or BayesianMKLClassifier, or a strategy such as LpNorm."
        checks.limit(self, len(problem.y), MAX_ROWS, "rows", cure)
        checks.limit(self, len(problem.kernels), MAX_KERNELS, "kernels", cure)
        checks.limit(self, len(problem.y) * problem.y.numel(), MAX_CELLS, "rows² × classes", cure)
        for name, value in problem.machine.settings.items():
            if value is not None:
                warnings.warn(f"BEMKL learns its own regularisation, so leave `{name}` out.", stacklevel=2)

        machine = problem.machine = MeanField(problem.machine, self)
        squared = problem.y.new_zeros(len(problem.y), len(problem.y))
        for unit in torch.eye(len(problem.kernels)):
            gram = problem.gram(unit)
            squared.addmm_(gram * machine.row_weights, gram)
        products = partial(_products, problem)
        machine.learned, e = machine.fit(products, squared, len(problem.kernels), slice(None), problem.record)
        problem.report(converged=machine.learned.converged)
        return problem.combination(e)


class MeanField(Machine):
    """Holds the learned predictor. A calibration fold gets the same model on the learned kernel alone."""

    learned: Solution

    def __init__(self, given: Machine, strategy: BEMKL) -> None:
        super().__init__(given.y)
        self.strategy, self.classes = strategy, isinstance(given, SVM)
        self.row_weights = given.row_weights if isinstance(given, SVM) else given.y.new_ones(len(given.y))
        self.intercept = not isinstance(given, Ridge) or given.fit_intercept

    def solve(self, gram: Tensor, rows: Any = slice(None)) -> Solution:
        if isinstance(rows, slice):
            return self.learned
        solution, e = self.fit(gram.matmul, (gram * self.row_weights[rows]) @ gram, 1, rows)
        solution.coefficients = e * solution.coefficients
        return solution

    def fit(
        self,
        products: Products,
        squared: Tensor,
        count: int,
        rows: Any,
        record: Callable[[float], None] = lambda loss: None,
    ) -> tuple[Solution, Tensor]:
        y, strategy = self.y[rows], self.strategy
        centre = y.mean(0) * (self.intercept and not self.classes)
        scale = float((y - centre).square().mean().sqrt()) or 1.0  # the priors are for a target of size one
        options = {"classes": self.classes, "intercept": self.intercept, "sparse": strategy.sparse}
        steps = sweeps(products, squared, count, (y - centre) / scale, self.row_weights[rows], **options)
        previous = -torch.inf
        for step in islice(steps, strategy.max_steps):
            a, b, e, elbo = step
            record(-elbo)
            if converged := elbo - previous <= strategy.tol * y.numel():
                break
            previous = elbo
        return Solution(scale * a, centre + scale * b, -elbo, converged=converged), e


def _products(problem: bk.Problem, vectors: Tensor) -> Tensor:
    result = vectors.new_zeros(vectors.shape)
    for rows, columns, stack in problem.tiles():
        result[:, rows] += stack @ vectors[:, columns]
        if rows.start >= columns.stop:
            result[:, columns] += stack.mT @ vectors[:, rows]
    return result
