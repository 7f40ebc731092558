"""Gram matrices ΦₖΦₖᵀ that are kept as their features."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

SPARSE_BELOW = 0.1  # the density up to which a sparse product is faster
BLOCK = 512  # features that are made dense at once


class LowRank:
    """All the features side by side, as Φ = S + 1oᵀ, so that centring a sparse column leaves it sparse."""

    def __init__(self, features: Iterable[Tensor]) -> None:
        blocks, offsets = [], []
        for block in features:
            offsets.append(block.median(0).values.cpu().numpy())
            blocks.append(sparse.csc_array(block.cpu().numpy() - offsets[-1]))
        self.owners = np.repeat(np.arange(len(blocks)), [len(offset) for offset in offsets])
        self.offset = np.concatenate(offsets)
        stacked = sparse.hstack(blocks, format="csc")
        self.sparse = stacked.nnz < SPARSE_BELOW * np.prod(stacked.shape)
        self.matrix: Any = stacked if self.sparse else stacked.toarray(order="F")

    def combine(self, weights: np.ndarray) -> Tensor:
        used = np.flatnonzero(weights[self.owners])
        S, o, w = self.matrix[:, used], self.offset[used], weights[self.owners[used]]
        gram = (S * w) @ S.T
        gram = gram.toarray(order="C") if self.sparse else gram
        shift = S @ (w * o) + (w * o) @ o / 2
        gram += shift
        gram += shift[:, None]
        return torch.from_numpy(gram)

    def quadratic_forms(self, coefficients: Tensor) -> np.ndarray:
        c = coefficients.cpu().numpy()
        projections = self.matrix.T @ c + np.outer(self.offset, c.sum(0))
        return np.bincount(self.owners, np.square(projections).sum(1))

    def inner_products(self, matrix: Tensor) -> np.ndarray:
        blocks = (self.features(columns=slice(at, at + BLOCK)) for at in range(0, len(self.offset), BLOCK))
        forms = [
            torch.linalg.vecdot(phi, matrix @ phi, dim=0) for phi in (b.to(matrix.device) for b in blocks)
        ]
        return np.bincount(self.owners, torch.cat(forms).cpu().numpy())

    def tiles(self, rows: slice, columns: slice) -> Tensor:
        products = self.features(rows).mT[:, :, None] * self.features(columns).mT[:, None, :]
        stack = products.new_zeros(self.owners[-1] + 1, *products.shape[1:])
        return stack.index_add_(0, torch.from_numpy(self.owners), products)

    def features(self, rows: slice = slice(None), columns: slice = slice(None)) -> Tensor:
        block = self.matrix[rows, columns]
        return torch.from_numpy((block.toarray() if self.sparse else block) + self.offset[columns])
