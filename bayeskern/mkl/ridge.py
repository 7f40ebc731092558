"""Kernel ridge regression."""

import math
from typing import Any

import torch
from torch import Tensor

from bayeskern.linalg.factors import cholesky, solve_lower
from bayeskern.mkl.machine import TUNING_ROWS, Dual, Machine, Solution, feature_variance

RIDGE_POWERS = 4, -6, 41  # the first and last power of ten that is tried, and the number of trials


class Ridge(Machine):
    """Kernel ridge regression, whose coefficients are c = (K + λI)⁻¹(y − b).

    Parameters
    ----------
    y : Tensor
        The target, as one column.
    ridge : float or None
        The penalty λ. `None` chooses it by leave-one-out error on the first matrix that is solved.
    fit_intercept : bool
        Whether to learn the constant b.

    Examples
    --------
    >>> import torch, bayeskern as bk
    >>> bk.mkl.Ridge(torch.tensor([[4.0], [8.0]]), 3.0, False).solve(torch.eye(2)).coefficients.tolist()
    [[1.0], [2.0]]
    """

    def __init__(self, y: Tensor, ridge: float | None, fit_intercept: bool) -> None:
        super().__init__(y)
        self.ridge, self.fit_intercept = ridge, fit_intercept

    @property
    def settings(self) -> dict[str, Any]:
        return {"ridge": self.ridge}

    def dual(self, rows: Any = slice(None)) -> Dual:
        if self.ridge is None:
            raise RuntimeError("The ridge is chosen by the first solve, so call solve before dual.")
        y = self.y[rows]
        unbounded = torch.full_like(y, torch.inf)
        gain = y - y.mean(0) if self.fit_intercept else y
        return Dual(gain, torch.full_like(y, self.ridge), -unbounded, unbounded, self.fit_intercept)

    def solve(self, gram: Tensor, rows: Any = slice(None)) -> Solution:
        if self.ridge is None:
            self.ridge = self._best_ridge(gram)
        dual, system = self.dual(rows), gram.clone()
        system.diagonal().add_(self.ridge)
        factor, _ = cholesky(system.mT)
        right = torch.cat([dual.gain, gram.new_ones(len(gram), 1)], 1)
        whitened = solve_lower(factor, right)
        solved = torch.linalg.solve_triangular(factor.mT, whitened, upper=True)
        c, ones = solved[:, :-1], solved[:, -1:]
        if not self.fit_intercept:
            return dual.solution(gram, c, c.new_zeros(c.shape[1]))
        shift = c.sum(0) / ones.sum()
        return dual.solution(gram, c - ones * shift, self.y[rows].mean(0) + shift)

    def _best_ridge(self, gram: Tensor) -> float:
        """By leave-one-out error: the residual is cᵢ/Pᵢᵢ, where c = Py."""
        sample = slice(None, None, math.ceil(len(gram) / TUNING_ROWS))
        gram, y = gram[sample, sample], self.y[sample]
        values, vectors = torch.linalg.eigh(gram)
        ridges = feature_variance(gram) * torch.logspace(*RIDGE_POWERS, dtype=y.dtype, device=y.device)
        inverse = 1 / (values.clamp_min(0)[:, None] + ridges)
        centred = y - y.mean() if self.fit_intercept else y
        c, diagonal = vectors @ (inverse * (vectors.mT @ centred)), vectors.square() @ inverse
        if self.fit_intercept:
            ones = vectors @ (inverse * vectors.sum(0)[:, None])
            c, diagonal = c - ones * c.sum(0) / ones.sum(0), diagonal - ones.square() / ones.sum(0)
        return float(ridges[(c / diagonal).square().mean(0).nan_to_num(torch.inf).argmin()])
