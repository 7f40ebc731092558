"""Bayesian efficient multiple kernel learning: Gönen (2012)."""

from bayeskern_mkl.bemkl.strategy import BEMKL

__all__ = ["BEMKL"]
