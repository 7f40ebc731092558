"""Factorisations, distances and their gradients. The names here are for authors of engines."""

from bayeskern.constants import constant
from bayeskern.linalg.factors import cholesky, require_finite, ridged_cholesky, solve_lower
from bayeskern.linalg.products import bilinear, product

__all__ = [
    "bilinear",
    "cholesky",
    "constant",
    "product",
    "require_finite",
    "ridged_cholesky",
    "solve_lower",
]
