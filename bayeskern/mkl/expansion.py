"""The fitted predictor."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.kernels.encoded import including
from bayeskern.kernels.reading import finite
from bayeskern.kernels.sum import Sum
from bayeskern.mkl.machine import Solution
from bayeskern.mkl.rows import Rows, Selection

CHUNK = 1024  # rows that are predicted at once


class Expansion:
    """f(x) = Σₖ μₖ kₖ(x, X) c + b. A term with exact features keeps only its vector Φᵀc."""

    def __init__(self, kernel: Sum, rows: Rows, solution: Solution) -> None:
        c, self.intercept = solution.coefficients / solution.margin, solution.intercept / solution.margin
        support = c.any(1)
        self.coefficients = c[support]
        self.terms: list[tuple[Selection, Tensor | None, Tensor | None]] = []
        supports: dict[object, Tensor] = {}
        copies: dict[int, object] = {}
        for part, weight in zip(kernel.parts, kernel.weights.tolist(), strict=True):
            if weight and support.any():
                core, positions, factor = Selection.of(part)
                # Users may change `kernel_`, so predictions come from a copy.
                term = Selection(copy.deepcopy(core, copies), positions, weight * factor)
                x = rows.columns(positions)[support]
                if (features := core.features(x)) is None:
                    self.terms.append((term, supports.setdefault(str(positions), x), None))
                else:
                    self.terms.append((term, None, features.mT @ self.coefficients))

    @torch.no_grad()
    def scores(self, rows: Rows, columns: Sequence[Column]) -> Tensor:
        total = self.intercept.repeat(len(rows), 1)
        objects = any(column.cells is not None for column in columns)  # asked once: a table may be very wide
        for (core, positions, weight), support, vector in self.terms:
            core = including(core, columns) if objects else core
            for x, part in zip(rows.columns(positions).split(CHUNK), total.split(CHUNK), strict=True):
                if support is None:
                    part.add_(finite(core.features(x) @ vector, core), alpha=weight)  # type: ignore[operator]
                else:
                    part.add_(finite(core.matvec(x, support, self.coefficients), core), alpha=weight)
        return total
