"""Kernels that use no geometry: a constant, equality of categories, and a given matrix."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_array
from torch import Tensor

from bayeskern.checks import may_read
from bayeskern.data.table import Column
from bayeskern.kernels.base import Kernel
from bayeskern.parameters import fixed

APART = 1e9  # lengthscales; scattered over so many, a million categories still lie far from each other
ASYMMETRY = 1e-6  # of the largest variance, which the rounding of a given matrix may cause


class Constant(Kernel):
    """1 everywhere: an offset, whose variance is its weight in a sum.

    Examples
    --------
    >>> bk.kernels.Constant().gram([[0.0]], [[5.0]])
    array([[1.]])
    """

    discrete = True
    _needs_table = False

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return x.new_ones(*x.shape[:-1], 1) * z.new_ones(*z.shape[:-2], 1, z.shape[-2])

    def outer(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        return torch.ones_like(t)

    def features(self, x: Tensor) -> Tensor:
        return x.new_ones(*x.shape[:-1], 1)

    def search_coordinates(self, x: Tensor) -> list[Tensor]:
        return []

    def _resolved(self, columns: Sequence[Column]) -> Kernel:
        return self

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        return iter(())


class Categorical(Kernel):
    """1 where two rows agree in every column, and 0 elsewhere. Categories may be text or numbers.

    Examples
    --------
    >>> bk.kernels.Categorical().gram([["Oslo"]], [["Oslo"], ["Lima"]])
    array([[1., 0.]])
    """

    discrete = True

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return (x.unsqueeze(-2) == z.unsqueeze(-3)).all(-1).to(x.dtype)

    def search_coordinates(self, x: Tensor) -> list[Tensor]:
        return [scattered(x)]

    _resolved = Kernel._as_it_is  # equal codes need no indices


class Precomputed(Kernel):
    """A given matrix over all rows, training and test. The input is one column of row numbers.

    Parameters
    ----------
    gram : array-like of shape (n, n)
        A float64 matrix is not copied, so leave it unchanged while the kernel is in use.

    Attributes
    ----------
    matrix : Tensor

    Examples
    --------
    >>> bk.kernels.Precomputed([[2.0, 0.5], [0.5, 1.0]]).gram([[0]], [[1]])
    array([[0.5]])
    """

    discrete = True

    def __init__(self, gram: Any) -> None:
        super().__init__()
        gram = gram.numpy(force=True) if isinstance(gram, Tensor) else gram
        array = check_array(gram, dtype=np.float64, ensure_all_finite=False, input_name="gram")
        matrix = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if not matrix.diagonal().any() and matrix.any():
            raise ValueError("gram has a zero diagonal, as distances do. Give similarities: exp(-gram**2).")
        if matrix.shape[0] != matrix.shape[1] or not _is_symmetric(matrix):
            raise ValueError(
                f"gram must be square, symmetric and free of NaN and infinity; its shape is {array.shape}. "
                "Compute it between all rows, training and test together."
            )
        self.matrix: Any = fixed(0.0)
        self.parameter("matrix").start = matrix

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return self.matrix[self._row_numbers(x), self._row_numbers(z).mT]

    def _read_only(self, x: Tensor, z: Tensor) -> Tensor:
        rows, columns = self._row_numbers(x)[:, 0], self._row_numbers(z)[:, 0]
        if (rows.diff() == 1).all() and (columns.diff() == 1).all():
            return self.matrix[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return self.forward(x, z)

    _resolved = Kernel._as_it_is  # text is no row number

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo.update({id(large): large for large in (self.matrix, self._arguments["gram"])})
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def _row_numbers(self, x: Tensor) -> Tensor:
        numbers, size = x.long(), len(self.matrix)
        if not may_read(x):
            return numbers.clamp(0, size - 1)
        if x.shape[-1] != 1 or ((numbers != x) | (numbers < 0) | (numbers >= size)).any():
            raise ValueError(
                f"Precomputed takes one column of row numbers from 0 to {size - 1}, "
                "such as numpy.arange(n)[:, None]. Beside other columns, choose it with .on(column)."
            )
        return numbers

    def __repr__(self) -> str:
        return f"Precomputed(<{len(self.matrix)} × {len(self.matrix)}>)"


def scattered(codes: Tensor) -> Tensor:
    """Coordinates in which only equal codes are near. The sine brings codes of any size into one range."""
    return APART * codes.sin()


def _is_symmetric(matrix: Tensor) -> bool:
    """Kv = Kᵀv for an irregular v, which takes a tenth of the time of comparing entries."""
    probe = torch.arange(1, len(matrix) + 1, dtype=matrix.dtype).square().sin()
    difference = (matrix @ probe - probe @ matrix).abs().max()
    tolerance = ASYMMETRY * len(matrix) ** 0.5 * matrix.diagonal().abs().max()
    return bool(difference <= tolerance < torch.inf)
