"""Kernels for maps, changes, fingerprints and related outputs."""
