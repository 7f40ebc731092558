"""Predictions of the iterative GP: the exact mean, and variances that are never below the exact ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import bayeskern as bk
from bayeskern_engines.iterative.preconditioner import affordable_rank
from bayeskern_engines.iterative.stochastic_marginal import MarginalSolve
from bayeskern_engines.iterative.subspace import Subspace

TOLERANCE = 1e-4  # of the relative residual
RANK = 1024


@dataclass(frozen=True)
class Solution:
    """α = (K + noise)⁻¹(y − mean), with a column for each target column, and how well it was found."""

    alpha: Tensor
    log_density: float
    residual: float
    iterations: int

    saved_as = "IterativeSolution"

    @classmethod
    def of(cls, model: Any, x: Tensor, y: bk.engines.Targets) -> "Solution":
        solves = [
            MarginalSolve(model.kernel, x, noise, residual, model.seed, TOLERANCE)
            for noise, residual in model.columns(x, y)
        ]
        return cls(
            torch.stack([solve.alpha for solve in solves], 1),
            sum(float(solve.log_density()) for solve in solves) + float(model.log_remainder(y)),
            max(solve.relative_residual() for solve in solves),
            max(solve.iterations for solve in solves),
        )


class IterativeProcess(bk.engines.Process):
    def __init__(self, model: Any, x: Tensor, y: bk.engines.Targets, solution: Solution) -> None:
        super().__init__()
        self.kernel, self.x, self.solution, self.seed = model.kernel, x, solution, model.seed
        self.noises = [noise for noise, _ in model.columns(x, y)]
        self.rank = max(1, min(RANK, affordable_rank(x) // (2 * model.draw.out_of * len(self.noises))))
        self._built: list[Subspace] = []  # at the first variance; copies that know more objects share it

    def means(self, x: Tensor) -> Tensor:
        return self.kernel.matvec(x, self.x, self.solution.alpha)[None]

    def marginals(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._moments(self.kernel, x)

    def components(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [self._moments(term, x) for term in self.kernel.summands]

    def joint(self, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        yield self.means(x)[0], torch.stack([space.covariance(self.kernel, x) for space in self._subspaces()])

    def report(self) -> dict[str, Any]:
        return {"residual": self.solution.residual, "iterations": self.solution.iterations}

    def _moments(self, part: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        variances = [space.variances(self.kernel, part, x) for space in self._subspaces()]
        return part.matvec(x, self.x, self.solution.alpha)[None], torch.stack(variances, 1)[None]

    @torch.inference_mode(False)
    @torch.no_grad()
    def _subspaces(self) -> list[Subspace]:
        if not self._built:
            self._built[:] = [
                Subspace(self.kernel, self.x, noise, self.rank, self.seed) for noise in self.noises
            ]
        return self._built
