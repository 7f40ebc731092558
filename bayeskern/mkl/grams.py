"""The base kernels' matrices on the training rows, in bounded memory."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import thinned
from bayeskern.kernels.base import Kernel
from bayeskern.linalg.factors import cholesky
from bayeskern.linalg.tiles import lower_tiles
from bayeskern.mkl.low_rank import LowRank
from bayeskern.mkl.rows import Rows, Selection

MAX_LOW_RANK = 16  # features, beyond which a stored matrix is the cheaper to combine
STACK_CELLS = 2**23  # in one stack from `tiles`
CHECKED_ROWS = 96


class Grams:
    """A kernel with few exact features is kept as those. Any other is kept as tiles of its lower triangle.

    Tiles are computed when first needed, and recomputed each time once `cache_bytes` are used up.
    """

    def __init__(self, kernels: Sequence[Kernel], rows: Rows, cache_bytes: float) -> None:
        self.kernels, self.rows, self.cache_bytes = list(kernels), rows, cache_bytes
        self.terms = [Selection.of(kernel) for kernel in kernels]
        self.factors = np.array([term.factor for term in self.terms])
        self._cache: dict[tuple[int, int, int], Tensor] = {}
        self._layout = lower_tiles(len(rows), rows.device)
        self._inputs: dict[int, Tensor] = {}  # of the tiled kernels
        self._features: dict[int, Tensor | None] = {}  # of those among them that are tiled from features
        self._narrow: list[int] = []
        for k, term in enumerate(self.terms):
            x = rows.columns(term.positions)
            features = term.core.features(x[:1])
            if features is not None and features.shape[1] <= MAX_LOW_RANK:
                self._narrow.append(k)
            else:
                self._inputs[k] = x

    def require_definite(self) -> None:
        """Check each kernel on a sample of rows, since an SVM would silently accept an indefinite one."""
        for k, x in self._inputs.items():
            sample = thinned(x, CHECKED_ROWS)
            try:
                cholesky(self.terms[k].core.forward(sample, sample))
            except torch.linalg.LinAlgError as error:
                raise ValueError(f"Kernel {k}, {self.kernels[k]._label}: {error}") from None

    def combine(self, weights: np.ndarray) -> Tensor:
        weights, size = weights * self.factors, len(self.rows)
        if weights[self._narrow].any():
            gram = self._low_rank.combine(weights[self._narrow]).to(self.rows.device)
        else:
            gram = torch.zeros(size, size, dtype=torch.float64, device=self.rows.device)
        used = [k for k in self._inputs if weights[k]]
        for rows, columns in self._layout if used else ():
            tile = gram[rows, columns].contiguous()
            for k in used:
                tile.add_(self._tile(k, rows, columns), alpha=weights[k])
            gram[rows, columns] = tile
            if rows != columns:
                gram[columns, rows] = tile.mT
        return gram

    def quadratic_forms(self, c: Tensor) -> np.ndarray:
        forms = c.new_zeros(len(self.terms))
        for k in self._inputs:
            half = torch.zeros_like(c)  # the lower triangle of K times c; a tile below stands for its mirror
            for rows, columns in self._layout:
                half[rows].addmm_(self._tile(k, rows, columns), c[columns], alpha=1 + (rows != columns))
            forms[k] = (c * half).sum()
        result = forms.cpu().numpy()
        if self._narrow:
            result[self._narrow] = self._low_rank.quadratic_forms(c)
        return result * self.factors

    def inner_products(self, matrix: Tensor) -> np.ndarray:
        products = matrix.new_zeros(len(self.terms))
        for rows, columns in self._layout:
            both = matrix[rows, columns] + (matrix[columns, rows].mT if rows != columns else 0)
            for k in self._inputs:
                products[k] += both.flatten() @ self._tile(k, rows, columns).flatten()
        result = products.cpu().numpy()
        if self._narrow:
            result[self._narrow] = self._low_rank.inner_products(matrix)
        return result * self.factors

    def tiles(self) -> Iterator[tuple[slice, slice, Tensor]]:
        factors = torch.from_numpy(self.factors).to(self.rows.device)[:, None, None]
        for rows, columns in self._layout:
            height, width = rows.stop - rows.start, columns.stop - columns.start
            step = max(1, STACK_CELLS // (len(self.terms) * width))
            for start in range(0, height, step):
                strip = slice(rows.start + start, min(rows.start + start + step, rows.stop))
                stack = factors.new_empty(len(self.terms), strip.stop - strip.start, width)
                for k in self._inputs:
                    stack[k] = self._tile(k, rows, columns)[start : start + step]
                if self._narrow:
                    stack[self._narrow] = self._low_rank.tiles(strip, columns).to(stack.device)
                yield strip, columns, stack.mul_(factors)

    @cached_property
    def _low_rank(self) -> LowRank:
        terms = (self.terms[k] for k in self._narrow)
        return LowRank(term.core.features(self.rows.columns(term.positions)) for term in terms)  # type: ignore[misc]

    def _tile(self, k: int, rows: slice, columns: slice) -> Tensor:
        key = k, rows.start, columns.start
        if key in self._cache:
            return self._cache[key]
        x, core = self._inputs[k], self.terms[k].core
        with torch.no_grad():
            if k not in self._features:  # they may be a network's outputs, too dear to compute for each tile
                self._features[k] = core.features(x)
            phi = self._features[k]
            tile = core._read_only(x[rows], x[columns]) if phi is None else phi[rows] @ phi[columns].mT
        if tile.nbytes <= self.cache_bytes:
            self.cache_bytes -= tile.nbytes
            self._cache[key] = tile
        return tile
