"""Kernels whose rows count the substructures of an object."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from torch import Tensor

import bayeskern as bk

DENSE_SPEED = 256  # products by BLAS in the time of one sparse product
PADDED_VALUES = 2**25  # in a temporary on a GPU


def is_padded(rows: Tensor) -> bool:
    return getattr(rows, "is_padded", False)


def by_row(padded: Tensor) -> tuple[Tensor, Tensor]:
    """The columns and the values, each with a last dimension of entries."""
    shape = *padded.shape[:-1], -1
    return padded._indices()[-1].view(shape), padded._values().view(shape)


class Counting(bk.Kernel):
    """k = Σ φ(x) φ(z) over substructures. A subclass defines `_substructures`."""

    discrete = takes_padding = True
    vocabulary: Tensor  # the key of each column

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("vocabulary", torch.zeros(0, dtype=torch.int64))

    def _substructures(self, column: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, Any]:
        """The row, the key and the value of each occurrence. Values of one row and key add up."""
        raise NotImplementedError

    def encode(self, column: Sequence[Any]) -> Tensor:
        rows, keys, values = self._substructures(column)
        known = self.vocabulary.numpy(force=True)
        places, vocabulary = pd.factorize(np.concatenate([known, keys.astype(np.uint64).view(np.int64)]))
        self.vocabulary = torch.tensor(vocabulary, device=self.vocabulary.device)
        entries = np.broadcast_to(values, rows.shape).astype(float), (rows, places[len(known) :])
        counts = csr_array(entries, shape=(len(column), len(vocabulary))).tocoo()
        indices = torch.from_numpy(np.stack(counts.coords).astype(np.int64))
        return torch.sparse_coo_tensor(
            indices, torch.from_numpy(counts.data), counts.shape, is_coalesced=True, check_invariants=False
        )

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        if x is z and x.shape[-2] == 1:  # how a wrapper asks for the diagonal
            return self.diag(x)[..., None]
        if x.ndim > 2:
            return torch.stack([self.forward(*member) for member in zip(x.unbind(), z.unbind(), strict=True)])
        if is_padded(x) and is_padded(z):
            return self._of_padded(x, z)
        return self._matrix(x.coalesce(), z.coalesce())

    def diag(self, x: Tensor) -> Tensor:
        x = x if is_padded(x) else x.coalesce()
        squares = self._feature(x._values()).square()
        return squares.new_zeros(x.shape[:-1]).index_put_(tuple(x._indices()[:-1]), squares, accumulate=True)

    def _of_padded(self, x: Tensor, z: Tensor) -> Tensor:
        """Some rows of z at a time are made dense, and each entry of x looks its substructure up in them."""
        (columns, values), (their_columns, their_values) = by_row(x), by_row(z)
        count = max(PADDED_VALUES // max(columns.numel(), z.shape[1]), 1)
        blocks, features = [], self._feature(values)[:, None]
        for at, counts in zip(their_columns.split(count), their_values.split(count), strict=True):
            dense = counts.new_zeros(z.shape[1], len(at)).scatter_add_(0, at.mT, self._feature(counts).mT)
            blocks.append((features @ dense[columns])[:, 0])
        return torch.cat(blocks, 1)

    def _feature(self, counts: Tensor) -> Tensor:
        return counts

    def _matrix(self, x: Tensor, z: Tensor) -> Tensor:
        """Common substructures go through a dense product, and the rest through a sparse one."""
        left, right = (_Entries.of(w, self._feature(w.values())) for w in (x, z))
        products = np.bincount(left.columns, minlength=x.shape[1])
        products *= np.bincount(right.columns, minlength=z.shape[1])
        common = products * DENSE_SPEED > len(x) * len(z)
        matrix = left.dense(common).to(x.device) @ right.dense(common).to(x.device).mT
        if (rare := (products > 0) & ~common).any():
            matrix += torch.from_numpy((left.sparse(rare) @ right.sparse(rare).T).toarray()).to(x.device)
        return matrix


class _Entries(NamedTuple):
    """A sparse matrix in row order. Its methods give the chosen columns."""

    height: int
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, pattern: Tensor, values: Tensor) -> "_Entries":
        rows, columns = pattern.indices().cpu().numpy()
        return cls(len(pattern), rows, columns, values.cpu().numpy())

    def dense(self, chosen: np.ndarray) -> Tensor:
        rows, columns, values = self._within(chosen)
        block = np.zeros((self.height, chosen.sum()))
        block[rows, columns] = values
        return torch.from_numpy(block)

    def sparse(self, chosen: np.ndarray) -> Any:
        rows, columns, values = self._within(chosen)
        starts = rows.searchsorted(np.arange(self.height + 1))
        return csr_array((values, columns, starts), (self.height, chosen.sum()))

    def _within(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        kept = np.flatnonzero(chosen[self.columns])
        return self.rows[kept], (chosen.cumsum() - 1)[self.columns[kept]], self.values[kept]
