"""From the kernels that a user gave to a problem's base kernels."""

import math

import numpy as np

from bayeskern.kernels.base import Kernel
from bayeskern.kernels.sum import Sum
from bayeskern.kernels.wrappers import Named, Rescaled
from bayeskern.linalg.geometry import is_divisor
from bayeskern.mkl.rows import Rows, Selection, initialised


def base_kernels(given: Sum, rows: Rows, normalize: bool) -> list[Kernel]:
    """The initialised terms: at a mean diagonal of 1 if `normalize`, and else times their given weights."""
    given._require_non_negative()
    widths: dict[int, int] = {}
    kernels = [initialised(part, rows, widths) for part in given.parts]
    if not normalize:
        return [_rescaled(k, weight) for k, weight in zip(kernels, given.weights.tolist(), strict=True)]
    means = diagonals(kernels, rows)[0]
    return [
        _rescaled(kernel, 1 / mean if is_divisor(mean) else 1.0)
        for kernel, mean in zip(kernels, means.tolist(), strict=True)
    ]


def diagonals(kernels: list[Kernel], rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each kernel's mean and largest k(x, x)."""
    values = (
        term.factor * term.core.diag(rows.columns(term.positions)) for term in map(Selection.of, kernels)
    )
    means, largest = np.array([(float(diagonal.mean()), float(diagonal.max())) for diagonal in values]).T
    return means, largest


def _rescaled(kernel: Kernel, factor: float) -> Kernel:
    if math.isclose(factor, 1, rel_tol=1e-12):
        return kernel
    if isinstance(kernel, Named):
        return kernel._with_parts([Rescaled(kernel.kernel, factor)])
    return Rescaled(kernel, factor)
