"""Factorisations, distances and their gradients. The names here are for authors of engines."""

from bayeskern.linalg.factors import cholesky, require_finite, ridged_cholesky, solve_lower
from bayeskern.linalg.products import bilinear, product

__all__ = [
    "bilinear",
    "cholesky",
    "product",
    "require_finite",
    "ridged_cholesky",
    "solve_lower",
]
