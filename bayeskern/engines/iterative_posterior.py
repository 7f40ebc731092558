"""Predictions of the iterative GP: the exact mean, and variances that are never below the exact ones."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.engines.posterior import Moments, Posterior, stacked
from bayeskern.kernels.encoded import including
from bayeskern.kernels.sum import Sum
from bayeskern.linalg.preconditioner import affordable_rank
from bayeskern.linalg.subspace import Subspace
from bayeskern.parameters import Parameter

TOLERANCE = 1e-4  # of the relative residual
WEIGHT_DRAWS = 8
RANK = 1024


class IterativePosterior(Posterior):
    """A solve for each draw of the kernel weights and each output. Subspaces wait for the first variance."""

    def __init__(self, model: Any, x: Tensor, y: Tensor) -> None:
        super().__init__(model)
        self.x, self.weights = x, model.weight_draws(WEIGHT_DRAWS).detach()
        self._original: IterativePosterior | None = None
        by_draw = [
            [marginal.solve(values, TOLERANCE) for marginal, values in model.columns(weights, x, y)]
            for weights in self.weights
        ]
        solves = [solve for outputs in by_draw for solve in outputs]
        self.noises = [solve.noise for solve in by_draw[0]]
        self.alphas = torch.stack([torch.stack([solve.alpha for solve in own], 1) for own in by_draw])
        scales = model.likelihood.scales
        stretch = 0.0 if scales is None else len(x) * float(scales.log().sum())
        self.log_densities = [sum(float(solve.log_density()) for solve in own) - stretch for own in by_draw]
        self.residual = max(solve.relative_residual() for solve in solves)
        self.iterations = max(solve.iterations for solve in solves)

    @property
    def solver_report(self) -> dict[str, float]:
        return {"residual": self.residual, "iterations": self.iterations}

    def _build_draws(self) -> list[list[Subspace]]:
        if self._original is not None:
            return self._original.draws
        rank = max(1, min(RANK, affordable_rank(self.x) // (2 * len(self.weights) * len(self.noises))))
        return [
            [Subspace(kernel, self.x, noise, rank, self.model.seed) for noise in self.noises]
            for kernel in self._kernels()
        ]

    def including(self, columns: Sequence[Column]) -> Posterior:
        twin = copy.copy(self)
        twin.model, twin._original = including(self.model, columns), self
        return twin

    def means(self, x: Tensor) -> Tensor:
        pairs = zip(self._kernels(), self.alphas, strict=True)
        return torch.stack([k.matvec(x, self.x, alpha) for k, alpha in pairs]) + self.model.mean(x)

    def marginals(self, x: Tensor) -> Moments:
        means, variances = self._moments(x, slice(None))
        return means + self.model.mean(x), variances

    def components(self, x: Tensor) -> list[Moments]:
        return [self._moments(x, slice(k, k + 1)) for k in range(len(self.model.kernel.parts))]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        for mean, kernel, subspaces in zip(self.means(x), self._kernels(), self.draws, strict=True):
            yield mean, torch.stack([subspace.covariance(kernel, x) for subspace in subspaces])

    def _moments(self, x: Tensor, terms: slice) -> Moments:
        draws = zip(self._kernels(), self._kernels(terms), self.alphas, self.draws, strict=True)
        return stacked(
            (part.matvec(x, self.x, alpha), torch.stack([s.variances(kernel, part, x) for s in subspaces], 1))
            for kernel, part, alpha, subspaces in draws
        )

    def _kernels(self, terms: slice = slice(None)) -> list[Sum]:
        """The sum of these terms under each draw of the weights."""
        kernel = self.model.kernel
        chosen = kernel._with_parts(kernel.parts[terms])
        return [chosen._with_weights(map(Parameter._bound_to, weights[terms])) for weights in self.weights]
