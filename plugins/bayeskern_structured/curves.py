"""A kernel on curves that are sampled on one grid."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

import bayeskern as bk
from bayeskern import checks
from bayeskern_structured.cells import wrong_type

SAMPLE_ROWS = 256  # whose matrix gives the outer kernel its starting values


class Functional(bk.Kernel):
    """`kernel` on the inner product ⟨f, g⟩ = ∫ f g dt, by the trapezoid rule (Rossi & Villa 2006).

    A curve is a sequence of numbers in one column, or a row of numeric columns. A fit subtracts the mean
    training curve.

    Parameters
    ----------
    kernel : Kernel, optional
        Any that can be the outer kernel of `@`; by default `RBF()`.
    grid : array-like, optional
        The increasing points t. By default they are equally spaced from 0 to 1.
    derivative : int, default=0
        Compare this derivative, by finite differences. The first ignores a curve's level.

    Attributes
    ----------
    kernel : Kernel
        The outer kernel, with its present values.
    centre : Tensor
        The mean training curve.
    length : int or None
        The number of points in a curve, once it is known.

    Examples
    --------
    >>> bk.kernels.Functional(bk.kernels.Linear()).gram([[0.0, 0.5, 1.0]], [[1.0, 1.0, 1.0]]).round(3)
    array([[0.5]])
    """

    reads_numbers = True

    def __init__(self, kernel: bk.Kernel | None = None, grid: Any = None, derivative: int = 0) -> None:
        super().__init__()
        self.kernel = bk.kernels.RBF() if kernel is None else kernel
        if not isinstance(self.kernel, bk.Kernel):
            raise TypeError(f"kernel must be a kernel such as RBF(); got {kernel!r}.")
        self.kernel @ bk.kernels.Linear()  # refuses what is no outer kernel
        self.derivative = checks.count("derivative", derivative, minimum=0)
        self.grid: Any = None if grid is None else bk.fixed(grid)
        if grid is not None and (np.ndim(grid) != 1 or (np.diff(grid) <= 0).any()):
            raise ValueError("grid must be a list of increasing numbers. Sort it, and the curves with it.")
        self.centre: Any = bk.Parameter.of(None, "centre", default=0.0, constraint="real").freeze()
        self.length = None if grid is None else len(grid)

    def encode(self, column: Sequence[Any]) -> Tensor:
        return torch.from_numpy(np.stack([self._curve(row, cell) for row, cell in enumerate(column)]))

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        u, v = self._coordinates(x), self._coordinates(z)
        return self.kernel.outer(u.square().sum(-1)[..., :, None], v.square().sum(-1)[..., None, :], u @ v.mT)

    def diag(self, x: Tensor) -> Tensor:
        a = self._coordinates(x).square().sum(-1)
        return self.kernel.outer(a, a, a)

    def initialize(self, x: Tensor) -> None:
        self.length = self.length or x.shape[1]
        self.parameter("centre").start_at(x.mean(0))
        u = self._coordinates(x[:: math.ceil(len(x) / SAMPLE_ROWS)])
        self.kernel.initialize_outer(u.square().sum(-1), u @ u.mT)

    def _coordinates(self, x: Tensor) -> Tensor:
        """Vectors whose dot products are the integrals."""
        points = x.shape[-1]
        if points != (self.length or points) or points < self.derivative + 2:
            wanted = self.length or f"at least {self.derivative + 2}"
            raise ValueError(f"Functional needs curves of {wanted} points, but row 0 has {points}.")
        t = torch.linspace(0, 1, points, dtype=x.dtype, device=x.device) if self.grid is None else self.grid
        f = x - self.centre
        for _ in range(self.derivative):
            (f,) = torch.gradient(f, spacing=(t,), dim=-1)
        return f * ((pad(t.diff(), (1, 0)) + pad(t.diff(), (0, 1))) / 2).sqrt()

    def _curve(self, row: int, cell: Any) -> np.ndarray:
        try:
            curve = np.asarray(cell.numpy(force=True) if isinstance(cell, Tensor) else cell, dtype=np.float64)
        except (TypeError, ValueError):
            raise wrong_type(self, "sequences of numbers", row, cell) from None
        self.length = self.length or curve.size
        if curve.shape != (self.length,):
            raise ValueError(
                f"Functional needs curves of {self.length} points, but row {row} has shape {curve.shape}. "
                "Resample them to one grid, as numpy.interp does."
            )
        if not np.isfinite(curve).all():
            raise ValueError(f"The curve in row {row} has a missing or infinite value. Fill it in.")
        return curve
