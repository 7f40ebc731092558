"""Hierarchical kernel learning: Bach (2008)."""

from bayeskern_mkl.hkl.strategy import HKL

__all__ = ["HKL"]
