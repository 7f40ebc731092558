"""Kernels that use no geometry: a constant, equality of categories, and a given matrix."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_array
from torch import Tensor

from bayeskern.kernels.base import Kernel
from bayeskern.parameters import fixed


class Constant(Kernel):
    """1 everywhere: an offset, whose variance is its weight in a sum."""

    discrete = True

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return x.new_ones(*x.shape[:-1], 1) * z.new_ones(*z.shape[:-2], 1, z.shape[-2])

    def outer(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        return torch.ones_like(t)

    def features(self, x: Tensor) -> Tensor:
        return x.new_ones(*x.shape[:-1], 1)

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        return iter(())


class Categorical(Kernel):
    """1 where two rows agree in every column, and 0 elsewhere. Categories may be text or numbers."""

    discrete = True

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return (x.unsqueeze(-2) == z.unsqueeze(-3)).all(-1).to(x.dtype)


class Precomputed(Kernel):
    """A given matrix over all rows, training and test. The input is one column of row numbers."""

    discrete = True

    def __init__(self, gram: Any) -> None:
        super().__init__()
        gram = gram.numpy(force=True) if isinstance(gram, Tensor) else gram
        matrix = check_array(gram, dtype=np.float64, input_name="gram")
        if (
            matrix.shape[0] != matrix.shape[1]
            or np.abs(matrix - matrix.T).max() > 1e-6 * np.abs(matrix).max()
        ):
            raise ValueError(
                f"gram must be square and symmetric; its shape is {matrix.shape}. "
                "Compute it between all rows, training and test together."
            )
        self.matrix: Any = fixed((matrix + matrix.T) / 2)

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return self.matrix[self._row_numbers(x), self._row_numbers(z).mT]

    def _row_numbers(self, x: Tensor) -> Tensor:
        numbers, size = x.long(), len(self.matrix)
        if x.shape[-1] != 1 or ((numbers != x) | (numbers < 0) | (numbers >= size)).any():
            raise ValueError(
                f"Precomputed takes one column of row numbers from 0 to {size - 1}, "
                "such as numpy.arange(n)[:, None]. Beside other columns, choose it with .on(column)."
            )
        return numbers

    def __repr__(self) -> str:
        return f"Precomputed(<{len(self.matrix)} × {len(self.matrix)}>)"
