"""Predictions of the iterative GP: the exact mean, and variances that are never below the exact ones."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from bayeskern.kernels.encoded import including
from bayeskern.kernels.sum import Sum
from bayeskern.linalg.preconditioner import affordable_rank
from bayeskern.linalg.subspace import Subspace
from bayeskern.models.posterior import Moments, Posterior, stacked
from bayeskern.parameters import Parameter
from bayeskern.table import Column

TOLERANCE = 1e-4  # of the relative residual
WEIGHT_DRAWS = 8
RANK = 1024


class IterativePosterior(Posterior):
    """A solve for each draw of the kernel weights. The draws' subspaces wait until a variance is wanted."""

    def __init__(self, model: Any, x: Tensor, y: Tensor) -> None:
        super().__init__(model)
        self.x, self.weights = x, model.weight_draws(WEIGHT_DRAWS).detach()
        self._original: IterativePosterior | None = None
        solves = [model.marginal(weights, x).solve(y, TOLERANCE) for weights in self.weights]
        self.alphas = torch.stack([solve.alpha for solve in solves])
        self.log_densities = [float(solve.log_density()) for solve in solves]
        self.residual = max(solve.relative_residual() for solve in solves)
        self.iterations = max(solve.iterations for solve in solves)
        self.solved = all(solve.converged for solve in solves) and self.residual < 2 * TOLERANCE

    @property
    def solver_report(self) -> dict[str, float]:
        return {"residual": self.residual, "iterations": self.iterations}

    def _build_draws(self) -> list[Subspace]:
        if self._original is not None:
            return self._original.draws
        noise = self.model.likelihood.noise_variance.value
        rank = max(1, min(RANK, affordable_rank(self.x) // (2 * len(self.weights))))
        return [Subspace(kernel, self.x, noise, rank, self.model.seed) for kernel in self._kernels()]

    def including(self, columns: Sequence[Column]) -> Posterior:
        twin = copy.copy(self)
        twin.model, twin._original = including(self.model, columns), self
        return twin

    def means(self, x: Tensor) -> Tensor:
        pairs = zip(self._kernels(), self.alphas, strict=True)
        return torch.stack([k.matvec(x, self.x, alpha[:, None]) for k, alpha in pairs]) + self.model.mean(x)

    def marginals(self, x: Tensor) -> Moments:
        means, variances = self._moments(x, slice(None))
        return means + self.model.mean(x), variances

    def components(self, x: Tensor) -> list[Moments]:
        return [self._moments(x, slice(k, k + 1)) for k in range(len(self.model.kernel.parts))]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        for mean, kernel, subspace in zip(self.means(x), self._kernels(), self.draws, strict=True):
            yield mean, subspace.covariance(kernel, x)[None]

    def _moments(self, x: Tensor, terms: slice) -> Moments:
        draws = zip(self._kernels(), self._kernels(terms), self.alphas, self.draws, strict=True)
        return stacked(
            (part.matvec(x, self.x, alpha[:, None]), subspace.variances(kernel, part, x)[:, None])
            for kernel, part, alpha, subspace in draws
        )

    def _kernels(self, terms: slice = slice(None)) -> list[Sum]:
        """The sum of these terms under each draw of the weights."""
        kernel = self.model.kernel
        chosen = kernel._with_parts(kernel.parts[terms])
        return [chosen.with_weights(map(Parameter.bound_to, weights[terms])) for weights in self.weights]
