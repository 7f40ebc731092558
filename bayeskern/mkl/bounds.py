"""Rademacher bounds on a fitted classifier's error (Cortes, Mohri & Rostamizadeh 2010)."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

ETA = 23 / 22  # the paper's constant η₀
MARGIN_GRID = 2.0 ** -np.arange(16)  # times R
ROUNDING = 1e-9
LEAST_NORM = 1e-150


def one_kernel_complexity(trace: float, rows: int) -> float:
    return math.sqrt(trace) / rows


def lp_complexity(traces: np.ndarray, rows: int, conjugate: int) -> float:
    """For |μ|ₚ ≤ 1, where 1/p + 1/conjugate = 1."""
    return math.sqrt(ETA * conjugate * _norm(traces, conjugate)) / rows


def simplex_complexity(kernels: int, radius: float, rows: int) -> float:
    return math.sqrt(ETA * math.e * max(1, math.ceil(math.log(kernels))) * radius**2 / rows)


@dataclass
class Margins:
    """What the bounds need from a fit. The last three describe the terms of the learned kernel."""

    y: np.ndarray
    values: np.ndarray  # Kc
    intercept: np.ndarray
    squared_norms: np.ndarray  # cᵀKc, for each output
    of_base_kernels: bool
    weights: np.ndarray
    mean_diagonals: np.ndarray
    largest_diagonals: np.ndarray

    def bounds(self, margin: float | None, p: float, level: float) -> pd.DataFrame:
        conjugate = p / (p - 1) if p > 1 else math.nan
        is_whole = abs(conjugate - np.round(conjugate)) < ROUNDING
        if not is_whole:
            raise ValueError(f"The Lp bound needs a whole p/(p − 1), as for p = 2, 3/2 or 4/3; got {p!r}.")
        if (self.weights < 0).any():
            raise ValueError("The bounds need a kernel with no negative weight. Use another strategy.")
        rows, largest, conjugate = len(self.y), self.largest_diagonals, round(conjugate)
        traces = rows * self.mean_diagonals
        # For each class of kernels: what the weights are divided by to enter it, R, and its complexity.
        radius = math.sqrt(self.weights @ largest)
        classes = {"margin": (1.0, radius, one_kernel_complexity(self.weights @ traces, rows))}
        if self.of_base_kernels:
            radius = math.sqrt(largest.max())
            classes["L1"] = self.weights.sum(), radius, simplex_complexity(len(traces), radius, rows)
            radius = math.sqrt(_norm(largest, conjugate))
            classes["Lp"] = _norm(self.weights, p), radius, lp_complexity(traces, rows, conjugate)
        table = pd.DataFrame(
            [self._bound(*entry, margin, level) for entry in classes.values()], index=list(classes)
        )
        return table.assign(vacuous=~(table["bound"] < 1))

    def _bound(
        self, size: float, radius: float, complexity: float, margin: float | None, level: float
    ) -> dict[str, float]:
        rows, outputs = self.y.shape
        norms = np.sqrt(size * self.squared_norms).clip(min=LEAST_NORM)
        # With |w| = 1, an intercept beyond R changes no sign; one within R adds R/√m to the complexity.
        margins = self.y * (self.values / norms + (self.intercept / norms).clip(-radius, radius))
        grid = (radius or 1.0) * MARGIN_GRID if margin is None else np.array([margin])
        failure = (1 - level) / len(grid) / outputs  # a union bound pays for choosing among them
        errors = (margins[..., None] < grid).mean(0).sum(0)
        capacity = outputs * 2 * (complexity + radius / math.sqrt(rows)) / grid
        confidence = outputs * 3 * math.sqrt(math.log(2 / failure) / (2 * rows))
        best = np.argmin(errors + capacity)
        return {
            "margin": grid[best],
            "margin_error": errors[best],
            "complexity": capacity[best],
            "confidence": confidence,
            "bound": errors[best] + capacity[best] + confidence,
        }


def _norm(values: np.ndarray, order: float) -> float:
    top = values.max() or 1.0
    return float(top * np.linalg.norm(values / top, order))
